import json

import numpy as np
import pytest
from PIL import Image, ImageColor

from sgg.data.formats import coco, toy
from sgg.data.scenes import Scene, Scenes
from sgg.data.source import Source
from sgg.data.statistics import TrainStatistics
from sgg.data.word_vectors import class_vectors, without_vector
from sgg.errors import InputError
from tests.commands import sgg, sgg_json
from tests.helpers import CLASSES, edit_json, scene, write_coco, write_gqa

TRAIN = [scene(f"t{n}.jpg", n) for n in range(30)]
TEST = [scene("a.jpg", 31), scene("b.jpg", 32)]


def load(data):
    return Source.parse(data).load()


def content(dataset):
    fields = ("names", "sizes", "boxes", "labels", "relations", "box_offsets", "relation_offsets")
    scenes = [[getattr(split, field).tolist() for field in fields] for split in dataset.splits.values()]
    return scenes, dataset.classes, dataset.predicates


def test_both_formats_load_into_the_same_form(tmp_path):
    from_gqa = load(write_gqa(tmp_path / "gqa", TRAIN, TEST))
    assert content(from_gqa) == content(load(write_coco(tmp_path / "coco", {"train": TRAIN, "test": TEST})))
    assert from_gqa.test.boxes[:3].tolist() == TEST[0].boxes
    assert from_gqa.test.triplets.tolist() == [[1, 2, 1], [3, 1, 1]] * 2


def test_a_tenth_is_held_out_whatever_the_order(tmp_path):
    first, second = load(write_gqa(tmp_path / "1", TRAIN, TEST)), load(write_gqa(tmp_path / "2", TRAIN[::-1], TEST))
    assert (len(first.train), len(first.val)) == (27, 3)
    assert set(first.val.names) == set(second.val.names)
    assert not set(first.val.names) & {*first.train.names, *first.test.names}


@pytest.mark.parametrize("folder", ["val", "valid"])
def test_a_validation_folder_is_used_as_it_is(tmp_path, folder):
    dataset = load(write_coco(tmp_path, {"train": TRAIN[1:], folder: TRAIN[:1], "test": TEST}))
    assert (len(dataset.train), dataset.val.names.tolist()) == (29, ["t0.jpg"])


def test_flaws_are_listed_and_ground_truth_stays_as_stored(tmp_path):
    boxes = [[5, 5, 5, 9], [10, 10, 150, 30], [1, 1, 9, 9]]
    dirty = Scene("dirty.jpg", (100, 80), boxes, [1, 2, 3], [[0, 1, 1], [2, 1, 1], [2, 1, 1], [2, 1, 2], [1, 1, 2]])
    blank = Scene("blank.jpg", (100, 80), [[200, 0, 300, 9]] * 2, [1, 2], [[0, 1, 1]])
    data = write_gqa(tmp_path, TRAIN, [scene("bare.jpg", 0, []), dirty, blank, *TEST])
    test, found = load(data).test, sgg_json("data", "check", data)
    assert found["splits"]["test"] == {"images": 3, "objects": 9, "relations": 9}
    assert [problem.split(": ", 1)[1] for problem in found["problems"] if problem.startswith("test file")] == [
        "images without relations, left out: 1",
        "images without a usable box, left out (blank.jpg): 1",
        "boxes past the image's edge, clipped: 3",
        "boxes without area, hidden from the model: 3",
        "relations of an object with itself, scored but not trained on: 1",
        "repeated relations, kept: 1",
        "further predicates on a labelled pair, kept: 1",
    ]
    assert any("image files absent" in problem for problem in found["problems"])
    assert (test.boxes[1].tolist(), test.relations[:5].tolist()) == ([10, 10, 99, 30], dirty.relations)
    usable = test.usable()
    assert usable.relations[:4].tolist() == [[1, 0, 1], [1, 0, 1], [1, 0, 2], [0, 0, 2]]
    assert usable.triplets.tolist() == test.triplets[1:].tolist()


def renumber(file, new_id):
    for vocabulary, rows, field in [
        ("categories", "annotations", "category_id"),
        ("rel_categories", "rel_annotations", "predicate_id"),
    ]:
        for entries, key in ((file[vocabulary], "id"), (file[rows], field)):
            for entry in entries:
                entry[key] = new_id(entry[key])


