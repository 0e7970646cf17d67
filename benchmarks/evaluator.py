"""Seconds to rank and score an image, here and in the sgbench package."""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import cpu_seconds
from benchmarks.world import CLASSES, DETECTIONS, PREDICATES, TEST_OBJECTS, detection_scores, random_boxes, random_scene
from sgg.data.scenes import Scenes
from sgg.metrics.evaluator import PROBABILITIES_AT_ONCE, Evaluator, batch_cost
from sgg.metrics.names import KS
from sgg.metrics.ranking import TOP, Predictions
from sgg.ops import ragged

IMAGES = {"predcls": 1000, "sgdet": 200}


def ours(mode: str) -> float:
    """All of its recall metrics, from every pair's probabilities."""
    truth = _truth(mode)
    batches, unseen = list(_predictions(truth, mode)), np.arange(len(truth.relations)) % 20 == 0

    def score() -> None:
        evaluator = Evaluator(truth, PREDICATES - 1, unseen)
        for fields in batches:
            evaluator.add(Predictions(*fields))
        evaluator.summary()

    return cpu_seconds(score, 5) / len(truth)


def peer(mode: str) -> float:
    """R and mR with and without the graph constraint, so fewer metrics. It takes triplets, which NumPy ranks first."""
    import sgbench

    truth, images = _truth(mode), []
    for members, counts, boxes, labels, scores, pairs, probabilities in _predictions(truth, mode):
        for place, image in enumerate(members):
            objects = slice(place * counts[0], (place + 1) * counts[0])
            own = pairs[:, 0] // counts[0] == place
            found = boxes[objects], labels[objects], scores[objects], pairs[own] % counts[0], probabilities[own]
            images.append((truth.take(np.array([image])), *found))

    def score() -> None:
        for scene, boxes, labels, scores, pairs, probabilities in images:
            triplets = scores[pairs].prod(axis=1)[:, None] * probabilities[:, 1:]
            best = triplets.argmax(axis=1)
            rows = _best(triplets[np.arange(len(best)), best])
            mapping = sgbench.match_instances(scene.boxes, scene.labels, boxes, labels)
            for chosen, predicates in ((rows, best[rows]), np.divmod(_best(triplets.ravel()), PREDICATES - 1)):
                matched = sgbench.remap_triplets(mapping, np.column_stack([pairs[chosen], predicates + 1]))
                for k in KS:
                    for mean in (False, True):
                        sgbench.recall(k, mean, scene.relations, matched, PREDICATES)

    return cpu_seconds(score, 5) / len(truth)


def _best(scores: np.ndarray) -> np.ndarray:
    rows = np.argpartition(-scores, TOP)[:TOP]
    return rows[np.argsort(-scores[rows])]


def _truth(mode: str) -> Scenes:
    random = np.random.default_rng(0)
    return Scenes.of([random_scene(random, str(number), TEST_OBJECTS) for number in range(IMAGES[mode])])


def _predictions(truth: Scenes, mode: str) -> Iterator[tuple[np.ndarray, ...]]:
    """The fields of `Predictions`, in batches of the size that inference makes. Detections include the true boxes."""
    random, size = np.random.default_rng(1), TEST_OBJECTS if mode == "predcls" else DETECTIONS
    for images in ragged.chunks(batch_cost(np.full(len(truth), size**2), PREDICATES - 1), PROBABILITIES_AT_ONCE):
        counts, true = np.full(len(images), size), truth.take(images)
        boxes, labels = random_boxes(random, counts.sum()), random.integers(1, CLASSES, counts.sum())
        given = ragged.positions(counts) < TEST_OBJECTS
        boxes[given], labels[given] = true.boxes, true.labels
        scores = np.ones(len(labels), np.float32) if mode == "predcls" else detection_scores(random, len(labels))
        pairs = ragged.ordered_pairs(counts)
        odds = np.exp(2 * random.standard_normal((len(pairs), PREDICATES), np.float32))
        yield images, counts, boxes, labels, scores, pairs, odds / odds.sum(axis=1, keepdims=True)
