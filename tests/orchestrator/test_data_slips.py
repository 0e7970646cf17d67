"""Data that would give a wrong score without failing: each gives the right one, or is refused with its cause."""

import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw

import sgg as api
from sgg.data.scenes import BACKGROUND, Scene
from sgg.data.source import Source
from sgg.training.loop import Trainer
from tests.commands import run_here, sgg, sgg_json
from tests.helpers import GOLDEN, TINY, edit_json, scene, write_coco, write_experiment
from tests.orchestrator.test_input import SEEING, annotations, refusal

SGDET = {"matrix": {"backbone": "transformer", "mode": "sgdet"}, **SEEING}


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(Source.parse("toy:60").root, tmp_path / "data")


def planned(tmp_path, *options, **entries):
    path = write_experiment(tmp_path, **{"datasets": "coco:data", **entries})
    return sgg_json("plan", path, "--out", tmp_path / "out", *options)


def test_own_data_is_not_mirrored_unless_asked(tmp_path, data):
    keys = [
        run_here(write_experiment(tmp_path, datasets="coco:data", **SEEING), tmp_path / "out", *changes)["baseline", 0][
            "key"
        ]
        for changes in ([], ["vision.flip=false"], ["vision.flip=true"])
    ]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("name", ["vg150", "oiv6", "gqa200"])
def test_the_published_vocabularies_are_mirrored_in_any_format(tmp_path, golden_data, real_data, name):
    names = Source(name, str(real_data / "gqa200-mini" if name == "gqa200" else golden_data / name)).load().predicates
    splits = {
        split: [scene(f"{split}{n}.png", 9 * k + n) for n in range(3)] for k, split in enumerate(["train", "test"])
    }
    for folder, predicates, flip in [("same", names, True), ("extended", [*names, "left of"], False)]:
        data = write_coco(tmp_path / folder, splits, predicates=predicates)
        for split, scenes in splits.items():
            for each in scenes:
                Image.new("RGB", each.size).save(tmp_path / folder / split / each.name)
        assert planned(tmp_path, datasets=data, **SEEING)["trials"][0]["settings"]["vision.flip"] is flip


def with_bbox(change):
    return lambda found: [each | {"bbox": change(np.array(each["bbox"], float)).tolist()} for each in found]


def few_test_images(found):
    return [each for each in found if each["file_name"] < "toy-000048"]


def half_renamed(found):
    return [each | {"file_name": "x" * (n % 2) + each["file_name"]} for n, each in enumerate(found)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (few_test_images, "no detection for 12 of the 15 test images"),
        (half_renamed, "images that the dataset lacks"),
        (with_bbox(lambda box: box / ([192, 144] * 2)), "seem to be fractions"),
        (with_bbox(lambda box: np.append(box[:2], box[:2] + box[2:])), "seem to be x1, y1, x2, y2"),
        (with_bbox(lambda box: np.append(box[:2] + box[2:] / 2, box[2:])), "seem to be centre x"),
        (with_bbox(lambda box: box * 0.5), "on images that were"),
        (with_bbox(lambda box: box * 1.3), "on images that were"),
        (with_bbox(lambda box: box * 640 / ([192, 144] * 2)), "on images that were"),
    ],
)
def test_a_detections_file_with_gaps_or_in_another_form(tmp_path, data, spoil, message):
    (path := data / "detections.json").write_text(json.dumps(spoil(json.loads(path.read_text()))))
    assert message in refusal(tmp_path, **SGDET)


def test_gaps_that_are_meant_show_in_the_ceiling(tmp_path, data):
    path = write_experiment(tmp_path, datasets="coco:data", **SGDET)
    whole = run_here(path, tmp_path / "out")["baseline", 0]["test"]
    (file := data / "detections.json").write_text(json.dumps(few_test_images(json.loads(file.read_text()))))
    part = run_here(path, tmp_path / "out", "vision.detection_gaps=true")["baseline", 0]["test"]
    assert part["R@100"] <= part["detected_pairs"] <= 100 * 3 / 15 < whole["detected_pairs"]
    assert "detected_pairs" in sgg("report", tmp_path / "out").stdout
    assert "R's ceiling" in (tmp_path / "out/report/tiny/tables.md").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], "seem to be x1, y1, x2, y2"),
        (lambda *box: [2 * n for n in box], "larger copy"),
    ],
)
def test_annotated_boxes_in_another_form(tmp_path, data, change, message):
    edit_json(annotations(data), lambda file: [each.update(bbox=change(*each["bbox"])) for each in file["annotations"]])
    assert message in refusal(tmp_path)


def renamed_copy(data, source, target, save=shutil.copy):
    """A split's images under new names: in place of another split's, or added to its own."""
    file, own = (json.loads(annotations(data, split).read_text()) for split in (source, target))
    for image in file["images"]:
        old, image["file_name"] = image["file_name"], f"{target} copy of {image['file_name']}"
        save(data / source / old, data / target / image["file_name"])
    for key in ("images", "annotations", "rel_annotations") if source == target else ():
        shifted = [
            row | {k: row[k] + 10**6 for k in row.keys() & {"id", "image_id", "subject_id", "object_id"}}
            for row in file[key]
        ]
        file[key] = own[key] + shifted
    annotations(data, target).write_text(json.dumps(file))


