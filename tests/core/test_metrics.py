import gzip
import json

import numpy as np
import pytest
import torch

from sgg.data.scenes import BACKGROUND, Scene, Scenes, triplet_codes
from sgg.metrics.evaluator import Evaluator
from sgg.metrics.names import KS
from sgg.metrics.ranking import Predictions
from sgg.metrics.recall import recalls
from sgg.ops import ragged
from tests.commands import sgg, sgg_json
from tests.helpers import GOLDEN, scene, write_coco

TASKS = ["predcls", "sgcls", "sgdet", "oi"]


def golden(task):
    """A case, without the images that the reference skips. One of those has no predicted pair, and we score it 0."""
    case = json.loads(gzip.decompress((GOLDEN / "metrics" / f"{task}.json.gz").read_bytes()))
    case["images"] = [image for image in case["images"] if image["gt_relations"] and image["pred_pairs"]]
    case["scenes"] = [
        Scene(f"{n}.jpg", (i["width"], i["height"]), i["gt_boxes"], i["gt_labels"], i["gt_relations"])
        for n, i in enumerate(case["images"])
    ]
    return case


def evaluate(case, batches):
    truth = Scenes.of(case["scenes"])
    listed = triplet_codes(np.array(case.get("zero_shot_triplets", []), int).reshape(-1, 3))
    unseen = np.isin(triplet_codes(truth.triplets), listed)
    evaluator = Evaluator(truth, case["num_predicates"], unseen, open_images=case["task"] == "oi")
    for batch in batches:
        images = [case["images"][number] for number in batch]
        counts = np.array([len(image["pred_boxes"]) for image in images])

        def joined(key, dtype, images=images):
            return np.concatenate([np.array(image[f"pred_{key}"], dtype) for image in images])

        firsts = np.repeat(ragged.offsets_of(counts)[:-1], [len(image["pred_pairs"]) for image in images])
        objects = joined("boxes", "f"), joined("labels", int), joined("scores", "f")
        pairs = joined("pairs", int) + firsts[:, None]
        evaluator.add(Predictions(np.array(batch), counts, *objects, pairs, joined("rel_probs", "f")))
    return evaluator.summary()


def assert_matches_reference(case, scores, per_predicate):
    expected = {name: value for name, value in case["expected"]["metrics"].items() if not name.startswith("A@")}
    assert {name: scores[name] / 100 for name in expected} == pytest.approx(expected, abs=1e-6)
    annotated = {predicate for image in case["images"] for *_, predicate in image["gt_relations"]}
    present = [predicate + 1 in annotated for predicate in range(case["num_predicates"])]
    for name, values in case["expected"]["per_class"].items():
        if name != "num_gt":
            assert [each is not None for each in per_predicate[name]] == present, name
            assert [(each or 0) / 100 for each in per_predicate[name]] == pytest.approx(values, abs=1e-6), name


@pytest.mark.parametrize("batches", [1, 5, "each"])
@pytest.mark.parametrize("task", TASKS)
def test_scores_are_the_references_in_any_batches(task, batches):
    case = golden(task)
    order = np.random.default_rng(0).permutation(len(case["images"]))
    summary = evaluate(case, np.array_split(order, len(order) if batches == "each" else batches))
    assert_matches_reference(case, summary.scores, summary.per_predicate)


@pytest.mark.parametrize("task", TASKS[:3])
def test_ranks_give_the_references_recall_of_each_image(task):
    case = golden(task)
    truth, ranks = Scenes.of(case["scenes"]), evaluate(case, [range(len(case["images"]))]).ranks
    for name, values in case["expected"]["per_image"].items():
        hit = ranks["unconstrained" if name.startswith("ng") else "constrained"] < int(name.split("@")[1])
        recall = np.bincount(truth.relation_images, hit) / truth.relation_counts
        assert recall == pytest.approx([value for value in values if value is not None], abs=1e-6)


