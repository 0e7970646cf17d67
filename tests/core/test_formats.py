"""VG150, Open Images, export, and COCO results files."""

import json
import shutil

import numpy as np
import pytest

from sgg.data.detections import read_detections, require_coverage
from sgg.data.source import Source
from sgg.data.statistics import TrainStatistics, overlapping
from sgg.errors import InputError
from tests.commands import sgg
from tests.core.test_data import TEST, TRAIN, content, load
from tests.helpers import edit_json, scene, write_coco, write_gqa


def golden(golden_data, name):
    expected = json.loads((golden_data / name / "expected.json").read_text())
    return Source(name, str(golden_data / name), expected.get("num_val_images")).load(), expected


@pytest.mark.parametrize(("name", "tolerance"), [("vg150", 1e-3), ("oiv6", 0)])
def test_splits_are_the_references(golden_data, name, tolerance):
    dataset, expected = golden(golden_data, name)
    assert (dataset.classes, dataset.predicates) == (expected["object_names"], expected["predicate_names"])
    for split, images in expected["splits"].items():
        assert dataset.splits[split].names.tolist() == [f"{image['image_id']}.jpg" for image in images]
        for number, image in enumerate(images):
            ours = dataset.splits[split].take(np.array([number]))
            assert ours.sizes.tolist() == [[image["width"], image["height"]]]
            np.testing.assert_allclose(ours.boxes, np.float32(image["boxes"]), rtol=0, atol=tolerance)
            assert (ours.labels.tolist(), ours.relations.tolist()) == (image["labels"], image["relations"])
            assert ours.usable().boxes.tolist() == ours.boxes[image["kept_boxes"]].tolist()
            assert np.unique(ours.usable().relations[:, :2], axis=0).tolist() == image["kept_pairs"]


def test_vgs_frequency_bias_is_the_references(golden_data):
    dataset, expected = golden(golden_data, "vg150")
    counted = overlapping(dataset.bias_scenes)
    assert counted.names.tolist() == [f"{image['image_id']}.jpg" for image in expected["train_overlap_only"]]
    assert counted.relations.tolist() == [row for image in expected["train_overlap_only"] for row in image["relations"]]
    bias, counts = TrainStatistics(dataset.train, 151, 51, counted).frequency_bias, np.zeros((151, 151, 51))
    for *place, count in expected["frequency"]["counts"]:
        counts[tuple(place)] = count
    counts[..., 0] += 1
    np.testing.assert_allclose(bias, np.log(counts / counts.sum(axis=2, keepdims=True) + 1e-3), rtol=0, atol=1e-5)
    for row in expected["frequency"]["log_rows"]:
        np.testing.assert_allclose(bias[row["subject"], row["object"]], row["values"], rtol=0, atol=1e-5)


@pytest.fixture
def vg(golden_data, tmp_path):
    (tmp_path / "vg").mkdir()
    for path in (golden_data / "vg150").iterdir():
        shutil.copyfile(path, tmp_path / "vg" / path.name.replace("-with-attri", ""))
    return tmp_path / "vg"


@pytest.mark.parametrize("folders", [["images"], ["VG_100K"], ["VG_100K", "VG_100K_2"], ["images/VG_100K_2", "images"]])
def test_vgs_images_may_be_in_one_folder_or_two(vg, folders):
    dataset = load(f"vg150:{vg}")
    assert (len(dataset.val), "Not the standard" in dataset.caveat) == (3, True)  # a tenth of a small copy
    assert not dataset.image_file("test", dataset.test.names[0]).exists()
    for number, name in enumerate(dataset.test.names):
        (vg / folders[number % len(folders)]).mkdir(parents=True, exist_ok=True)
        (vg / folders[number % len(folders)] / name).touch()
    assert all(dataset.image_file("test", name).exists() for name in dataset.test.names)


def test_vg_files_that_do_not_line_up_or_are_cut_short_are_refused(vg):
    edit_json(vg / "image_data.json", lambda images: images.pop(0))
    with pytest.raises(InputError, match=r"lists 59 images .* has 60"):
        load(f"vg150:{vg}")
    (vg / "VG-SGG.h5").write_bytes((vg / "VG-SGG.h5").read_bytes()[:20_000])
    with pytest.raises(InputError, match="cut short"):
        load(f"vg150:{vg}")


@pytest.mark.parametrize("name", ["vg150", "oiv6"])
def test_an_export_loads_as_the_same_data(golden_data, tmp_path, name):
    data = f"{name}:{golden_data / name}"
    assert sgg("data", "export", data, tmp_path).exit_code == 0
    assert content(load(f"coco:{tmp_path}")) == content(load(data))
    assert load(f"coco:{tmp_path}").caveat == load(data).caveat


def test_an_export_replaces_nothing(tmp_path):
    data = write_coco(tmp_path, {"train": TRAIN, "test": TEST})
    result = sgg("data", "export", data, tmp_path)
    assert result.exit_code == 2
    assert "would replace" in result.stderr
    assert not ((tmp_path / "val").exists())


def detections(folder, data, *entries, labelled=False, gaps=False):
    (folder / "found.json").write_text(json.dumps([{"bbox": [1, 2, 3, 4], "score": 0.5} | entry for entry in entries]))
    return read_detections(folder / "found.json", load(data), labelled=labelled, gaps=gaps)


def test_detections_find_their_images_by_id_or_by_name(tmp_path):
    data = write_gqa(tmp_path, [scene("007.jpg"), scene("8.jpg", 1)], [scene("cb88.jpg", 2)])
    entries = {"image_id": 7}, {"file_name": "8.jpg"}, {"image_id": "cb88"}, {"image_id": 999}
    found = detections(tmp_path, data, *(entry | {"category_id": 3} for entry in entries), labelled=True, gaps=True)
    assert {name: [each.tolist() for each in image] for name, image in found.items()} == {
        name: [[[1, 2, 4, 6]], [0.5], [3]] for name in ("007.jpg", "8.jpg", "cb88.jpg")
    }
    with pytest.raises(InputError, match="no detection for any test image"):
        require_coverage(detections(tmp_path, data, *entries[:2]), Source.parse(data).load(), "test", "", gaps=True)
    with pytest.raises(InputError, match="is no class here"):
        detections(tmp_path, data, {"image_id": 7, "category_id": 80}, labelled=True)


def test_an_id_that_two_splits_use_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match=r"could be t0\.jpg, a\.jpg"):
        detections(tmp_path, write_coco(tmp_path, {"train": TRAIN, "test": TEST}), {"image_id": 1})