def annotate_anew(data, split):
    edit_json(annotations(data, split), lambda file: [each.update(category_id=1) for each in file["annotations"]])


@pytest.mark.parametrize("features", [{}, SEEING], ids=["none", "cached"])
@pytest.mark.parametrize(("source", "target"), [("test", "val"), ("train", "test"), ("train", "val")])
def test_a_renamed_copy_is_found_by_its_pixels(tmp_path, data, source, target, features):
    renamed_copy(data, "train", "train")
    renamed_copy(data, source, target, lambda old, new: Image.open(old).save(new, compress_level=9))
    annotate_anew(data, target)
    assert "are the same image" in refusal(tmp_path, **features)
    assert "in two splits" in sgg("data", "check", f"coco:{data}").stdout


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda old, new: None, "same size, boxes, labels and relations"),
        (lambda old, new: Image.new("RGB", (192, 144)).save(new), "same size, boxes, labels and relations"),
        (lambda old, new: Image.open(old).save(new, "JPEG", quality=90), "saved again"),
    ],
    ids=["absent", "blank", "recoded"],
)
def test_a_renamed_copy_is_otherwise_found_by_its_annotations(tmp_path, data, save, message):
    renamed_copy(data, "test", "val", save)
    assert message in refusal(tmp_path)
    with pytest.raises(api.InputError, match=message):
        api.train(f"coco:{data}", tmp_path / "out")


def test_other_photographs_with_the_same_boxes_and_placeholders_are_no_copies(tmp_path, data):
    renamed_copy(data, "test", "val", lambda old, new: Image.open(old).rotate(180).save(new))
    assert planned(tmp_path)["trials"]
    shutil.rmtree(data / "val")
    for path in data.glob("*/*.png"):
        Image.linear_gradient("L").save(path)
    assert planned(tmp_path)["trials"]


def test_copies_within_training_are_held_out_together(tmp_path, data):
    shutil.rmtree(data / "val")
    renamed_copy(data, "train", "train")
    names = api.load_dataset(f"coco:{data}").val.names
    assert len(names) == 2 * len({name.removeprefix("train copy of ") for name in names})
    assert planned(tmp_path)["trials"]


def test_a_model_is_not_scored_on_copies_of_training_images(tmp_path, data):
    model = api.Model(api.train(f"coco:{data}", tmp_path / "out", settings=TINY).model)
    renamed_copy(data, "train", "test")
    with pytest.raises(api.InputError, match="are the same image"):
        model.evaluate()


def test_a_published_vocabulary_excuses_only_a_few_repeated_images(tmp_path, real_data):
    vocabulary = json.loads(next((real_data / "vg150-vocabulary").glob("*.json")).read_text())
    predicates = [BACKGROUND, *vocabulary["predicate_to_idx"]]

    def write(name, repeated):
        scenes = [scene(f"{n}.png", shift=n / 10) for n in range(300)]
        copies = [each._replace(name=f"copy of {each.name}") for each in scenes[:repeated]]
        write_coco(tmp_path / name, {"train": scenes[:100], "test": scenes[100:] + copies}, predicates=predicates)
        return f"coco:{name}"

    assert planned(tmp_path, datasets=write("few", 1))["trials"]
    assert "Keep an image in one split" in refusal(tmp_path, datasets=write("many", 20))


def frame(name, camera, predicate):
    """From a fixed camera, whose boxes never move."""
    boxes = [[100 + camera, 100, 400, 300], [500, 200, 530, 230]]
    return Scene(name, (640, 360), boxes, [1, 2], [[1, 0, predicate]])


