"""Opening the views that a trial needs, and extracting any that are not in the cache yet."""

from dataclasses import replace
from pathlib import Path

import torch

from sgg.config.trial import TrialConfig
from sgg.data.image_index import index_images
from sgg.io.files import cache_folder, is_writable
from sgg.runtime.memory import memory_for
from sgg.trial.cache_specs import cache_spec, probe_cache_spec
from sgg.vision.batch_source import BatchSource
from sgg.vision.extract import extract, load_extractor
from sgg.vision.feature_cache import CacheReader, CacheSpec, Shard
from sgg.vision.linear_probe import Probe
from sgg.vision.live_extractor import LiveExtractor


def open_batch_source(
    config: TrialConfig, split: str, out: Path, device: torch.device, probe: Probe | None, *, training: bool = False
) -> BatchSource:
    dataset, stored = config.source.load(), cache_spec(config, split, training=training)
    scenes = dataset.splits[split]
    if stored and not (stored.is_in(out) or is_writable(stored.folder(out))):
        out = cache_folder()  # as when scoring a model in someone else's output folder
    source = BatchSource(
        scenes.usable(),
        config.mode,
        training,
        CacheReader(_extracted(stored, out, device), out) if stored else None,
        probe,
    )
    if config.features != "live":
        return source
    with memory_for("loading the frozen network", "the size of vision.backbone"):
        extractor = load_extractor(config.vision, len(dataset.classes)).to(device)
    return replace(
        source, live_extractor=LiveExtractor(extractor, config.vision, scenes, index_images(config.source, split).image)
    )


def fitted_probe(config: TrialConfig, out: Path, device: torch.device) -> Probe | None:
    spec = probe_cache_spec(config)
    return Probe.of(_extracted(spec, out, device), out) if spec else None


def fill_cache(shard: Shard, out: Path, device: torch.device) -> None:
    with memory_for("extracting features", "vision.image_size"):
        extract(shard, out, device)


def _extracted(spec: CacheSpec, out: Path, device: torch.device) -> CacheSpec:
    for shard in spec.shards:
        fill_cache(shard, out, device)
    return spec
