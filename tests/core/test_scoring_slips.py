"""Files of predictions as other tools write them: each scores rightly, or is refused with its slip."""

import json
import shutil

import numpy as np
import pytest

import sgg as api
from sgg.data.checks.box_slips import CORNERS, ImageBoxes, box_slip
from sgg.data.scenes import Scene
from sgg.data.source import Source
from sgg.data.transforms import resized
from tests.commands import run_here, sgg, sgg_json
from tests.core.test_metrics import write_lines
from tests.helpers import PREDICATES, TINY, scene, write_coco, write_experiment
from tests.orchestrator.test_input import SEEING

DATA = "toy:200"


def plausible(mode):
    """A fair model's lines: its boxes are a little off in SGDet, and it gets some labels and predicates wrong."""
    random, test, lines = np.random.default_rng(0), api.load_dataset(DATA).test, []
    for image in (test.take(np.array([n])) for n in range(len(test))):
        count = len(image.boxes)
        pairs = [(i, j) for i in range(count) for j in range(count) if i != j]
        logits = random.normal(size=(len(pairs), 11)) + 3 * np.eye(11)[0]
        for subject, object_, predicate in image.relations:
            logits[pairs.index((subject, object_)), predicate] += 2
        wrong = (random.random(count) < 0.3) & (mode != "predcls")
        line = {
            "boxes": image.boxes + random.normal(size=(count, 4)) * (mode == "sgdet"),
            "labels": np.where(wrong, random.integers(1, 16, count), image.labels),
            "scores": random.uniform(0.5, 1, count),
            "pairs": np.array(pairs),
            "predicate_probs": np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True),
        }
        lines.append({"image": image.names[0], **line})
    return lines


def score(folder, lines, mode, command=sgg_json):
    plain = [{key: np.asarray(value).tolist() for key, value in line.items()} for line in lines]
    return command("score", DATA, write_lines(folder, plain), "--mode", mode)


def on_copies(line):
    """Each pair's three best triplets, each on boxes of its own, as one-stage models write them."""
    chances = line["predicate_probs"]
    rows, predicates = np.repeat(np.arange(len(chances)), 3), 1 + np.argsort(-chances[:, 1:])[:, :3].ravel()
    ends = line["pairs"][rows].ravel()
    copies = {key: line[key][ends] for key in ("boxes", "labels", "scores")}
    alone = np.eye(11)[predicates] * chances[rows]
    return line | copies | {"pairs": np.arange(len(ends)).reshape(-1, 2), "predicate_probs": alone}


@pytest.mark.parametrize("mode", ["predcls", "sgcls"])
def test_copies_of_the_true_boxes_keep_the_graph_constraint(tmp_path, mode):
    lines = plausible(mode)
    shared, copied = score(tmp_path, lines, mode), score(tmp_path, map(on_copies, lines), mode)
    constrained = [name for name in shared if not name.startswith("ng")]
    assert [copied[name] for name in constrained] == pytest.approx([shared[name] for name in constrained])
    assert copied["ngR@100"] > copied["R@100"]


def test_copies_with_other_labels_are_no_further_guesses(tmp_path):
    data = write_coco(tmp_path, {"test": [scene("a", relations=[(0, 1, 1)])]})
    cat, mat, _ = scene("a").boxes
    line = {"image": "a", "boxes": [cat, mat] * 2, "labels": [3, 2, 1, 2], "pairs": [[0, 1], [2, 3]]}
    line |= {"predicate_probs": [[0, 1, 0]] * 2}
    for scores, recall in [([0.9, 1, 0.5, 1], 0), ([0.5, 1, 0.9, 1], 100)]:
        path = write_lines(tmp_path, [line | {"scores": scores}])
        assert sgg_json("score", data, path, "--mode", "sgcls")["R@20"] == recall


def test_identical_true_boxes_may_each_be_given_once_in_any_order(tmp_path):
    cat, mat, _ = scene("a").boxes
    data = write_coco(tmp_path, {"test": [Scene("a", (100, 80), [cat, cat, mat], [1, 1, 2], [[0, 2, 1], [1, 2, 2]])]})
    line = {"image": "a", "boxes": [mat, cat, cat], "labels": [2, 1, 1], "scores": [1] * 3, "pairs": [[1, 0], [2, 0]]}
    path = write_lines(tmp_path, [line | {"predicate_probs": [[0, 1, 0], [0, 0, 1]]}])
    assert sgg_json("score", data, path, "--mode", "predcls")["R@20"] == 100