@pytest.mark.parametrize(("cameras", "held_out"), [(20, 20), (4, 25), (1, 100)])
def test_frames_of_fixed_cameras_are_held_out_in_whole_groups_and_no_more(tmp_path, cameras, held_out):
    train = [frame(f"{n}.jpg", n % cameras, 1 + n // 100) for n in range(200)]
    dataset = api.load_dataset(write_coco(tmp_path, {"train": train, "test": [frame("t.jpg", 99, 1)]}))
    assert (len(dataset.train), len(dataset.val)) == (200 - held_out, held_out)


@pytest.mark.parametrize(("predicate", "lamp"), [(2, "red"), (1, "lime")], ids=["other relation", "other pixels"])
def test_frames_that_differ_in_a_detail_are_no_copies(tmp_path, predicate, lamp):
    splits = {"train": [frame("a.jpg", 0, 1)], "val": [frame("b.jpg", 9, 1)], "test": [frame("c.jpg", 0, predicate)]}
    write_coco(tmp_path / "data", splits)
    for number, ((split, [each]), colour) in enumerate(zip(splits.items(), ["red", "blue", lamp], strict=True)):
        image = Image.linear_gradient("L").resize(each.size).convert("RGB")
        ImageDraw.Draw(image).ellipse(each.boxes[1], fill=colour)
        image.save(tmp_path / "data" / split / each.name, quality=60 + 15 * number)
    assert planned(tmp_path)["trials"]


@pytest.mark.parametrize("features", ["cached", "live"])
@pytest.mark.parametrize("pattern", ["test/*.png", "test/*.json"])
def test_files_that_are_rewritten_during_a_run_and_put_back(tmp_path, data, monkeypatch, features, pattern):
    path = write_experiment(tmp_path, datasets="coco:data", **SEEING | {"features": features})
    originals, fit = {file: file.read_bytes() for file in data.glob(pattern)}, Trainer.fit

    def rewrite_and_fit(*arguments):
        for file, content in originals.items():
            Image.new("RGB", (192, 144)).save(file) if file.suffix == ".png" else file.write_bytes(content + b" ")
        fit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", rewrite_and_fit)
        with pytest.raises(api.InputError, match="data changed"):
            api.train(f"coco:{data}", tmp_path / "out", settings=TINY | SEEING | {"features": features})
    assert list(tmp_path.glob("out/trials/*/*/result.json")) == []
    for file, content in originals.items():
        file.write_bytes(content)
    resumed, calm = (run_here(path, tmp_path / name)["baseline", 0] for name in ("out", "calm"))
    assert (resumed["key"], resumed["test"]) == (calm["key"], calm["test"])


def test_one_more_class_gets_a_probe_of_its_own(tmp_path, data):
    path = write_experiment(
        tmp_path, datasets="coco:data", **SEEING, matrix={"backbone": "transformer", "mode": "sgcls"}
    )
    run_here(path, tmp_path / "out")
    edit_json(annotations(data), lambda file: file["categories"].append({"id": 16, "name": "unused"}))
    reused, fresh = (run_here(path, tmp_path / name)["baseline", 0] for name in ("out", "fresh"))
    assert reused["status"] == "done" and reused["test"] == fresh["test"]


@pytest.mark.parametrize("key", ["split_rel", "split"])
def test_an_hdf5_files_own_splits_and_names_hold(tmp_path, key):
    root = shutil.copytree(GOLDEN / "vg-split-rel", tmp_path / "vg")
    if key == "split":
        with h5py.File(root / "VG-SGG.h5", "r+") as file:
            file["split"][:] = file.pop("split_rel")[:]
    edit_json(
        root / "image_data.json", lambda images: images[0].update(image_id=1592) or images[3].update(file_name="d.png")
    )
    splits = api.load_dataset(f"vg150:{root}").splits
    assert {split: scenes.names.tolist() for split, scenes in splits.items()} == {
        "train": ["1592.jpg", "902.jpg"],
        "val": ["903.jpg"],
        "test": ["d.png"],
    }
    assert splits["test"].boxes[0].tolist() == [400, 320, 640, 512]
    with h5py.File(root / "VG-SGG.h5", "r+") as file:
        file[key][0] = 3
    with pytest.raises(api.InputError, match=f"{key} holds 3"):
        api.load_dataset(f"vg150:{root}")


def test_the_check_lists_every_bad_item(data):
    broken = sorted(data.glob("test/*.png"))
    for number, path in enumerate(broken):
        path.write_bytes(b"") if number % 2 else path.unlink()
    edit_json(
        annotations(data),
        lambda file: file.update(rel_annotations=[r for r in file["rel_annotations"] if r["image_id"] > 9]),
    )
    listed = json.dumps(sgg_json("data", "check", f"coco:{data}"))
    assert [
        name
        for name in (*(path.name for path in broken), *(f"toy-00000{n}.png" for n in range(9)))
        if name not in listed
    ] == []


def test_a_vocabulary_too_large_for_a_dense_table(tmp_path):
    splits = {split: [scene(f"{split}{n}", 9 * k + n) for n in range(4)] for k, split in enumerate(["train", "test"])}
    data = write_coco(tmp_path / "data", splits, *([BACKGROUND, *map(str, range(count))] for count in (1800, 1000)))
    matrix = {"backbone": "vctree", "method": ["camodule+eicr", "additive"]}
    path = write_experiment(tmp_path, datasets=data, matrix=matrix, camodule={"rules": False, "width": 8})
    for changes, cause in [([], "The frequency bias"), (["--set", "matrix.method=bayes"], "The bayes rule")]:
        for command in ("plan", "run"):
            refused = sgg(command, path, "--out", tmp_path / "out", *changes)
            assert refused.exit_code == 2
            assert cause in refused.stderr and "limit is 250,000,000" in refused.stderr
    rows = run_here(path, tmp_path / "out", "model.frequency_bias=none", "train.steps=2")
    assert {row["status"] for row in rows.values()} == {"done"}
