"""An ordinary file gives what a clean one does. A broken one gets one message, before any training."""

import json
import shutil
import struct
import zipfile
import zlib

import jsonschema
import numpy as np
import pytest
import yaml
from PIL import Image

from sgg.data.formats import coco
from sgg.data.source import Source
from sgg.data.word_vectors import class_vectors
from sgg.errors import InputError
from tests.commands import run_here, sgg, sgg_json
from tests.helpers import ROOT, edit_json, write_detector, write_experiment

SEEING = {"features": "cached", "vision": {"backbone": "test_resnet", "pretrained": False, "image_size": 64}}


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(Source.parse("toy:60").root, tmp_path / "data")


def refusal(tmp_path, path=None, **entries):
    path = path or write_experiment(tmp_path, **{"datasets": "coco:data", **entries})
    result = sgg("run", path, "--out", tmp_path / "out")
    assert result.exit_code == 2, result.stderr
    assert result.stderr.count("Error") == 1, result.stderr
    assert not ((tmp_path / "out").exists()), result.stderr
    return result.stderr


def annotations(data, split="train"):
    return data / split / coco.FILE_NAME


def an_image(data, split="train"):
    return data / split / json.loads(annotations(data, split).read_text())["images"][2]["file_name"]


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def huge_png(path):
    """Its header alone claims 400 million pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0), b"IDAT"]
    body = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))


def half_written_jpeg(path):
    Image.open(path).convert("RGB").save(path, "JPEG")
    cut_short(path)


def test_yaml_as_people_save_it(tmp_path, data, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.yaml").write_text(
        f"datasets: [coco:{data}]\nmatrix: {{backbone: [motifs], mode: [predcls]}}\ntrain.lr: 0.001"
    )
    for place in ("~/data", "./data/"):
        text = f"datasets: coco:{place}\r\nmatrix:\r\n  backbone: Motifs\r\n  mode: PredCls\r\ntrain: {{lr: 1e-3}}\r\n"
        (tmp_path / "b.yaml").write_text(text, "utf-8-sig", newline="")
        assert sgg_json("plan", tmp_path / "b.yaml")["trials"] == sgg_json("plan", tmp_path / "a.yaml")["trials"]


def test_json_as_tools_write_it(tmp_path, data):
    def scores(name):
        path = write_experiment(tmp_path, datasets="coco:data", word_vectors=None)
        return run_here(path, tmp_path / name)["baseline", 0]["test"]

    (data / "word_vectors.txt").unlink()
    clean = scores("clean")
    for path in data.glob(f"*/{coco.FILE_NAME}"):
        file = json.loads(path.read_text())
        for row in (row for key in file if isinstance(file[key], list) for row in file[key]):
            row.update({key: 7 * (value - 1) for key, value in row.items() if key == "id" or key.endswith("_id")})
            row.update({"name": f"@ café {row['name']}"} if "name" in row else {})
        path.write_text(json.dumps(file, ensure_ascii=False, indent=1), "utf-8-sig")
    assert scores("messy") == clean


def test_a_turned_photograph_trains_as_the_upright_one(tmp_path, data):
    def outcome():
        row = run_here(write_experiment(tmp_path, datasets="coco:data", **SEEING), tmp_path / "out")["baseline", 0]
        return row["key"], row["test"]

    before, exif = outcome(), Image.Exif()
    exif[0x0112] = 6
    for path in data.glob("test/*.png"):
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    data.joinpath("test", coco.FILE_NAME).write_text(annotations(data, "test").read_text() + "\n")  # so it looks again
    after = outcome()
    assert after[0] != before[0] and after[1] == before[1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "empty, cut short"),
        (half_written_jpeg, "empty, cut short"),
        (lambda path: path.unlink(), "missing"),
        (lambda path: Image.new("RGB", (50, 400)).save(path), "50 x 400 pixels, and its annotations state"),
        (huge_png, "limit of 150,000,000 pixels"),
    ],
)
def test_a_broken_image(tmp_path, data, spoil, message):
    spoil(image := an_image(data, "test"))
    said = refusal(tmp_path, **SEEING)
    assert message in said and image.name in said
    assert image.name in str(sgg_json("data", "check", f"coco:{data}")["problems"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(relations=file.pop("rel_annotations")), "rel_annotations is missing"),
        (lambda file: file.update(relations=file["rel_annotations"], rel_annotations=[]), "no image with both"),
        (lambda file: file["rel_annotations"][3].update(object_id=10**6), "rel_annotations[3].object_id"),
        (lambda file: file["annotations"][5].update(bbox=[1, 2, float("nan"), 4]), "annotations[5].bbox[2]"),
        (
            lambda file: file["annotations"].extend(file["annotations"][0] | {"id": -n} for n in range(1000)),
            "limit is 1,000",
        ),
    ],
)
def test_broken_annotations(tmp_path, data, change, message):
    edit_json(annotations(data), change)
    said = refusal(tmp_path)
    assert message in said and str(annotations(data)) in said


def test_downloads_cut_short(tmp_path, data):
    cut_short(detector := write_detector(tmp_path / "d.pth", 16))
    assert "cut short" in refusal(tmp_path, features="cached", vision={"detector": str(detector)})
    write_detector(detector, 9)
    assert "detects 8 classes" in refusal(tmp_path, features="cached", vision={"detector": str(detector)})
    (data / "detections.json").write_text(json.dumps([{"image_id": "x", "bbox": [1, 1, 5, 5], "score": 1}]))
    assert "images that the dataset lacks: x" in refusal(
        tmp_path, matrix={"backbone": "motifs", "mode": "sgdet"}, **SEEING
    )
    cut_short(annotations(data))
    assert "cut short" in refusal(tmp_path)


def test_an_hdf5_file_cut_short(tmp_path, golden_data):
    folder = shutil.copytree(next(golden_data.rglob("*.h5")).parent, tmp_path / "vg", copy_function=shutil.copyfile)
    cut_short(next(folder.glob("*.h5")))
    assert "cut short" in refusal(tmp_path, datasets="vg150:vg")


def test_the_same_image_in_train_and_test(tmp_path, data):
    shutil.rmtree(data / "test")
    shutil.copytree(data / "train", data / "test")
    assert "Keep an image in one split" in refusal(tmp_path)
    edit_json(
        annotations(data, "test"), lambda file: [i.update(file_name="copy " + i["file_name"]) for i in file["images"]]
    )
    edit_json(
        annotations(data, "test"),
        lambda file: file.update(annotations=[a | {"bbox": [1, 2, 30, 40]} for a in file["annotations"]]),
    )
    for path in list(data.glob("test/*.png")):
        path.rename(path.with_name(f"copy {path.name}"))
    assert "are the same image" in refusal(tmp_path, **SEEING)


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("features: none\nfeatures: live", "line 2: the key 'features' is repeated"),
        (BOMB, "limit of 100,000 values"),
        ("a: " + "[" * 5000, "nested more than 30"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(400)), "nested more than 30"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
        (f"datasets: toy\nmatrix: {{backbone: [motifs, vctree], seed: {list(range(10_001))}}}", "limit is 20,000"),
    ],
    ids=["repeat", "aliases", "depth", "depth by aliases", "size", "trials"],
)
def test_experiment_files_past_a_limit(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    assert message in refusal(tmp_path, tmp_path / "a.yaml")


def glove_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for width in (50, 200):
            archive.writestr(
                f"glove.6B.{width}d.txt",
                "".join(
                    f"{word.split()[-1]} {'0.5 ' * width}\n"
                    for word in (Source.parse("toy:60").load().classes[1], "cat")
                ),
            )
    return path


def test_word_vectors_from_a_zip(tmp_path):
    path = glove_zip(tmp_path / "glove.6B.zip")
    assert [class_vectors(path, ["", "cat"], width).shape[1] for width in (None, 50)] == [200, 50]
    with pytest.raises(InputError, match=r"Set model\.embedding"):
        class_vectors(path, ["", "cat"], 100)
    cut_short(path)
    with pytest.raises(InputError, match="cut short"):
        class_vectors(path, ["", "cat"])
    (tmp_path / "short.txt").write_text("cat 1 2 3\ndog 1 2")
    with pytest.raises(InputError, match="cut short"):
        class_vectors(tmp_path / "short.txt", ["", "cat"])


def test_word_vectors_by_name_are_downloaded_once_and_unknown_names_are_listed(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *name: asked.append(name) or glove_zip(tmp_path / "g.zip")
    )
    path = write_experiment(tmp_path, word_vectors="glove.6B.50d")
    assert "download" in sgg("plan", path).stdout and not asked
    unknown = run_here(path, tmp_path / "out")["baseline", 0]["without_word_vector"]
    assert asked == [("stanfordnlp/glove", "glove.6B.zip")]
    assert 0 < len(unknown) < 15 and np.all(
        [name in sgg("plan", path, "--out", tmp_path / "new").stdout for name in unknown]
    )


def test_init_writes_experiments_that_fit_the_schema_and_replaces_none(tmp_path):
    assert sgg("init", tmp_path).exit_code == 0
    validator = jsonschema.Draft7Validator(json.loads((tmp_path / "experiments/experiment.schema.json").read_text()))
    validator.check_schema(validator.schema)
    written = list(tmp_path.glob("experiments/**/*.yaml"))
    assert len(written) == len(list(ROOT.glob("experiments/**/*.yaml")))
    for path in written:
        assert (path.parent / path.read_text().split("\n")[0].partition("$schema=")[2]).exists()
        validator.validate(yaml.safe_load(path.read_text()))
    usual = {"matrix": {"backbone": ["Motifs", "mine:Net"], "mode": "PredCls"}, "train.lr": 1, "search": None}
    validator.validate(usual | {"methods": {"a": {"objective": "m:C", "objective_options.x": 1, "resources.cpus": 2}}})
    for wrong in ({"train": {"rl": 1}}, {"features": "cashed"}, {"methods": {"a": {"eicr.lambda_max": 2}}}):
        assert not validator.is_valid(usual | wrong)
    written[0].write_text("mine")
    assert "stays as it is" in sgg("init", tmp_path).stdout and written[0].read_text() == "mine"
