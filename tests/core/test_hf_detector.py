"""Hugging Face detectors, however they were saved."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from sgg.data.image_io import open_image
from sgg.ops.boxes import iou
from sgg.vision.hf_detector import HFDetector

CPU, DETR = torch.device("cpu"), "facebook/detr-resnet-50"
LETTERBOX = {"size": {"max_height": 320, "max_width": 320}, "do_pad": True, "pad_size": {"height": 320, "width": 320}}


def tiny_rt_detr(folder, dtype=torch.float32):
    """Whatever the image, its boxes are the upper left eighth of the input: half its width, a quarter of its height."""
    body = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    widths = dict.fromkeys(["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 16)
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "decoder_layers": 1, "num_queries": 4}
    config = transformers.RTDetrConfig(
        backbone_config=body, encoder_in_channels=[8] * 3, decoder_in_channels=[16] * 3, **widths, **heads
    )
    transformers.RTDetrForObjectDetection(config).to(dtype).save_pretrained(folder)
    transformers.RTDetrImageProcessor(**LETTERBOX).save_pretrained(folder)
    detector = HFDetector(str(folder), None, CPU)

    def fix_boxes(module, given, outputs):
        outputs.pred_boxes[:], outputs.logits[:] = torch.tensor([0.25, 0.125, 0.5, 0.25]), 1

    detector.model.register_forward_hook(fix_boxes)
    return detector


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_letterbox_is_taken_off_the_boxes(tmp_path, dtype):
    detector = tiny_rt_detr(tmp_path, dtype)
    for size in ((800, 400), (500, 800)):  # each fills a square of 800 in part
        found = detector(Image.new("RGB", size), np.float32(size), 600)
        assert found.boxes[0] == pytest.approx([0, 0, 400, 200], abs=1)


@pytest.mark.slow
def test_detr_finds_the_same_boxes_in_half_precision_and_with_padding(real_data, hub, tmp_path):
    image = open_image(min((real_data / "gqa200-pixels" / "images").iterdir()))

    def confident(name, lowest):
        found = HFDetector(str(name), None, CPU)(image, np.float32(image.size), 320)
        return found.boxes[found.scores > lowest]

    expected = confident(DETR, 0.95)
    assert len(expected)
    transformers.AutoModelForObjectDetection.from_pretrained(DETR).half().save_pretrained(tmp_path)
    # This resizes as the default does. One more row of pixels would move DETR's boxes.
    wide = {"size": {"max_height": 320, "max_width": 533}, "pad_size": {"height": 640, "width": 640}}
    for changes in ({}, {"pad_size": {"height": 200, "width": 200}}, LETTERBOX | wide):
        transformers.AutoImageProcessor.from_pretrained(DETR, **changes).save_pretrained(tmp_path)
        assert iou(expected[:, None], confident(tmp_path, 0.5)).max(axis=1).min() > 0.95, changes
