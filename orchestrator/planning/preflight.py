"""Reading a plan's data once before anything starts, so that bad input is refused and does not fail trial by trial."""

from pathlib import Path

from orchestrator.planning.plan import Plan, TrialTemplate
from orchestrator.planning.spec import OPTION_KEYS
from sgg.config.trial import PLUGGABLE, TrialConfig
from sgg.data.word_vectors import awaits_download
from sgg.io.files import disk_cached
from sgg.trial.cache_specs import cache_specs
from sgg.trial.data import TrialData, check_parts, zero_shot_masks
from sgg.trial.inputs import check_images, vision_of
from sgg.vision import feature_cache


def preflight(plan: Plan, *, download: bool = True) -> list[str]:
    """Refuse what would fail, and return notices about the data that do not stop the run.

    Without `download`, every file that is here is checked, and what a run would fetch is not.
    """
    configs = [template.config for template in plan.templates]
    ready = [template for template in plan.templates if download or not awaits_download(template.config.word_vectors)]
    for config in {(c.source, c.evaluation): c for c in configs}.values():
        zero_shot_masks(config)
    notices = _check_annotations(plan, ready)
    readers = {(c.source, c.features == "none", c.evaluation.test): c for c in configs}
    notices += dict.fromkeys(notice for config in readers.values() for notice in check_images(config))
    _check_own_parts([template.config for template in ready if template.config.code])
    for config in {
        (c.source, c.vision, c.mode == "sgdet", c.evaluation.test): c for c in configs if c.features != "none"
    }.values():
        (_load_frozen_models if download else _check_vision_files)(config)
    return notices


def _check_annotations(plan: Plan, templates: list[TrialTemplate]) -> list[str]:
    notices = []
    distinct = {}
    for template in templates:
        config = template.config
        check_parts(config)
        distinct[config.source, config.word_vectors, config.model.embedding, config.evaluation, config.select_by] = (
            template
        )
    for template in sorted(distinct.values(), key=lambda template: template.config.data):
        inputs, name = TrialData.load(template.config), template.cell.dataset
        for search in plan.searches:
            if search.template.cell.dataset == name:
                inputs.require(search.spec.metric, f"search.{search.name}.metric")
        if inputs.dataset.problems:
            notices.append(f"{name} has flaws that training survives: see 'sgg data check {template.config.data}'.")
        notices += [f"{name}: {notice}" for notice in inputs.notices()]
    return list(dict.fromkeys(notices))


def _check_own_parts(configs: list[TrialConfig]) -> None:
    parts = {
        (config.source, *(str(getattr(config, key)) for key in ("mode", *PLUGGABLE, *OPTION_KEYS))): config
        for config in configs
    }
    for config in parts.values():
        from sgg.training.model_checks import check_own_parts

        check_own_parts(config)


def _load_frozen_models(config: TrialConfig, *, download: bool = True) -> None:
    """This is also when a named one is downloaded, once."""
    from sgg.vision.extract import load_box_source, load_extractor

    vision = config.vision
    load_extractor(vision, len(config.source.load().classes), weights=download)
    if download or not vision.hf_detector or Path(vision.hf_detector).is_dir():
        for spec in cache_specs(config):
            load_box_source(spec)


def _check_vision_files(config: TrialConfig) -> None:
    """Open the frozen networks' files. That needs torch, so files that have passed are not opened again."""

    def check() -> str:
        _load_frozen_models(config, download=False)
        return "passed"

    vision, detected = vision_of(config), config.mode == "sgdet"
    disk_cached(
        "checks",
        [
            feature_cache.VERSION,
            config.source.fingerprint(),
            vision.model_dump(mode="json"),
            vision.fingerprints(detected),
            config.evaluation.test,
        ],
        check,
    )
