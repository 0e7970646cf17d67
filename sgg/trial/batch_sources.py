"""Opening the views that a trial needs, and extracting any that are not in the cache yet."""

from dataclasses import replace
from pathlib import Path

import torch

from sgg.config.trial import TrialConfig
from sgg.data.image_index import survey
from sgg.io.files import cache_folder, is_writable
from sgg.runtime.memory import memory_for
from sgg.trial.cache_specs import probe_set, view_set
from sgg.vision.batch_source import Views
from sgg.vision.extract import extract, load_extractor
from sgg.vision.feature_cache import Shard, StoredViews, ViewSet
from sgg.vision.linear_probe import Probe
from sgg.vision.live_extractor import Sight


def open_views(
    config: TrialConfig, split: str, out: Path, device: torch.device, probe: Probe | None, *, training: bool = False
) -> Views:
    dataset, stored = config.source.load(), view_set(config, split, training=training)
    scenes = dataset.splits[split]
    if stored and not (stored.is_in(out) or is_writable(stored.folder(out))):
        out = cache_folder()  # as when scoring a model in someone else's output folder
    views = Views(
        scenes.usable(),
        config.mode,
        training,
        StoredViews(_extracted(stored, out, device), out) if stored else None,
        probe,
    )
    if config.features != "live":
        return views
    with memory_for("loading the frozen network", "the size of vision.backbone"):
        extractor = load_extractor(config.vision, len(dataset.classes)).to(device)
    return replace(views, sight=Sight(extractor, config.vision, scenes, survey(config.source, split).image))


def fitted_probe(config: TrialConfig, out: Path, device: torch.device) -> Probe | None:
    views = probe_set(config)
    return Probe.of(_extracted(views, out, device), out) if views else None


def fill_cache(shard: Shard, out: Path, device: torch.device) -> None:
    with memory_for("extracting features", "vision.image_size"):
        extract(shard, out, device)


def _extracted(views: ViewSet, out: Path, device: torch.device) -> ViewSet:
    for shard in views.shards:
        fill_cache(shard, out, device)
    return views