@pytest.mark.parametrize("task", TASKS)
def test_the_score_command_gives_the_references_scores(task, tmp_path):
    case = golden(task)
    classes, predicates = (
        [BACKGROUND, *map(str, range(case[count]))] for count in ("num_object_classes", "num_predicates")
    )
    data = write_coco(tmp_path, {"test": case["scenes"]}, classes, predicates)
    fields = {
        "boxes": "boxes",
        "labels": "labels",
        "scores": "scores",
        "pairs": "pairs",
        "predicate_probs": "rel_probs",
    }
    lines = [
        {"image": f"{n}.jpg"} | {ours: image[f"pred_{theirs}"] for ours, theirs in fields.items()}
        for n, image in enumerate(case["images"])
    ]
    (tmp_path / "listed.json").write_text(json.dumps(case.get("zero_shot_triplets", [])))
    option = ["--open-images"] if task == "oi" else ["--zero-shot", tmp_path / "listed.json"]
    scores = sgg_json("score", data, write_lines(tmp_path, lines), "--mode", case["mode"], "--per-predicate", *option)
    assert_matches_reference(case, scores, scores["per_predicate"])


def test_f_mr_and_mt_on_a_worked_example():
    # Image 0: cat-on-mat twice (one hit) and hat-on-cat (hit). Image 1: cat-on-mat (hit) and mat-under-cat (missed).
    truth = Scenes.of([scene("0", relations=[(0, 1, 1), (0, 1, 1), (2, 0, 1)]), scene("1", 0, [(0, 1, 1), (1, 0, 2)])])
    ranks = np.array([0, 100, 19, 3, 20])
    scores, _ = recalls(truth, 3, np.array([0, 0, 1, 0, 1], bool), {"constrained": ranks, "unconstrained": ranks})
    recall, mean_recall = 100 * (2 / 3 + 1 / 2) / 2, 100 * ((2 / 3 + 1) / 2 + 0 + 0) / 3
    assert scores["R@20"] == pytest.approx(recall)
    assert scores["mR@20"] == pytest.approx(mean_recall)
    assert scores["F@20"] == pytest.approx(2 / (1 / recall + 1 / mean_recall))
    assert scores["MR@20"] == pytest.approx((recall + mean_recall) / 2)
    assert scores["mT@20"] == pytest.approx(100 * (((1 / 2 + 1) / 2 + 1) / 2 + 0 + 0) / 3)
    assert scores["mT@50"] == pytest.approx(100 * (((1 / 2 + 1) / 2 + 1) / 2 + 1 + 0) / 3)
    assert (scores["zR@20"], scores["zR@50"]) == (50, 100)


def test_ties_are_broken_alike_whatever_the_order_of_pairs():
    pairs = ragged.ordered_pairs(np.array([15]))
    objects = np.zeros((15, 4), "f"), np.ones(15, int), np.ones(15, "f")
    for order in (np.arange(210), np.random.default_rng(0).permutation(210)):
        predictions = Predictions(np.array([0]), np.array([15]), *objects, pairs[order], np.full((210, 3), 1 / 3, "f"))
        assert predictions.constrained().ends[0].tolist() == pairs[:100].tolist()
        assert predictions.unconstrained().ends[0].tolist() == pairs[:50].repeat(2, axis=0).tolist()
        assert predictions.unconstrained().predicates[0].tolist() == [1, 2] * 50


