"""Relation checkpoints of the reference code: their weights under our names, and the settings that they imply."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgg.errors import InputError
from sgg.io.reference_weights import renamed

PREFIX = "roi_heads.relation."
HEAD_WIDTH = 64  # a checkpoint does not show how many attention heads it has

COMMON = {
    r"^box_feature_extractor": "features.box_mlp",
    r"^union_feature_extractor\.feature_extractor\.pooler\.reduce_channel": "features.reduce_union",
    r"^union_feature_extractor\.feature_extractor": "features.union_mlp",
    r"^union_feature_extractor\.rect_conv": "features.masks",
    r"\.fc6": ".1",
    r"\.fc7": ".3",
    r"^predictor\.context_layer\.": "backbone.",
    r"^predictor\.": "",
    "obj_embed1": "object_embedding",
    "obj_embed2": "edge_embedding",
    "pos_embed|bbox_embed": "position",
    r"decoder_rnn\.obj_embed": "decoder.previous_label",
    r"decoder_rnn\.(out_obj|out)\.": "decoder.classify.",
    "post_emb": "head.roles",
    "post_cat": "head.gate",
    "rel_compress": "head.classify",
    r"freq_bias\.obj_baseline\.weight": "frequency_bias",
}
RENAMES = {
    "motifs": {
        "obj_ctx_rnn": "object_encoder.lstm",
        "lin_obj_h": "object_encoder.merge",
        "edge_ctx_rnn": "edge_encoder.lstm",
        "lin_edge_h": "edge_encoder.merge",
        r"decoder_rnn\.(input|state)_linearity": r"decoder.\1",
    },
    "vctree": {
        "ctx_compress": "head.classify",
        "obj_ctx_rnn.multi_layer_lstm.0": "object_encoder",
        "edge_ctx_rnn.multi_layer_lstm.0": "edge_encoder",
        "treeLSTM_foreward.treeLSTM": "upward",
        "treeLSTM_backward.treeLSTM": "downward",
        "decoder_rnn.decoderLSTM": "decoder.cell",
        "ioffux|iofux": "input",
        "ioffuh_": "",
        "iofuh": "parent",
        "px": "highway",
        "obj_reduce": "links.visual",
        "emb_reduce": "links.label",
        "box_embed": "links.box",
        "overlap_embed": "links.overlap",
        "score_pre": "links.node",
        "score_sub": "links.column",
        "score_obj": "links.row",
        "vision_prior": "links.gate",
        "bi_freq_prior.weight": "links.prior",
    },
    "transformer": {
        "ctx_compress": "head.direct",
        "out_obj": "classify",
        "lin_obj": "object_encoder.project",
        "lin_edge": "edge_encoder.project",
        "context_obj.layer_stack": "object_encoder.layers",
        "context_edge.layer_stack": "edge_encoder.layers",
        "slf_attn.w_qs": "query_key_value",
        "slf_attn.fc": "attention_out",
        "slf_attn.layer_norm": "attention_norm",
        "pos_ffn.w_1": "feed_forward.0",
        "pos_ffn.w_2": "feed_forward.2",
        "pos_ffn.layer_norm": "feed_forward_norm",
    },
}
SIGNS = {"motifs": "lin_obj_h", "vctree": "score_pre", "transformer": "lin_obj"}
HEAD_LAYERS = {"context_layer", "post_emb", "post_cat", "rel_compress", "ctx_compress", "freq_bias"}


def convert(checkpoint: dict[str, Tensor], path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The relation model's weights, and its `backbone` and `model` settings."""
    tensors = {name.removeprefix(PREFIX): value for name, value in checkpoint.items() if name.startswith(PREFIX)}
    backbone = next((name for name, sign in SIGNS.items() if f"predictor.context_layer.{sign}.weight" in tensors), None)
    layers = {name.split(".")[1] for name in tensors if name.startswith("predictor.")}
    # Other predictors share these context layers, and would load in part and score wrongly.
    if (
        backbone is None
        or not {"post_emb", "post_cat"} <= layers <= HEAD_LAYERS
        or any("_l1" in name for name in tensors)
    ):
        raise InputError(f"{path} does not hold the reference's standard Motifs, VCTree or Transformer predictor.")
    for name in [name for name in tensors if "w_qs" in name]:
        tensors[name] = torch.cat([tensors.pop(name.replace("w_qs", part)) for part in ("w_qs", "w_ks", "w_vs")])
    weights = renamed(tensors, COMMON | RENAMES[backbone])

    hidden = weights["head.roles.weight"].shape[1]
    model = {
        "hidden": hidden,
        "pair": len(weights["head.gate.weight"]),
        "embedding": weights["backbone.object_embedding.weight"].shape[1],
        "frequency_bias": "trained" if "frequency_bias" in weights else "none",
    }
    if backbone == "transformer":
        for kind in ("object", "edge"):
            pattern = rf"backbone\.{kind}_encoder\.layers\.\d+\.attention_out\.weight"
            model[f"{kind}_layers"] = sum(bool(re.fullmatch(pattern, name)) for name in weights)
        model["feed_forward"] = len(weights["backbone.edge_encoder.layers.0.feed_forward.0.weight"])
        model["heads"] = max(1, hidden // HEAD_WIDTH)
    return weights, {"backbone": backbone, "model": model}
