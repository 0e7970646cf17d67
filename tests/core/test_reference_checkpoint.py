"""`sgg evaluate` on a whole checkpoint in the reference's layout, put together from the golden parts."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from sgg import InputError, Model
from sgg.data.scenes import Scene
from sgg.models.reference_checkpoint import PREFIX
from tests.commands import sgg, sgg_json
from tests.helpers import GOLDEN, draw_images, edit_json, scene, write_coco, write_gqa


def write_checkpoint(path, backbone, zipped=True, **extra):
    weights = {}
    for part in ("detector.weights", f"{backbone}-weights"):
        weights |= load_file(GOLDEN / "models" / f"{part}.safetensors")
    # The golden union extractor has 8 channels, and the detector 16.
    wider = {4: 8, 8: 16, 32: 64, 392: 784}
    for name, value in load_file(GOLDEN / "models" / "union.safetensors").items():
        if name.startswith(PREFIX):
            weights[name] = value.repeat([wider.get(side, side) // side for side in value.shape])
    saved = {"model": {f"module.{name}": value for name, value in (weights | extra).items()}, "iteration": 1}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """An image has 84 triplets, so in PredCls any model finds them all without the graph constraint."""
    root, boxes = tmp_path_factory.mktemp("data"), [[5, 5, 40, 40], [30, 10, 90, 50], [50, 40, 95, 75], [0, 45, 30, 79]]
    scenes = [Scene(f"{n}.png", (100, 80), boxes, (np.arange(4) + n + 1).tolist(), [[0, 1, n + 1]]) for n in range(7)]
    data = write_coco(root, {"test": scenes}, *(list(map(str, range(count))) for count in (12, 8)))
    draw_images(root / "test", scenes)
    return data


@pytest.mark.parametrize("mode", ["predcls", "sgcls", "sgdet"])
@pytest.mark.parametrize("backbone", ["motifs", "vctree", "transformer"])
def test_its_backbone_and_sizes_are_read_from_its_tensors(tmp_path, data, backbone, mode):
    command = (
        "evaluate",
        write_checkpoint(tmp_path / "model_final.pth", backbone, zipped=mode == "sgcls"),
        data,
        "--mode",
        mode,
    )
    options = "--set", "vision.image_size=64", "--set", "model.heads=4", "--set", "model.frequency_bias=trained"
    scores = sgg_json(*command, *options)
    assert (scores["ngR@100"] == 100, "object_accuracy" in scores) == (mode == "predcls", mode == "sgcls")
    assert f"{backbone}, {mode}; features: live" in sgg(*command, *options).stdout


@pytest.mark.parametrize("backbone", ["motifs", "vctree", "transformer"])
def test_a_checkpoint_that_knows_four_of_seven_answers_scores_that(tmp_path, data, backbone):
    bias = torch.zeros(12, 12, 8)
    for image in range(7):
        bias[image + 1, image + 2, image + 1 if image < 4 else 1] = 1e6  # far above any logit
    table = {f"{PREFIX}predictor.freq_bias.obj_baseline.weight": bias.flatten(0, 1)}
    options = "--set", "vision.image_size=64", "--set", "model.heads=4", "--set", "model.frequency_bias=trained"
    checkpoint = write_checkpoint(tmp_path / "model_final.pth", backbone, **table)
    scores = sgg_json("evaluate", checkpoint, data, "--mode", "predcls", *options)
    assert [scores["R@100"], scores["mR@100"]] == pytest.approx([400 / 7] * 2)


def test_what_cannot_be_scored_rightly_is_refused(tmp_path, data):
    causal = write_checkpoint(tmp_path / "causal.pth", "motifs", **{f"{PREFIX}predictor.spt_emb.0.bias": torch.ones(1)})
    plain = write_checkpoint(tmp_path / "plain.pth", "motifs")
    for arguments, message in [
        ([causal, data, "--mode", "predcls"], "standard Motifs, VCTree or Transformer"),
        ([GOLDEN / "models" / "detector.weights.safetensors", data, "--mode", "predcls"], "standard Motifs"),
        ([plain, data], "Give --mode"),
        ([plain, "toy:20", "--mode", "predcls"], "11 classes and 7 predicates"),
    ]:
        result = sgg("evaluate", *arguments)
        assert result.exit_code == 2, result.stderr
        assert message in result.stderr


HEAD = "MODEL:\n  RPN: {ANCHOR_SIZES: !!python/tuple [32, 64]}\n  ROI_RELATION_HEAD:\n    TRANSFORMER: {NUM_HEAD: 4}\n"
REFERENCE_CONFIG = f"{HEAD}    PREDICTOR: TransformerPredictor\n"
SHA_GCL_CONFIG = f"{REFERENCE_CONFIG}GLOBAL_SETTING: {{RELATION_PREDICTOR: TransLikePredictor}}\n"


def test_a_transformers_frequency_bias_is_used_only_if_its_code_base_did(tmp_path, data):
    table = f"{PREFIX}predictor.freq_bias.obj_baseline.weight"
    checkpoint = write_checkpoint(tmp_path / "model_final.pth", "transformer")
    (tmp_path / "plain").mkdir()
    zeroed = write_checkpoint(tmp_path / "plain" / "model.pth", "transformer", **{table: torch.zeros(144, 8)})

    def relations(path=checkpoint, **changes):
        given = {f"model.{key}": value for key, value in changes.items()}
        model = Model(path, {"mode": "predcls", "data": data, "vision.image_size": 64, **given})
        return model.predict(Image.new("RGB", (100, 80)), [[5, 5, 40, 40], [30, 10, 90, 50]], [1, 2])["relations"]

    with pytest.raises(InputError, match=r"config\.yml .* model\.frequency_bias=none"):
        relations()
    biased, unbiased = (relations(heads=4, frequency_bias=choice) for choice in ("trained", "none"))
    assert biased != unbiased == relations(zeroed, heads=4, frequency_bias="trained")
    for config, expected in [(REFERENCE_CONFIG, biased), (SHA_GCL_CONFIG, unbiased)]:
        (tmp_path / "config.yml").write_text(config)
        assert relations() == expected
    assert relations(frequency_bias="trained") == biased  # the user has the last word
    (tmp_path / "config.yml").write_text(f"{HEAD}    PREDICTOR: MotifPredictor\n")  # another training's
    with pytest.raises(InputError, match="holds a frequency bias"):
        relations()


def test_the_saved_config_gives_the_mode(tmp_path, data):
    checkpoint = write_checkpoint(tmp_path / "model_final.pth", "motifs")
    (tmp_path / "config.yml").write_text("MODEL: {ROI_RELATION_HEAD: {USE_GT_BOX: true, USE_GT_OBJECT_LABEL: true}}")
    assert Model(checkpoint, {"data": data}).config.mode == "predcls"
    with pytest.raises(InputError, match="was trained in predcls"):
        Model(checkpoint, {"data": data, "mode": "sgcls"})


def test_on_gqa200_a_reference_checkpoint_has_seen_our_validation_images(tmp_path):
    train = [scene(f"{n}.png", n, [(0, 1, 1 + n)]) for n in range(2)]
    test = scene("a.png", 9, [(0, 1, 1), (0, 1, 2)])
    data = write_gqa(tmp_path / "data", train, [test])
    names = {"ind_to_classes": list(map(str, range(12))), "ind_to_predicates": list(map(str, range(8)))}
    edit_json(tmp_path / "data" / "GQA_200_ID_Info.json", lambda vocabulary: vocabulary.update(names))
    draw_images(tmp_path / "data" / "images", [*train, test])
    model = Model(
        write_checkpoint(tmp_path / "m.pth", "motifs"), {"data": data, "mode": "predcls", "vision.image_size": 64}
    )
    assert model.evaluate().scores["zR@100"] is None
    with pytest.raises(InputError, match="trained on these validation images"):
        model.evaluate(split="val")
