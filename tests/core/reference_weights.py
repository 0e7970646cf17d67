"""The reference's predictor weights, under our names."""

import re

import torch

PREFIX = "roi_heads.relation.predictor."
UNUSED_IN_PREDCLS = r"decoder_rnn|out_obj"

COMMON = {
    r"^context_layer\.": "backbone.",
    "obj_embed1": "object_embedding",
    "obj_embed2": "edge_embedding",
    "pos_embed|bbox_embed": "position",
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
    },
    "vctree": {
        "ctx_compress": "head.classify",
        "obj_ctx_rnn.multi_layer_lstm.0": "object_encoder",
        "edge_ctx_rnn.multi_layer_lstm.0": "edge_encoder",
        "treeLSTM_foreward.treeLSTM": "upward",
        "treeLSTM_backward.treeLSTM": "downward",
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


def load_reference_weights(model, backbone, stored):
    """Every weight of the model must be set, and every stored weight that PredCls uses must find its place."""
    ours = {name: value for name, value in model.state_dict().items() if name.endswith("num_batches_tracked")}
    for key, value in stored.items():
        if re.search(f"{UNUSED_IN_PREDCLS}|w_ks|w_vs", key):
            continue
        if "w_qs" in key:
            value = torch.cat([stored[key.replace("w_qs", part)] for part in ("w_qs", "w_ks", "w_vs")])
        name = key.removeprefix(PREFIX)
        for pattern, replacement in (COMMON | RENAMES[backbone]).items():
            name = re.sub(pattern, replacement, name)
        ours[name] = value.reshape(model.state_dict()[name].shape)
    model.load_state_dict(ours)
