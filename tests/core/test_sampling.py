from collections import Counter

import numpy as np
import pytest

from sgg.data.sampling import PairLimits, StepRandom, assign_labels, images_at, sample_detected, sample_given
from sgg.data.scenes import Scene, Scenes
from sgg.data.transforms import in_frame
from tests.helpers import scene

CAT, MAT, HAT = [0, 0, 99, 9], [200, 0, 299, 9], [400, 0, 499, 9]


def part(box, share):
    """A box whose IoU with `box` is `share`."""
    return [box[0], 0, box[0] + round(100 * share) - 1, 9]


def among(found, relations=((0, 1, 2),), step=1, before=()):
    """Sample an image's detections, each (box, assigned label), after those of an image that comes `before` it."""
    images = [each for each in (before, found) if each]
    truth = Scenes.of([Scene("", (500, 10), [CAT, MAT, HAT], [1, 2, 3], relations)] * len(images))
    boxes, labels = zip(*(detection for image in images for detection in image), strict=True)
    counts, step_random = np.array([len(image) for image in images]), StepRandom(0, step, np.arange(2)[-len(images) :])
    return sample_detected(truth, counts, np.float32(boxes), np.array(labels), step_random, PairLimits(1024, 256))


def labelled(sample):
    return {tuple(pair): target for pair, target in zip(sample.pairs.tolist(), sample.targets.tolist(), strict=True)}


def test_a_proposal_takes_the_label_of_its_best_box_from_an_iou_of_a_half():
    proposals = np.float32([part(CAT, 0.5), part(CAT, 0.49), part(CAT, 0.9)])
    assert assign_labels(proposals, np.float32([CAT, part(CAT, 0.1)]), np.array([7, 8])).tolist() == [7, 0, 7]
    assert assign_labels(proposals, np.float32([CAT, part(CAT, 0.55)]), np.array([7, 8])).tolist() == [8, 8, 7]


def test_positives_match_in_label_and_box_and_negatives_have_two_labels():
    found = [(CAT, 1), (MAT, 2), (part(CAT, 0.5), 1), (MAT, 3), (HAT, 0)]  # then: too loose, mislabelled, stray
    negatives = {(i, j): 0 for i in range(4) for j in range(4) if i != j}
    assert labelled(among(found)) == negatives | {(0, 1): 2}


def test_a_relation_keeps_four_matches_by_their_overlap_and_the_rest_are_not_negatives():
    found = [(MAT, 2), *((part(CAT, share), 1) for share in (1, 1, 1, 1, 0.51))]
    samples = [among(found, step=step) for step in range(600)]
    assert {(np.count_nonzero(each.targets), len(each.pairs), len(each.related)) for each in samples} == {(4, 29, 5)}
    kept = Counter(subject for each in samples for subject in each.pairs[each.targets > 0, 0].tolist())
    left_out = np.prod([n / (n + 0.51) for n in (4, 3, 2, 1)])  # the chance that the four good ones come first
    assert kept[5] / 600 == pytest.approx(1 - left_out, abs=0.06)


def test_an_image_with_nothing_to_learn_gets_one_dummy_negative_and_leaves_the_next_alone():
    found = [(CAT, 1), (MAT, 2), (part(CAT, 0.8), 1)]
    together = labelled(among(found, before=[(CAT, 0), (MAT, 0)]))
    assert together == {(0, 0): 0} | {(i + 2, j + 2): target for (i, j), target in labelled(among(found)).items()}


def test_flips_are_even_and_mirror_the_resized_boxes():
    assert StepRandom(0, 1, np.arange(2000)).flips().mean() == pytest.approx(0.5, abs=0.04)
    scenes = Scenes.of([Scene("", (400, 300), [[10, 20, 50, 60]], [1], [])] * 2)
    assert in_frame(scenes, np.array([False, True])).boxes.tolist() == [[20, 40, 100, 120], [699, 40, 779, 120]]


def sample(scenes, images, step=1, most_pairs=1024, most_positives=256):
    return sample_given(
        Scenes.of(scenes), StepRandom(0, step, np.array(images)), PairLimits(most_pairs, most_positives)
    )


def test_every_image_comes_once_an_epoch():
    order = np.concatenate([images_at(step, 4, 10, seed=0) for step in range(1, 6)])
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10].tolist() != order[10:].tolist()


def test_unlabelled_pairs_are_background_and_self_relations_are_skipped():
    pairs, targets, *_ = sample([scene("a", 0, [(1, 1, 2), (2, 0, 1)]), scene("b", 0, [(0, 1, 2)])], [0, 1])
    assert len(pairs) == 12
    assert (pairs[targets > 0].tolist(), targets[targets > 0].tolist()) == ([[2, 0], [3, 4]], [1, 2])


def test_a_pair_draws_one_of_its_rows():
    image = scene("a", 0, [(0, 1, 1), (0, 1, 1), (0, 1, 2)])
    samples = [sample([image], [0], step) for step in range(900)]
    assert np.mean([each.targets[0] == 1 for each in samples]) == pytest.approx(2 / 3, abs=0.05)
    assert np.mean([each.draws[0] < 0.25 for each in samples]) == pytest.approx(0.25, abs=0.05)


def test_limits_hold_for_each_image_whatever_shares_its_batch():
    busy = scene("a", 0, [(0, 1, 1), (1, 0, 2), (2, 0, 1)])
    alone = sample([busy], [7], most_pairs=4, most_positives=2)
    together = sample([scene("b", 0, [(0, 1, 1)]), busy], [3, 7], most_pairs=4, most_positives=2)
    assert np.count_nonzero(together.targets.reshape(2, 4), axis=1).tolist() == [1, 2]
    assert (together.pairs[4:] - 3).tolist() == alone.pairs.tolist()
    assert together.draws[4:].tolist() == alone.draws.tolist()
