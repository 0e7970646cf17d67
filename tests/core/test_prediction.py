import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sgg as api
from sgg.data.image_io import open_image
from sgg.data.source import Source
from sgg.utils.dotted_keys import flatten
from tests.commands import sgg, sgg_json
from tests.helpers import TINY, write_detector

TIMM = {"vision": {"backbone": "test_resnet", "pretrained": False, "image_size": 96}}


def train(data, out, mode, method="baseline", backbone="transformer", **settings):
    given = flatten(TINY | settings) | {"evaluation.predictions": True, "train.lr": 0.001}
    return api.train(data, out, backbone=backbone, mode=mode, method=method, settings=given)


def first_test_image(data):
    dataset = Source.parse(data).load()
    scene = dataset.test.take(np.array([0]))
    return dataset.image_file("test", scene.names[0]), scene.boxes, [dataset.classes[label] for label in scene.labels]


@pytest.mark.parametrize(
    ("mode", "features", "frozen", "method", "backbone"),
    [
        ("predcls", "none", None, "bayes", "motifs"),
        ("predcls", "live", "timm", "camodule", "transformer"),
        ("sgcls", "cached", "timm", "eicr", "vctree"),
        ("sgdet", "cached", "detector", "bayes", "motifs"),
        ("sgdet", "live", "detector", "baseline", "transformer"),
    ],
)
def test_a_copied_model_predicts_without_its_dataset_what_its_trial_did(
    tmp_path, mode, features, frozen, method, backbone
):
    data = f"coco:{shutil.copytree(Source.parse('toy:60').root, tmp_path / 'data')}"
    vision = TIMM if frozen == "timm" else {}
    if frozen == "detector":
        vision = {
            "vision": {"detector": write_detector(tmp_path / "d.pth", 16), "image_size": 96, "max_detections": 14}
        }
    result = train(data, tmp_path / "out", mode, method, backbone, features=features, **vision)
    dataset = api.load_dataset(data)
    assert api.score(dataset, result.predictions, mode).items() <= result.test.items()
    image, boxes, labels = first_test_image(data)
    [line] = (
        each for each in map(json.loads, result.predictions.read_text().splitlines()) if each["image"] == image.name
    )

    model, image = shutil.copytree(result.model, tmp_path / "model"), shutil.copy(image, tmp_path)
    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(tmp_path / "out")
    given = {"predcls": (boxes, labels), "sgcls": (boxes,), "sgdet": ()}
    graph = api.Model(model).predict(image, *given[mode], top=100)
    pairs, chances = np.array(line["pairs"]), np.array(line["predicate_probs"])[:, 1:]
    scores = np.array(line["scores"])[pairs].prod(axis=1) * chances.max(axis=1)
    assert [each["score"] for each in graph["relations"]] == pytest.approx(scores, rel=1e-3, abs=0)
    best = graph["relations"][0]
    assert best["predicate"] == dataset.predicates[chances[0].argmax() + 1]
    assert best["subject_class"] == dataset.classes[line["labels"][pairs[0, 0]]]
    assert graph["objects"][best["object"]]["box"] == pytest.approx(line["boxes"][pairs[0, 1]], abs=0.01)
    for easier in list(given)[: list(given).index(mode)]:
        assert api.Model(model).predict(image, *given[easier])["mode"] == easier
    assert [each["class"] for each in api.Model(model).predict(image, boxes, labels)["objects"]] == labels


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    out = tmp_path_factory.mktemp("models")
    return {mode: train("toy:60", out, mode, features="cached", **TIMM).model for mode in ("predcls", "sgdet")}


def test_every_kind_of_photograph_is_seen_as_a_viewer_shows_it(tmp_path):
    clean = Image.linear_gradient("L").resize((60, 40)).rotate(20).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    clean.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif, quality=100)
    clean.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    clean.convert("L").save(tmp_path / "grey.png")
    clean.convert("L").convert("P").save(tmp_path / "palette.png")
    clean.convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(np.asarray(clean.convert("L")).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for path in tmp_path.iterdir():
        assert np.abs(np.asarray(open_image(path), float) - np.asarray(clean)).max() <= 3, path
    assert open_image(tmp_path / "turned.jpg", stated=(40, 60)).size == (40, 60)
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert open_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)


