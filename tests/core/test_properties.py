"""What holds for any input, on seeded random ones."""

from dataclasses import fields, replace

import numpy as np
import pytest

from sgg.data.export import export
from sgg.data.scenes import BACKGROUND, Scene, Scenes
from sgg.data.source import Source
from sgg.metrics.evaluator import Evaluator
from sgg.metrics.names import KS
from sgg.metrics.ranking import Predictions
from sgg.ops import ragged
from sgg.ops.boxes import iou
from tests.helpers import write_coco, write_gqa

pytestmark = pytest.mark.parametrize("seed", range(12))


def random_scenes(random, count, prefix=""):
    scenes = []
    for number in range(count):
        boxes, relations = int(random.integers(1, 18)), int(random.integers(1, 9))
        corners = random.integers(0, 240, (boxes, 2)) / 4
        rows = np.column_stack([random.integers(0, boxes, (relations, 2)), random.integers(1, 3, relations)])
        parts = (
            np.hstack([corners, corners + random.integers(4, 150, (boxes, 2)) / 4]),
            random.integers(1, 4, boxes),
            rows,
        )
        scenes.append(Scene(f"{prefix}é {number}.jpg", (100, 120), *(part.tolist() for part in parts)))
    return scenes


def case(seed):
    """Scores take few values, so that ties are everywhere."""
    random = np.random.default_rng(seed)
    truth = Scenes.of(random_scenes(random, 14))
    scores = (random.integers(1, 4, len(truth.boxes)) / 4).astype(np.float32)
    table = (random.integers(0, 5, (len(scores), len(scores), 3)) / 4).astype(np.float32)

    def summary(batches, shuffled=False):
        evaluator = Evaluator(truth, 2, truth.triplets[:, 0] == 1, open_images=True)
        for images in batches:
            rows, pairs = ragged.select(truth.box_offsets, images)[0], ragged.ordered_pairs(truth.box_counts[images])
            pairs = random.permutation(pairs) if shuffled else pairs
            objects = truth.box_counts[images], truth.boxes[rows], truth.labels[rows], scores[rows]
            evaluator.add(Predictions(images, *objects, pairs, table[*rows[pairs].T]))
        return evaluator.summary().scores

    return random, summary


def test_the_order_of_images_and_pairs_and_the_batch_size_change_nothing(seed):
    random, summary = case(seed)
    expected = summary([np.arange(14)])
    assert expected["R@100"] > 0
    for batches in (1, 3, 14):
        assert summary(np.array_split(random.permutation(14), batches), shuffled=True) == expected


def test_recall_equals_a_plain_count_of_the_top_k(seed):
    random = np.random.default_rng(seed)
    truth, recalls = Scenes.of(random_scenes(random, 14)), {k: [] for k in KS}
    evaluator = Evaluator(truth, 2, np.zeros(len(truth.relations), bool))
    for number in range(len(truth)):
        image = truth.take(np.array([number]))
        pairs, scores = ragged.ordered_pairs(image.box_counts), random.random(len(image.boxes), np.float32)
        chances = random.random((len(pairs), 3), np.float32)
        objects = image.box_counts, image.boxes, image.labels, scores
        evaluator.add(Predictions(np.array([number]), *objects, pairs, chances))
        order = np.argsort(-scores[pairs].prod(axis=1) * chances[:, 1:].max(axis=1))
        ranked = [(*pairs[row], 1 + chances[row, 1:].argmax()) for row in order]
        same = (iou(image.boxes[:, None], image.boxes) >= 0.5) & (image.labels[:, None] == image.labels)
        for k in KS:
            hits = [any(same[s, i] and same[o, j] and p == q for i, j, q in ranked[:k]) for s, o, p in image.relations]
            recalls[k].append(100 * np.mean(hits))
    assert [evaluator.summary().scores[f"R@{k}"] for k in KS] == pytest.approx([np.mean(recalls[k]) for k in KS])


@pytest.mark.parametrize("format_", ["coco", "gqa200"])
def test_a_dataset_survives_loading_export_and_the_cache(seed, format_, tmp_path):
    random = np.random.default_rng(seed)
    train, test = random_scenes(random, 12, "a"), random_scenes(random, 5, "b")
    name = (
        write_coco(tmp_path, {"train": train, "test": test}) if format_ == "coco" else write_gqa(tmp_path, train, test)
    )
    loaded = Source.parse(name).load()
    export(loaded, tmp_path / "copy")
    copy = Source.parse(f"coco:{tmp_path / 'copy'}").load()
    cached = replace(Source.parse(name), path=f"{tmp_path}/").load()  # another name, so not from this process's memory
    assert list(copy.classes) == list(loaded.classes) == [BACKGROUND, "cat", "mat", "hat"]
    pairs = [(other.splits[split], loaded.splits[split]) for other in (copy, cached) for split in loaded.splits]
    for ours, theirs in [*pairs, (loaded.test, Scenes.of(test))]:
        assert all(np.array_equal(getattr(ours, each.name), getattr(theirs, each.name)) for each in fields(Scenes))