HARMLESS = {
    "ids from 0": lambda file: renumber(file, lambda id_: id_ - 1),
    "ids with gaps": lambda file: renumber(file, lambda id_: 10 * id_),
    "ids as text": lambda file: renumber(file, str),
    "background listed": lambda file: file["rel_categories"].append({"id": 0, "name": "__background__"}),
    "categories in any order": lambda file: file["categories"].reverse(),
    "image ids as text": lambda file: [image.update(id=str(image["id"])) for image in file["images"]],
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_other_ways_to_write_coco_give_the_same_data(tmp_path, change):
    data = write_coco(tmp_path, {"train": TRAIN, "test": TEST})
    clean = content(load(data))
    for path in coco.files(tmp_path).values():
        edit_json(path, change)
        path.write_text(path.read_text(), encoding="utf-8-sig")
    assert content(load(data)) == clean


def set_in(rows, **values):
    return lambda file: file[rows][1].update(values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(relations=file.pop("rel_annotations")), "rel_annotations is missing"),
        (lambda file: file["rel_annotations"].clear(), "no image with both a relation and a box"),
        (set_in("rel_annotations", subject_id=5), "rel_annotations[1].subject_id is 5, which is not among"),
        (set_in("rel_annotations", predicate_id=9), "rel_annotations[1].predicate_id is 9"),
        (set_in("annotations", image_id=77), "annotations[1].image_id is 77"),
        (set_in("annotations", id=1), "two annotations with id 1"),
        (set_in("annotations", bbox=[0, float("nan"), 5, 5]), "annotations[1].bbox[1]"),
        (set_in("images", id=1), "two images have id 1"),
        (set_in("images", width=0), "images[1].width"),
        (set_in("images", file_name="a.jpg"), "lists an image more than once: a.jpg"),
        (set_in("categories", name="rug"), "category id 2 is 'rug' here and 'mat' elsewhere"),
        (lambda file: [box.update(bbox=[0.1, 0.1, 0.5, 0.5]) for box in file["annotations"]], "Give them in pixels"),
    ],
)
def test_coco_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    data = write_coco(tmp_path, {"train": TRAIN, "test": TEST})
    edit_json(tmp_path / "test" / coco.FILE_NAME, change)
    result = sgg("data", "check", data)
    assert result.exit_code == 2
    assert message in result.stderr
    assert str(tmp_path / "test") in result.stderr


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (scene("x.jpg", 0, [(0, 3, 1)]), "image x.jpg has a relation on box 3, outside 0..2"),
        (scene("x.jpg", 0, [(-1, 0, 1)]), "a relation on box -1"),
        (scene("x.jpg", 0, [(0, 1, 0)]), "predicate 0, outside 1..2"),
        (scene("x.jpg")._replace(labels=[1, 2, 4]), "label 4, outside 1..3"),
        (scene("x.jpg")._replace(labels=[1, 2]), "3 boxes but 2 labels"),
        (scene("t3.jpg"), "both hold t3.jpg"),
    ],
)
def test_gqa_that_cannot_be_trusted_is_refused(tmp_path, image, message):
    with pytest.raises(InputError, match=message):
        load(write_gqa(tmp_path, TRAIN, [*TEST, image]))


def test_coco_splits_may_reuse_a_name_but_not_an_image(tmp_path):
    assert "t3.jpg" in load(write_coco(tmp_path / "1", {"train": TRAIN, "test": [scene("t3.jpg", 40)]})).problems[0]
    with pytest.raises(InputError, match="both hold t3"):
        load(write_coco(tmp_path / "2", {"train": TRAIN, "test": [TRAIN[3]]}))


def test_a_file_that_is_cut_short_or_absent_is_named(tmp_path):
    data = write_gqa(tmp_path, TRAIN, TEST)
    (tmp_path / "GQA_200_Test.json").write_text('{"filenames_all": ["a')
    with pytest.raises(InputError, match=r"GQA_200_Test\.json is not valid JSON, or was cut short"):
        load(data)
    (tmp_path / "GQA_200_Test.json").unlink()
    with pytest.raises(InputError, match=r"lacks .*GQA_200_Test\.json"):
        load(data)