def test_the_command_writes_json_and_a_picture_for_each_image(models, tmp_path):
    image, boxes, labels = first_test_image("toy:60")
    (tmp_path / "other").mkdir()
    twin = Path(shutil.copy(image, tmp_path / "other"))
    entries = [{"image": image.name, "boxes": boxes.tolist(), "labels": labels}]
    entries.append({"image": f"other/{image.name}", "boxes": boxes[:1].tolist(), "labels": [labels[0].upper()]})
    (tmp_path / "boxes.json").write_text(json.dumps(entries), "utf-8-sig")
    line = "predict", models["predcls"], image, "--out", tmp_path / "out", "--top", 3
    graphs = sgg_json(*line, twin, "--boxes", tmp_path / "boxes.json", "--compare", models["sgdet"])
    assert [(each["file"], len(each["relations"])) for each in graphs] == [(str(image), 3)] * 2 + [(str(twin), 0)] * 2
    assert json.loads((tmp_path / "out" / f"{image.stem}.graph.json").read_text()) == graphs[:2]
    assert len([Image.open(path).load() for path in tmp_path.glob("out/*.graph.png")]) == 2
    [from_coco] = sgg_json(*line, "--boxes", image.with_name("_annotations.coco.json"))
    assert from_coco == graphs[0]


@pytest.mark.parametrize(
    ("mode", "boxes", "message"),
    [
        ("predcls", None, "needs boxes and their labels"),
        ("predcls", {"boxes": [[1, 1, 9, 9]]}, "needs boxes and their labels"),
        ("sgdet", None, "vision.hf_detector"),
        ("sgdet", {"boxes": [[1, 1, 9, 9]], "labels": ["red sqare"]}, "Did you mean"),
        ("sgdet", {"boxes": [[1, 1, 9, 9]], "labels": [0]}, "among this model's classes"),
        ("sgdet", {"boxes": [[1, 1, 9, 9]], "labels": []}, "1 boxes but 0 labels"),
        ("sgdet", {"boxes": [[50, 50, 20, 20]]}, "has no area"),
        ("sgdet", {"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "fractions"),
        ("sgdet", {"boxes": [[1, 1, float("nan"), 9]]}, "boxes[0][2]"),
        ("sgdet", {"boxes": [[1, 1, 9, 9]] * 1001}, "limit is 1,000"),
        ("sgdet", [{"image": "b.png", "boxes": []}], "has no entry for"),
    ],
)
def test_what_cannot_be_predicted_is_refused(models, tmp_path, mode, boxes, message):
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    options = ["--boxes", tmp_path / "boxes.json"] if boxes else []
    result = sgg("predict", models[mode], first_test_image("toy:60")[0], "--out", tmp_path / "out", *options)
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr
    assert not ((tmp_path / "out").exists()), result.stderr


def test_boxes_from_a_coco_file_fit_a_resized_copy(models, tmp_path):
    image, boxes, _ = first_test_image("toy:60")
    line = "predict", models["predcls"], tmp_path / image.name, "--boxes", image.with_name("_annotations.coco.json")
    picture = Image.open(image)
    picture.resize((2 * picture.width, 2 * picture.height)).save(tmp_path / image.name)
    [graph] = sgg_json(*line, "--out", tmp_path)
    assert np.allclose([each["box"] for each in graph["objects"]], 2 * boxes)
    picture.resize((2 * picture.width, picture.height)).save(tmp_path / image.name)
    assert "its boxes are for" in sgg(*line, "--out", tmp_path).stderr


def test_the_api_ignores_nothing_and_leaves_the_callers_random_numbers_alone(models, tmp_path):
    image, boxes, labels = first_test_image("toy:60")
    state = torch.get_rng_state()
    api.Model(train("toy:60", tmp_path, "predcls").model).predict(image, boxes, labels)
    assert torch.equal(state, torch.get_rng_state())
    for call, message in [
        (lambda: api.train("toy:60", tmp_path, settings={"seed": 3}), "Give it to train"),
        (lambda: api.Model(models["predcls"], {"bayes.gamma": 1}), "decision=bayes"),
        (lambda: api.Model(models["predcls"]).predict(image, [[1, 2, 3, 4], [1, 2]], [1, 1]), "The boxes of"),
        (lambda: api.Model(models["predcls"]).evaluate(predictions=tmp_path), "cannot be written"),
    ]:
        with pytest.raises(api.InputError, match=message):
            call()
