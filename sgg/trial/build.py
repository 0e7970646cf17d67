"""Building a relation model from its description."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from sgg.config.own_part import OwnPart
from sgg.config.trial import ModelConfig, TrialConfig
from sgg.data.statistics import Counts, TrainStatistics
from sgg.data.word_vectors import USUAL_WIDTH
from sgg.methods.part import Part
from sgg.models.backbones.base import Backbone
from sgg.models.backbones.motifs import Motifs
from sgg.models.backbones.transformer import Transformer
from sgg.models.backbones.vctree import VCTree
from sgg.models.features.base import Features
from sgg.models.features.cached import CachedFeatures
from sgg.models.features.geometry import GeometryFeatures
from sgg.models.features.live import LiveFeatures
from sgg.models.head import Head
from sgg.models.pair_head import ReferenceHead
from sgg.models.relation_model import RelationModel
from sgg.trial.data import TrialData
from sgg.vision.config import VisionConfig
from sgg.vision.extract import load_extractor
from sgg.vision.faster_rcnn import FasterRCNN

NORM_WINDOWS = 20
TIMM_LIVE_CHANNELS = 64


@dataclass(frozen=True)
class ModelSpec:
    """All that decides a model's layers and their sizes."""

    backbone: str | OwnPart
    head: Part | None  # None: the reference's
    logit_module: Part | None
    sizes: ModelConfig
    features: str
    vision: VisionConfig
    classifies: bool  # whether it labels objects itself
    steps: int  # of its training
    num_labels: int  # C + 1
    num_logits: int  # P + 1
    embedding_width: int

    @classmethod
    def of(cls, config: TrialConfig, num_labels: int, num_logits: int, embedding_width: int) -> Self:
        return cls(
            config.own_part("backbone") or config.backbone,
            config.part("head"),
            config.part("logit_module"),
            config.model,
            config.features,
            config.vision,
            config.mode != "predcls",
            config.train.steps,
            num_labels,
            num_logits,
            embedding_width,
        )


def initial_model(config: TrialConfig, data: TrialData) -> RelationModel:
    """A trial's model before its first step, which depends on the seed alone."""
    torch.default_generator.manual_seed(config.seed)
    width = (config.model.embedding or USUAL_WIDTH) if data.word_vectors is None else data.word_vectors.shape[1]
    spec = ModelSpec.of(config, len(data.dataset.classes), len(data.dataset.predicates), width)
    return build_model(spec, data.counts, data.statistics)


def build_model(spec: ModelSpec, counts: Counts | None, statistics: TrainStatistics | None = None) -> RelationModel:
    """Without `statistics` its frequency tables start at 0, as suits a model whose weights are about to be loaded.

    The logit module is made last, so that with one seed every method starts from the same relation model.
    """
    features = _features(spec)
    backbone = build_backbone(spec, _label_embedding(spec, counts), features.object_width, statistics)
    head, bias = build_head(spec, counts, features.pair_width), None
    if spec.sizes.frequency_bias != "none":
        shape = spec.num_labels, spec.num_labels, spec.num_logits
        table = torch.tensor(statistics.frequency_bias) if statistics else torch.zeros(shape)
        bias = nn.Parameter(table, requires_grad=spec.sizes.frequency_bias == "trained")
    logit_module = spec.logit_module.build(counts, spec.steps) if spec.logit_module and counts else None
    model = RelationModel(features, backbone, head, bias, logit_module)
    for module in model.modules():
        # The reference's momentum needs some 20,000 steps to forget its starting statistics. Shorter runs get more.
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and module.momentum:
            module.momentum = min(1, max(module.momentum, NORM_WINDOWS / spec.steps))
    return model


def build_backbone(
    spec: ModelSpec, embedding: Tensor, visual_width: int, statistics: TrainStatistics | None = None
) -> Backbone:
    shared = embedding, visual_width, spec.sizes.hidden
    if isinstance(spec.backbone, OwnPart):
        return spec.backbone.make(*shared, classifies=spec.classifies)
    if spec.backbone == "motifs":
        return Motifs(*shared, classifies=spec.classifies)
    if spec.backbone == "vctree":
        blank = torch.zeros(spec.num_labels, spec.num_labels)
        prior = torch.from_numpy(statistics.summed_frequency_bias) if statistics else blank
        return VCTree(*shared, prior, classifies=spec.classifies)
    sizes = spec.sizes.model_dump(include=set(spec.sizes.TRANSFORMER_ONLY))
    return Transformer(*shared, classifies=spec.classifies, **sizes)


def build_head(spec: ModelSpec, counts: Counts | None, pair_width: int) -> Head:
    if spec.head and counts:
        return spec.head.build_head(counts, spec.sizes.hidden, pair_width)
    shape = spec.sizes.hidden, pair_width, spec.num_logits
    return ReferenceHead(*shape, rectified=spec.backbone == "vctree", direct=spec.backbone == "transformer")


def _features(spec: ModelSpec) -> Features:
    if spec.features == "none":
        return GeometryFeatures(spec.sizes.pair)
    extractor = load_extractor(spec.vision, spec.num_labels, weights=False)
    if spec.features == "cached":
        return CachedFeatures(extractor.width, spec.sizes.pair)
    if not isinstance(extractor, FasterRCNN):
        return LiveFeatures(extractor.channels, TIMM_LIVE_CHANNELS, spec.sizes.pair, pyramid=False)
    features = LiveFeatures(extractor.channels, extractor.channels[0], extractor.width, pyramid=True)
    for mlp in (features.box_mlp, features.union_mlp):
        mlp.load_state_dict(extractor.mlp.state_dict())
    return features


def _label_embedding(spec: ModelSpec, counts: Counts | None) -> Tensor:
    """The word vectors, with N(0, 1) for the classes that have none."""
    random = torch.randn(spec.num_labels, spec.embedding_width)
    if counts is None or counts.word_vectors is None:
        return random
    known = torch.from_numpy(counts.word_vectors)
    return torch.where(known.any(dim=1, keepdim=True), known, random)
