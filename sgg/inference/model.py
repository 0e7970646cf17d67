"""A trained model, ready for a dataset or for one image. It needs nothing of the data that it was trained on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from pydantic import TypeAdapter

from sgg.config.trial import RULE_GROUPS, TrialConfig
from sgg.data.checks.leaks import require_distinct_splits
from sgg.data.image_index import forget_image_indexes, require_images
from sgg.data.image_io import File, as_rgb, fits, open_image
from sgg.data.scenes import MOST_BOXES, Scene, Scenes
from sgg.errors import InputError, writing_to
from sgg.inference.predict import predict
from sgg.inference.saved_model import SavedModel
from sgg.inference.scene_graph import SceneGraph, named
from sgg.io.typed_json import Box, checked
from sgg.methods.registry import BUILT_IN, SLOTS
from sgg.methods.rule import Rule
from sgg.metrics.evaluator import Summary
from sgg.metrics.ranking import TOP
from sgg.metrics.relation_nms import suppressed
from sgg.models.reference_config import BIAS_UNKNOWN, UNKNOWN
from sgg.models.relation_model import RelationModel
from sgg.ops.boxes import clip, has_area
from sgg.runtime.device import Hardware, cpu_threads
from sgg.runtime.gpus import has_gpu
from sgg.utils.dotted_keys import flatten, nest
from sgg.utils.settings import choose
from sgg.vision.batch_source import BatchSource
from sgg.vision.extract import BoxSource, hf_box_source, load_extractor, views_of
from sgg.vision.feature_cache import ViewKind
from sgg.vision.live_extractor import LiveExtractor

# Settings that weights leave open: where things are, where the boxes come from, and how to decide and score.
OVERRIDABLE = (
    *("mode", "data", "vision.detector", "vision.detections", "vision.detection_gaps", "vision.hf_detector"),
    *("vision.max_detections", "train.precision", "evaluation.open_images", "evaluation.zero_shot"),
    *("evaluation.batch_size", "evaluation.relation_nms", "decision"),
    *(f"{rule}.{name}" for rule in RULE_GROUPS for name in BUILT_IN[rule].model_fields),
)
# Only training uses these, so a model needs none of their code.
AFTER_TRAINING = {slot: SLOTS[slot] for slot in ("relabel", "sampler", "objective")} | {"teacher": None}
UNKNOWN_IN_REFERENCE = ("model.heads", "model.frequency_bias", "vision.image_size", "validation_images")


class Model:
    """A trial's `model` folder or a relation checkpoint of the reference, opened with some `settings` changed.

    Unless `trust_code` is set, a model is refused if its parts come from a module that this machine has never run, or
    read files that have changed since its training.
    """

    def __init__(self, path: Path | str, settings: Mapping[str, Any] | None = None, *, trust_code: bool = False):
        self.path, self._changes = Path(path).expanduser(), flatten(settings or {})
        self._trained = trained = SavedModel.open(self.path)
        stored = flatten({key: value for key, value in trained.settings.items() if key != "code"})
        own_mode, is_ours = stored.get("mode"), trained.vocabulary is not None
        allowed = OVERRIDABLE + (() if is_ours else UNKNOWN_IN_REFERENCE)
        allowed += ("vision.backbone",) if "backbone" in trained.identity else ()  # a folder, which may have moved
        for rule in set(RULE_GROUPS) - {stored.get("decision")}:  # 0.2.0 stored those of the run's first trial
            stored = {key: value for key, value in stored.items() if not key.startswith(f"{rule}.")}
        if fixed := [key for key in self._changes if key not in allowed]:
            raise InputError(f"{fixed[0]} does not apply to a trained model. These do: {', '.join(allowed[2:])}.")
        if not (own_mode or "mode" in self._changes):
            raise InputError(f"{path} does not say which mode it was trained in. Give --mode predcls, sgcls or sgdet.")
        if not (is_ours or "data" in self._changes):
            raise InputError(f"{path} holds no class names. Give --data, the dataset that it was trained on.")
        if self._changes.keys() & {"vision.detections", "vision.hf_detector"}:
            stored |= {
                "vision.detections": None,
                "vision.detection_gaps": False,
                "vision.hf_detector": None,
                "vision.box_labels": False,
            }
        settings = stored | self._changes | AFTER_TRAINING
        if settings["model.frequency_bias"] is UNKNOWN:
            raise InputError(f"{path} {BIAS_UNKNOWN}")
        self.config = TrialConfig.parse(nest(settings) | {"code": trained.code(settings, trust=trust_code)})
        if not trust_code:
            trained.require_own_files(self.config)
        if own_mode not in (None, self.config.mode):
            raise InputError(f"{path} was trained in {own_mode}, and cannot be scored in {self.config.mode}.")
        for key in self._changes:
            if key.partition(".")[0] in RULE_GROUPS and key not in self.config.decision_settings():
                raise InputError(f"{key} has no effect on this model. Also set decision={key.partition('.')[0]}.")
        self._hardware = Hardware.choose(has_gpu(), self.config.train.precision)

    @cached_property
    def vocabulary(self) -> tuple[Sequence[str], Sequence[str]]:
        """The names of its classes and of its predicates, each with background first."""
        return self._trained.vocabulary or self._trained.checked_names(self.config)

    def evaluate(self, data: str | None = None, split: str = "test", predictions: Path | str | None = None) -> Summary:
        """Score the model on a split of FORMAT:PATH, by default the data it was trained on.

        It can write `predictions`.
        """
        config = self.config_for(split).model_copy(update={"data": data or self.config.data})
        if split == "val" and self._trained.saw_validation(config):
            raise InputError(f"{self.path} was trained on these validation images too. Score it on the test split.")
        if not len(config.source.load().splits.get(split, ())):
            raise InputError(f"{config.data} has no {split} split.")
        self._trained.checked_names(config)
        if config.features != "none":
            forget_image_indexes()
            require_images(config.source, split)
        require_distinct_splits(config.source)
        written = {split: Path(predictions).expanduser()} if predictions else {}
        for file in written.values():
            with writing_to(file):  # now, and not after all the work
                file.parent.mkdir(parents=True, exist_ok=True)
                file.open("a").close()
        with cpu_threads(torch.get_num_threads()):  # for its treatment of tiny numbers, which a trial has too
            return self._trained.score(config, {split: self.zero_shot(split)}, self._hardware, written=written)[split]

    def config_for(self, split: str) -> TrialConfig:
        """A model that holds its training triplets needs no other split to be tested, whatever it held out."""
        alone = split == "test" and self._trained.counts
        return self.config.model_copy(update={"validation_images": None}) if alone else self.config

    def zero_shot(self, split: str) -> Path | None:
        """The list of zero-shot triplets for a split, if any. A trial's own is for the test split."""
        return self.config.evaluation.zero_shot if split == "test" or "evaluation.zero_shot" in self._changes else None

    def predict(
        self,
        image: File | Image.Image,
        boxes: ArrayLike | None = None,
        labels: Sequence[int | str] | None = None,
        *,
        size: Sequence[float] | None = None,
        top: int = 10,
    ) -> SceneGraph:
        """An image's `top` relations. `boxes` [n, 4] are x1, y1, x2, y2 in pixels, and `labels` their classes' names.

        With both it does PredCls, with boxes alone SGCls, and with neither SGDet. If the boxes were drawn on a resized
        copy, `size` is its width and height.
        """
        file = str(image) if isinstance(image, Path | str) else None
        if not 1 <= top <= TOP:
            raise InputError(f"top runs from 1 to {TOP}, not {top}.")
        mode = self._mode_for(boxes, labels)
        picture = as_rgb(image) if isinstance(image, Image.Image) else open_image(image)
        scene = self._scene(file or "the image", picture.size, boxes, labels, size)
        graph = SceneGraph(
            file=file,
            width=picture.width,
            height=picture.height,
            model=str(self.path),
            mode=mode,
            objects=[],
            relations=[],
        )
        if mode != "sgdet" and not len(scene.boxes):
            return graph
        (model, rule), nms = self._parts, self.config.evaluation.relation_nms
        with cpu_threads(torch.get_num_threads()):
            batches = list(predict(model, self._views(picture, scene, mode), self._hardware, every_pair=nms, rule=rule))
        for found in batches:  # none, if nothing was detected
            decided = suppressed(found) if nms else found
            graph["objects"], graph["relations"] = named(decided, *self.vocabulary, top, all_objects=mode != "sgdet")
        return graph

    @cached_property
    def _parts(self) -> tuple[RelationModel, Rule]:
        return self._trained.on_device(self.config, self._hardware.device)

    @cached_property
    def _box_source(self) -> BoxSource | None:
        vision = self.config.vision
        if vision.detector:
            return None
        if not vision.hf_detector:
            raise InputError(
                f"{self.path} took its boxes from a file, so it cannot find any in a new image. "
                "Give --boxes, or --set vision.hf_detector=facebook/detr-resnet-50."
            )
        return hf_box_source(vision, self.vocabulary[0], self._hardware.device)

    def _mode_for(self, boxes: object, labels: object) -> str:
        if boxes is None and labels is not None:
            raise InputError("Labels need their boxes.")
        mode, modes = (
            "sgdet" if boxes is None else "sgcls" if labels is None else "predcls",
            ["predcls", "sgcls", "sgdet"],
        )
        if modes.index(mode) > modes.index(self.config.mode):
            needs = "boxes and their labels" if self.config.mode == "predcls" else "boxes"
            raise InputError(f"{self.path} was trained in {self.config.mode}, so it needs {needs}. Give --boxes FILE.")
        return mode

    def _scene(
        self,
        name: str,
        size: tuple[int, int],
        boxes: Any,
        labels: Sequence[int | str] | None,
        stated: Sequence[float] | None,
    ) -> Scenes:
        rows = checked(TypeAdapter(list[Box]).validate_python, [] if boxes is None else boxes, f"The boxes of {name}")
        given = np.array(rows, np.float32).reshape(-1, 4)
        if stated is not None and not fits(size, stated):
            raise InputError(
                f"{name} is {size[0]} x {size[1]} pixels, and its boxes are for {stated[0]:g} x {stated[1]:g}."
            )
        if len(given) > MOST_BOXES:
            raise InputError(f"{name} has {len(given):,} boxes, and the limit is {MOST_BOXES:,}.")
        if given.size and given.max() <= 1 < min(size):
            raise InputError(f"{name}: the boxes look like fractions of the image. Give them in pixels.")
        clipped = clip(given * np.tile(np.divide(size, size if stated is None else stated), 2), np.array(size))
        for row in np.flatnonzero(~has_area(clipped))[:1]:
            raise InputError(
                f"{name}: box {row}, {given[row].tolist()}, has no area within its {size[0]} x {size[1]} pixels. "
                "A box is x1, y1, x2, y2."
            )
        if labels is not None and len(labels) != len(given):
            raise InputError(f"{name} has {len(given)} boxes but {len(labels)} labels.")
        ids = [0] * len(given) if labels is None else [self._label(each, name) for each in labels]
        return Scenes.of([Scene(name, size, clipped.tolist(), ids, [])])

    def _label(self, given: int | str, name: str) -> int:
        classes = list(self.vocabulary[0])
        if not isinstance(given, str) and 1 <= given < len(classes):
            return int(given)
        try:
            spelt = choose(given, classes[1:])
        except ValueError as error:
            raise InputError(f"{name}: among this model's classes, {error}") from None
        counts = self._trained.counts  # some tools export an unused placeholder under a real class's name
        namesakes = (label for label in range(1, len(classes)) if classes[label] == spelt)
        return max(namesakes, key=lambda label: counts.objects[label] if counts else 0)

    def _views(self, picture: Image.Image, scene: Scenes, mode: str) -> BatchSource:
        config, stored, live_extractor = self.config, None, None
        if config.features != "none":
            source = self._box_source if mode == "sgdet" else None
            extractor = load_extractor(config.vision, len(self.vocabulary[0])).to(self._hardware.device)
            if (config.features, mode) != ("live", "predcls"):
                [view] = views_of(
                    ViewKind(config.vision, False, mode == "sgdet", True), extractor, picture, scene, source
                )
                stored = _OneView({name: column.cpu().numpy() for name, column in view.items()})
            if config.features == "live":
                live_extractor = LiveExtractor(extractor, config.vision, scene, lambda name, size: picture)
        return BatchSource(scene, mode, False, stored, self._trained.probe, live_extractor)


class _OneView(NamedTuple):
    """One image's view, which stands in for the feature cache."""

    columns: dict[str, np.ndarray]

    @property
    def counts(self) -> np.ndarray:
        return np.array([[len(self.columns["boxes"])]])

    def read(self, images: np.ndarray, flipped: np.ndarray | bool = False) -> dict[str, np.ndarray]:
        return self.columns
