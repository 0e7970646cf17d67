"""From a trial's settings and its training data to a model and an objective."""

import numpy as np
import torch
from torch import Tensor, nn

from sgg.config.plugins import describe_error
from sgg.config.trial import TrialConfig
from sgg.data.statistics import Counts, TrainStatistics
from sgg.data.word_vectors import USUAL_WIDTH
from sgg.errors import InputError
from sgg.methods.bayes import Bayes
from sgg.methods.camodule import CAModule
from sgg.methods.distributions import Distributions
from sgg.methods.eicr import EICR
from sgg.methods.objective import CrossEntropy, Objective
from sgg.methods.rebalancing import Resampling, Reweighting
from sgg.methods.rules import Additive, Multiplicative, Plain, Rule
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
from sgg.trial.plugin_contracts import CheckedRule, own_part
from sgg.vision.extract import load_extractor
from sgg.vision.faster_rcnn import FasterRCNN

NORM_WINDOWS = 20
TIMM_LIVE_CHANNELS = 64


def build_model(
    config: TrialConfig, counts: TrainStatistics, vectors: np.ndarray | None, stored: Counts | None = None
) -> RelationModel:
    """The logit module is made last, so that with one seed every method starts from the same relation model.

    A model whose weights are about to be loaded needs only the sizes of `counts`, and its `stored` ones.
    """
    torch.default_generator.manual_seed(config.seed)
    sizes = config.model
    features = _features(config, counts.num_classes)
    backbone = build_backbone(config, counts, _label_embedding(config, counts, vectors), features.object_width)
    if config.head == "reference":
        head: Head = build_head(config, counts, features.pair_width)
    else:
        head = own_part(config, "head", Head, stored or counts.summary(vectors), sizes.hidden, features.pair_width)
    bias = None
    if sizes.frequency_bias != "none":
        bias = nn.Parameter(torch.tensor(counts.frequency_bias), requires_grad=sizes.frequency_bias == "trained")
    model = RelationModel(features, backbone, head, bias, _logit_module(config, stored or counts.summary(vectors)))
    for module in model.modules():
        # The reference's momentum needs some 20,000 steps to forget its starting statistics. Shorter runs get more.
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and module.momentum:
            module.momentum = min(1, max(module.momentum, NORM_WINDOWS / config.train.steps))
    return model


def build_backbone(config: TrialConfig, counts: TrainStatistics, embedding: Tensor, visual_width: int) -> Backbone:
    shared, classifies = (embedding, visual_width, config.model.hidden), config.mode != "predcls"
    match config.backbone:
        case "motifs":
            return Motifs(*shared, classifies=classifies)
        case "vctree":
            return VCTree(*shared, torch.from_numpy(counts.summed_frequency_bias), classifies=classifies)
        case "transformer":
            sizes = config.model.model_dump(include=set(config.model.TRANSFORMER_ONLY))
            return Transformer(*shared, classifies=classifies, **sizes)
    return own_part(config, "backbone", Backbone, *shared, classifies=classifies)


def build_head(config: TrialConfig, counts: TrainStatistics, pair_width: int) -> ReferenceHead:
    shape = config.model.hidden, pair_width, counts.num_predicates
    return ReferenceHead(*shape, rectified=config.backbone == "vctree", direct=config.backbone == "transformer")


def build_objective(config: TrialConfig, counts: Counts) -> Objective:
    match config.objective:
        case "cross_entropy":
            return CrossEntropy()
        case "eicr":
            given = config.eicr.model_dump(exclude={"T", "curriculum"})
            return EICR(counts, curriculum_steps=config.curriculum_steps, scheduled=config.eicr.scheduled, **given)
        case "reweighting":
            return Reweighting(counts, beta=config.reweighting.beta)
        case "resampling":
            return Resampling(counts, steps=config.train.steps)
    return own_part(config, "objective", Objective, counts)


def build_rule(config: TrialConfig, counts: Counts) -> Rule:
    match config.decision:
        case "plain":
            return Plain()
        case "additive":
            return Additive(counts, tau=config.additive.tau)
        case "multiplicative":
            return Multiplicative(counts)
        case "bayes":
            return Bayes(counts, **config.bayes.model_dump())
    return CheckedRule(own_part(config, "decision", Rule, counts), config.decision)


def check_own_parts(config: TrialConfig) -> None:
    """Make a user's parts once, and try their rule, which would otherwise fail only after all the training."""
    if not config.code:
        return
    data = TrialData.load(config)
    counts = data.statistics.summary(data.word_vectors)
    build_model(config, data.statistics, data.word_vectors)
    build_objective(config, counts)
    rule = build_rule(config, counts)
    try:
        rule(torch.linspace(-2, 2, len(counts.predicates)).repeat(3, 1), torch.ones(3, 2, dtype=torch.int64))
    except InputError:
        raise
    except Exception as error:  # it is the user's code, which can raise anything
        raise InputError(
            f"{config.decision} fails on sample logits. {describe_error(error, *config.code.values())}"
        ) from error


def build_distributions(config: TrialConfig, counts: Counts) -> Distributions:
    settings = config.camodule
    return Distributions.of(counts).with_rules(
        counts.word_vectors if settings.rules else None, settings.alpha, settings.beta
    )


def _features(config: TrialConfig, num_classes: int) -> Features:
    if config.features == "none":
        return GeometryFeatures(config.model.pair)
    extractor = load_extractor(config.vision, num_classes, weights=False)
    if config.features == "cached":
        return CachedFeatures(extractor.width, config.model.pair)
    if not isinstance(extractor, FasterRCNN):
        return LiveFeatures(extractor.channels, TIMM_LIVE_CHANNELS, config.model.pair, pyramid=False)
    features = LiveFeatures(extractor.channels, extractor.channels[0], extractor.width, pyramid=True)
    for mlp in (features.box_mlp, features.union_mlp):
        mlp.load_state_dict(extractor.mlp.state_dict())
    return features


def _label_embedding(config: TrialConfig, counts: TrainStatistics, vectors: np.ndarray | None) -> Tensor:
    """The word vectors, with N(0, 1) for the classes that have none."""
    if vectors is None:
        return torch.randn(counts.num_classes, config.model.embedding or USUAL_WIDTH)
    known = torch.from_numpy(vectors)
    return torch.where(known.any(dim=1, keepdim=True), known, torch.randn_like(known))


def _logit_module(config: TrialConfig, counts: Counts) -> nn.Module | None:
    if config.logit_module == "none":
        return None
    if config.logit_module != "camodule":
        return own_part(config, "logit_module", nn.Module, counts)
    sizes = config.camodule.model_dump(exclude={"rules", "alpha", "beta"})
    return CAModule(build_distributions(config, counts), **sizes)