def test_sgdet_counts_its_copies_and_gives_its_ceiling(tmp_path):
    lines = plausible("sgdet")
    assert "copies" not in score(tmp_path, lines, "sgdet", sgg).stdout
    boxes, distinct = (sum(len(line["boxes"]) for line in each) for each in (map(on_copies, lines), lines))
    said = score(tmp_path, map(on_copies, lines), "sgdet", sgg).stdout
    assert f"{boxes - distinct:,} of the {boxes:,} boxes are copies" in said

    data = write_coco(tmp_path, {"test": [scene("a"), scene("b", 9)]})
    line = {"image": "a", "boxes": scene("a").boxes[:2], "labels": [3, 3], "scores": [1, 1]}
    path = write_lines(tmp_path, [line | {"pairs": [], "predicate_probs": []}])
    scores = sgg_json("score", data, path, "--mode", "sgdet", "--allow-gaps")
    assert scores["detected_pairs"] == 25  # half of one image of two


SIZE = np.array([192, 144] * 2)
BOX_SLIPS = {
    "x, y, width, height": lambda boxes: np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]),
    "fractions": lambda boxes: boxes / SIZE,
    "resized frame": lambda boxes: boxes * np.tile(resized(SIZE[None, :2])[0], 2) / SIZE,
    "y1, x1, y2, x2": lambda boxes: boxes[:, [1, 0, 3, 2]],
}


@pytest.mark.parametrize("mode", ["predcls", "sgdet"])
@pytest.mark.parametrize("slip", BOX_SLIPS)
def test_boxes_in_another_form(tmp_path, slip, mode):
    result = score(tmp_path, [line | {"boxes": BOX_SLIPS[slip](line["boxes"])} for line in plausible(mode)], mode, sgg)
    assert result.exit_code == 2
    assert slip in result.stderr.partition("seem to be")[2]


@pytest.mark.parametrize("mode", ["sgcls", "sgdet"])
@pytest.mark.parametrize("lowest", [0, 1], ids=["with a 0", "without"])
def test_labels_from_zero(tmp_path, mode, lowest):
    lines = [line | {"labels": (line["labels"] - 1).clip(lowest)} for line in plausible(mode)]
    if lowest:  # the most frequent class then looks like the second
        lines = [line | {"labels": np.where(line["labels"] == 1, 15, line["labels"])} for line in lines]
    result = score(tmp_path, lines, mode, sgg)
    assert result.exit_code == 2
    assert "count from 0" in result.stderr


@pytest.mark.parametrize("mode", ["predcls", "sgcls", "sgdet"])
@pytest.mark.parametrize("background", [0, 1])
def test_background_last(tmp_path, mode, background):
    weights = np.array([background, *[1] * 10])
    lines = [line | {"predicate_probs": np.roll(line["predicate_probs"] * weights, -1, 1)} for line in plausible(mode)]
    result = score(tmp_path, lines, mode, sgg)
    assert result.exit_code == 2
    assert "background last" in result.stderr


@pytest.mark.parametrize("answer", range(1, 10))
def test_a_poor_model_is_scored_and_not_refused(tmp_path, answer):
    random, lines = np.random.default_rng(answer), plausible("sgdet")
    for line in lines:
        line["predicate_probs"] = np.tile(0.7 * np.eye(11)[0] + 0.3 * np.eye(11)[answer], (len(line["pairs"]), 1))
        line["labels"] = np.full_like(line["labels"], answer)
        if answer % 2:
            line["boxes"] = np.sort(random.random((len(line["boxes"]), 2, 2)), axis=1).reshape(-1, 4) * SIZE
    assert score(tmp_path, lines, "sgdet")["R@100"] < 20


def test_a_split_that_lacks_predicates_states_its_ceiling(tmp_path):
    splits = {split: [scene(f"{split}{n}", 9 * k + n) for n in range(4)] for k, split in enumerate(["train", "test"])}
    data = write_coco(tmp_path, splits, predicates=[*PREDICATES, "over", "beside"])
    truth = {
        "labels": [1, 2, 3],
        "scores": [1] * 3,
        "pairs": [[0, 1], [2, 0]],
        "predicate_probs": [[0, 1, 0, 0, 0]] * 2,
    }
    path = write_lines(tmp_path, [{"image": each.name, "boxes": each.boxes, **truth} for each in splits["test"]])
    line = "score", data, path, "--mode", "predcls", "--per-predicate"
    scores, text = sgg_json(*line), sgg(*line).stdout
    assert [scores[name] for name in ("mR@100", "mR_ceiling", "mR_present@100")] == [25, 25, 100]
    assert scores["per_predicate"]["mR@100"] == [100, None, None, None]
    assert ["beside", *"------"] in map(str.split, text.splitlines()) and "mR is at most 25.0" in text

    run_here(write_experiment(tmp_path, datasets=data), tmp_path / "out")
    assert "mR_present@100" in sgg("report", tmp_path / "out").stdout
    assert "mR is at most 25.0" in (tmp_path / "out/report/tiny/tables.md").read_text()