def write_lines(folder, lines):
    (folder / "predictions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "predictions.jsonl"


def perfect(name, **changes):
    line = {"image": name, "boxes": scene(name).boxes, "labels": [1, 2, 3], "scores": [1, 1, 1]}
    return line | {"pairs": [[0, 1], [2, 0]], "predicate_probs": [[0.1, 0.8, 0.1]] * 2} | changes


@pytest.fixture
def score(tmp_path):
    train = [scene(f"t{n}.jpg", n + 1, [(0, 1, 1)]) for n in range(3)]
    data = write_coco(tmp_path, {"train": train, "test": [scene("a.jpg"), scene("b.jpg"), scene("bare.jpg", 0, [])]})

    def run(lines, *options, mode="predcls", command=sgg_json):
        return command("score", data, write_lines(tmp_path, lines), "--mode", mode, *options)

    return run


@pytest.mark.parametrize("second", [[], [perfect("b.jpg", pairs=[], predicate_probs=[])]], ids=["absent", "no pairs"])
def test_an_image_without_predictions_scores_zero(score, second):
    assert score([perfect("a.jpg"), perfect("bare.jpg"), *second], *["--allow-gaps"] * (not second))["R@20"] == 50


def test_the_zero_shot_set_comes_from_training_unless_listed(score, tmp_path):
    lines = [perfect(name, pairs=[[0, 1]], predicate_probs=[[0, 1, 0]]) for name in ("a.jpg", "b.jpg")]
    torch.save(torch.tensor([[1, 2, 1]]), tmp_path / "listed.pytorch")
    (tmp_path / "none.json").write_text("[[3, 3, 2]]")
    assert score(lines)["zR@100"] == 0
    assert score(lines, "--zero-shot", tmp_path / "listed.pytorch")["zR@100"] == 100
    assert score(lines, "--zero-shot", tmp_path / "none.json")["zR@100"] is None


def test_a_pickled_object_is_not_a_zero_shot_list(score, tmp_path):
    torch.save(tmp_path, tmp_path / "listed.pytorch")
    result = score([perfect("a.jpg")], "--zero-shot", tmp_path / "listed.pytorch", command=sgg)
    assert result.exit_code == 2
    assert "pickled code is never run" in result.stderr


def test_predcls_takes_labels_from_the_ground_truth_and_boxes_in_any_order(score):
    mislabelled = perfect("a.jpg", labels=[2, 2, 2], scores=[0, 0, 0])
    reversed_ = perfect("b.jpg", boxes=scene("").boxes[::-1], labels=[3, 2, 1], pairs=[[2, 1], [0, 2]])
    assert score([mislabelled, reversed_], mode="PredCls")["R@20"] == 100
    assert score([mislabelled, reversed_], mode="sgcls")["R@20"] == 50


def test_the_text_table_has_every_metric(score):
    text = score([perfect("a.jpg")], "--open-images", "--per-predicate", "--allow-gaps", command=sgg).stdout
    assert [line.split() for line in text.splitlines()[:2]] == [["K", *map(str, KS)], ["R@K", *["50.0"] * 3]]
    assert all(word in text for word in ("score_wtd", "oi_R@K_per_image", "under", "score 0: b.jpg"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([perfect("a.png")], "line 1: 'a.png' is not an image of the test split. Did you mean 'a.jpg'?"),
        ([perfect("a.jpg")] * 2, "line 2: image a.jpg was already predicted on line 1"),
        ([perfect("a.jpg", pairs=[[0, 1], [3, 0]])], "pairs must index the line's 3 boxes"),
        ([perfect("a.jpg", pairs=[[0, 1], [0, 1]])], "a pair is listed twice"),
        ([perfect("a.jpg", predicate_probs=[[0.5, 0.5]] * 2)], "needs 3 entries, background first"),
        ([perfect("a.jpg", predicate_probs=[[0, -2.5, 3]] * 2)], "predicate_probs[0][1]"),
        ([perfect("a.jpg", predicate_probs=[[0, float("nan"), 0]] * 2)], "predicate_probs[0][1]"),
        ([perfect("a.jpg", labels=[1, 2, 4])], "labels run from 1 to 3"),
        ([perfect("a.jpg", scores=[1])], "same length"),
        ([perfect("a.jpg", boxes=[[10, 20, 40, 40]] * 3)], "is none of them"),
        ([{"image": "a.jpg"}], "boxes is missing"),
        ([], "no prediction for any test image"),
    ],
)
def test_bad_predictions_are_refused(score, lines, message):
    result = score(lines, command=sgg)
    assert result.exit_code == 2
    assert message in result.stderr