def test_the_real_annotations(real_data):
    dataset = load(f"gqa200:{real_data / 'gqa200-mini'}")
    assert (len(dataset.classes), len(dataset.predicates)) == (201, 101)
    assert [len(split) for split in dataset.splits.values()] == [5195, 577, 2436]
    assert dataset.left_out == {"2315749.jpg"}
    assert "not comparable" in dataset.caveat
    vectors = class_vectors(real_data / "glove" / "glove.6B.50d.subset.txt", dataset.classes)
    assert (vectors.shape, without_vector(vectors, dataset.classes)) == ((201, 50), [])


def test_the_toy_data_is_seeded_long_tailed_drawn_and_labelled_synthetic(tmp_path):
    dataset = load("toy:200")
    toy.write(tmp_path, 200)
    assert Source.parse(f"coco:{tmp_path}").fingerprint() == Source.parse("toy:200").fingerprint()
    assert load(f"coco:{tmp_path}").synthetic
    assert "Synthetic" in sgg("data", "check", "toy:200").stdout
    counts = TrainStatistics(dataset.train, len(dataset.classes), len(dataset.predicates))
    assert counts.objects[1] > 10 * counts.objects[-1] > 0
    assert counts.predicates[1] > 10 * counts.predicates[1:].min() > 0

    subject, object_ = dataset.test.boxes[dataset.test.relation_boxes].transpose(1, 0, 2)
    left = dataset.test.relations[:, 2] == dataset.predicates.index("left of")
    assert (subject[left][:, ::2].sum(axis=1) < object_[left][:, ::2].sum(axis=1)).all()
    blending = dataset.train.triplets[dataset.train.relations[:, 2] == dataset.predicates.index("blending with")]
    assert {toy.KINDS[a - 1][0] == toy.KINDS[b - 1][0] for a, b, _ in blending} == {True}

    last = dataset.test.box_offsets[1] - 1  # drawn on top of the others
    centre = tuple(dataset.test.boxes[last].reshape(2, 2).mean(axis=0).astype(int))
    with Image.open(dataset.image_file("test", dataset.test.names[0])) as image:
        assert image.getpixel(centre) == ImageColor.getrgb(toy.COLOURS[toy.KINDS[dataset.test.labels[last] - 1][0]])


def test_the_frequency_bias_on_a_worked_example():
    # In the first image the cat touches the mat and the hat. In the second nothing touches, so every pair counts.
    apart = Scene("b", (100, 80), [[0, 0, 9, 9], [9, 0, 19, 9]], [2, 3], [[0, 1, 2]])
    counts = TrainStatistics(Scenes.of([scene("a", 0, [(0, 1, 1), (0, 1, 1), (0, 1, 2)]), apart]), 4, 3)
    shares = np.exp(counts.frequency_bias) - 1e-3
    assert shares[1, 2] == pytest.approx([2 / 5, 2 / 5, 1 / 5], abs=1e-6)
    assert shares[2, 3] == pytest.approx([2 / 3, 0, 1 / 3], abs=1e-6)
    assert shares[3, 3] == pytest.approx([1, 0, 0], abs=1e-6)
    assert counts.predicates.tolist() == [6 + 2 - 2, 2, 2]


def test_names_fall_back_on_lower_case_and_on_their_longest_word(tmp_path):
    (tmp_path / "v.txt").write_bytes(b"\xef\xbb\xbfcat 1 2\r\n\r\ntraffic 3 4\r\nlight 5 6\r\n")
    names = [CLASSES[0], "Cat", "traffic light", "yeti"]
    vectors = class_vectors(tmp_path / "v.txt", names)
    assert vectors.tolist() == [[0, 0], [1, 2], [3, 4], [0, 0]]
    assert without_vector(vectors, names) == ["yeti"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("cat 1 2\nmat 1", "line 2: expected 2"), ("cat 1,5 2", "line 1"), (json.dumps({"cat": [1]}), "none of the")],
)
def test_broken_word_vectors_are_refused(tmp_path, text, message):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        class_vectors(tmp_path / "v.txt", CLASSES)
