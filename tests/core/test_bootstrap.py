import numpy as np
import pytest

from sgg.data.source import Source
from sgg.metrics.bootstrap import FAMILIES, Truth, Weighted, cross_validated, gain
from sgg.metrics.recall import recalls


def truth_of(random, images=300):
    image = np.repeat(np.arange(images), random.integers(1, 5, images))
    predicates = random.choice(np.arange(1, 7), len(image), p=[0.6, 0.2, 0.1, 0.05, 0.03, 0.02])
    triplet = np.column_stack([random.integers(1, 3, (len(image), 2)), predicates])
    return Truth(image, triplet, random.random(len(image)) < 0.2, 6)


def test_a_weighting_scores_as_the_evaluator_does_on_those_images():
    random, scenes = np.random.default_rng(0), Source.parse("toy:300").load().test
    ranks, unseen = random.integers(0, 101, len(scenes.relations)), random.random(len(scenes.relations)) < 0.3
    weights = np.stack([np.ones(len(scenes)), random.integers(1, 4, len(scenes))], axis=1).astype(np.float32)
    ours = Weighted(Truth(scenes.relation_images, scenes.triplets, unseen, 12), weights).scores(ranks < 50)
    for column, each in enumerate(weights.T.astype(int)):
        images = np.repeat(np.arange(len(scenes)), each)
        rows = np.concatenate([np.arange(*scenes.relation_offsets[image : image + 2]) for image in images])
        both = dict.fromkeys(("constrained", "unconstrained"), ranks[rows])
        expected, _ = recalls(scenes.take(images), 12, unseen[rows], both)
        assert [ours[name][column] for name in FAMILIES] == pytest.approx([expected[f"{n}@50"] for n in FAMILIES], 1e-5)


def test_the_interval_holds_the_true_gain_about_as_often_as_it_claims():
    random, covered = np.random.default_rng(1), []
    for _ in range(150):
        truth = truth_of(random)
        weighted, luck = Weighted.resampled(truth), random.random((2, len(truth.image)))
        ours, theirs = weighted.scores(luck[0] < 0.5), weighted.scores(luck[1] < 0.4)
        gains = [gain((ours[name] - theirs[name])[None]) for name in ("R", "mR")]
        covered.append([each.low <= 10 <= each.high for each in gains])
    assert ((np.mean(covered, axis=0) > 0.89) & (np.mean(covered, axis=0) < 0.995)).all()


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(
    ("shared", "apart", "training"),  # the noise of images, alike for all seeds or not, and that of seeds
    [
        (0, 0, 1),
        (0.1, 0, 1),
        (0.3, 0, 1),
        (1, 0, 1),
        (1, 0, 0.3),
        (1, 0, 0),
        (0, 1, 0),
        (0, 0.3, 1),
        (1, 1, 0),
        (1, 1, 1),
    ],
)
def test_the_interval_covers_95_percent_for_any_mix_of_noises(seeds, shared, apart, training):
    random, count = np.random.default_rng(0), 2500
    images = shared * random.normal(size=(count, 1, 201)) + apart * random.normal(size=(count, seeds, 201))
    images[..., 1:] += images[..., :1]  # replicates scatter around what was observed
    gains = map(gain, images + training * random.normal(size=(count, seeds, 1)))
    assert 0.93 <= np.mean([each.low <= 0 <= each.high for each in gains]) <= 0.97


def test_pairing_cancels_shared_luck_and_seeds_that_disagree_widen_the_interval():
    random = np.random.default_rng(2)
    truth = truth_of(random)
    weighted, luck = Weighted.resampled(truth), random.random(len(truth.image))
    base = weighted.scores(luck < 0.4)["R"]
    assert gain((base - base)[None]) == (0, 0, 0)
    alike, apart = (
        gain(np.stack([weighted.scores(luck < share)["R"] - base for share in shares]))
        for shares in ((0.45, 0.45, 0.45), (0.35, 0.45, 0.55))
    )
    assert apart.low < 0 < alike.low


def test_cross_validation_takes_the_luck_out_of_the_best_of_many():
    random = np.random.default_rng(3)
    truth = truth_of(random, 1000)
    hits = list(random.random((200, len(truth.image))) < 0.5)
    whole = Weighted(truth, np.ones((1000, 1), np.float32))
    assert max(whole.scores(hit)["R"] for hit in hits) > 52.5 > cross_validated(truth, hits, "R")
    assert cross_validated(truth, [*hits, np.ones(len(truth.image), bool)], "R") == pytest.approx(100)