def test_zero_shot_means_absent_from_the_models_own_training(tmp_path):
    toy = api.load_dataset(DATA)

    def each(scenes, images):
        parts = (scenes.take(np.array([n])) for n in images)
        return [
            Scene(s.names[0], s.sizes[0].tolist(), *(c.tolist() for c in (s.boxes, s.labels, s.relations)))
            for s in parts
        ]

    def dataset(name, training):
        splits = {"train": each(toy.train, range(training)), "test": each(toy.test, range(50))}
        return write_coco(
            tmp_path / name, splits if training else {"test": splits["test"]}, toy.classes, toy.predicates
        )

    data, settings = dataset("whole", 120), TINY | {"validation_images": 60, "evaluation.predictions": True}
    result = api.train(data, tmp_path / "out", settings=settings)
    assert result.test["zR@100"] > 0
    for other in (dataset("few", 10), dataset("test alone", 0)):
        assert sgg_json("evaluate", result.model, other) == result.test
    assert sgg_json("score", data, result.predictions, "--mode", "predcls") == result.test

    lines = [json.loads(line) for line in result.predictions.read_text().splitlines()]
    bare = write_lines(tmp_path, [{key: line[key] for key in line if key != "trained_on"} for line in lines])
    assert sgg_json("score", data, bare, "--mode", "predcls")["zR@100"] != result.test["zR@100"]
    assert sgg_json("score", data, bare, "--mode", "predcls", "--model", result.model) == result.test


def test_a_file_that_is_cut_short(tmp_path):
    whole = plausible("predcls")
    assert "no line for 40 of the 50 test images" in score(tmp_path, whole[:10], "predcls", sgg).stderr
    meant = score(tmp_path, whole[:10], "predcls", lambda *given: sgg_json(*given, "--allow-gaps"))
    assert 0 < meant["R@100"] <= 20


def test_our_own_file_has_a_line_for_an_image_with_one_detection_or_none(tmp_path):
    data = shutil.copytree(Source.parse("toy:60").root, tmp_path / "data")
    [first, second, *_] = json.loads((data / "test" / "_annotations.coco.json").read_text())["images"]
    found = json.loads((data / "detections.json").read_text())
    lone = next(each for each in found if each["file_name"] == second["file_name"])
    others = [each for each in found if each["file_name"] not in (first["file_name"], second["file_name"])]
    (data / "detections.json").write_text(json.dumps([lone, *others]))
    settings = TINY | SEEING | {"vision.detection_gaps": True, "evaluation.predictions": True}
    result = api.train(f"coco:{data}", tmp_path / "out", mode="sgdet", settings=settings)
    assert sgg_json("score", f"coco:{data}", result.predictions, "--mode", "sgdet") == result.test


@pytest.mark.parametrize("row", [[0, 1, 1], [1, 2, 15]], ids=["from 0", "predicate second"])
def test_training_triplets_outside_the_vocabulary(tmp_path, row):
    first, *rest = plausible("predcls")
    assert "trained_on: row 0" in score(tmp_path, [first | {"trained_on": [row]}, *rest], "predcls", sgg).stderr


@pytest.mark.parametrize("side", [None, 500, 512])
def test_a_frame_that_fits_most_images_shows_in_the_others(real_data, side):
    test, random = api.load_dataset(f"gqa200:{real_data}/gqa200-mini").test, np.random.default_rng(0)
    images = []
    for image, size in enumerate(test.sizes[:200]):
        true = test.boxes[test.box_rows(image)]
        given = true + 0.04 * np.tile(true[:, 2:] - true[:, :2], 2) * random.normal(size=true.shape)
        images.append(ImageBoxes(given * (side / size.max() if side else 1), true, size))
    assert (box_slip(images, CORNERS) is None) == (side is None)
