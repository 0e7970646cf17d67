"""Reading a plan's data once before anything starts, so that bad input is refused and does not fail trial by trial."""

from orchestrator.plan import Plan
from orchestrator.spec import OPTION_KEYS
from sgg.config import PLUGGABLE, TrialConfig
from sgg.training.inputs import Inputs
from sgg.trial import check_images, view_set


def preflight(plan: Plan) -> list[str]:
    """Refuse what would fail, and return notices about the data that do not stop the run."""
    notices = check_annotations(plan)
    readers = {(c.source, c.features == "none", c.evaluation.test): c for c in (draft.config for draft in plan.drafts)}
    notices += dict.fromkeys(notice for config in readers.values() for notice in check_images(config))
    _check_own_parts([draft.config for draft in plan.drafts if draft.config.code])
    _check_vision([draft.config for draft in plan.drafts if draft.config.features != "none"])
    return notices


def check_annotations(plan: Plan) -> list[str]:
    notices = []
    distinct = {}
    for draft in plan.drafts:
        config = draft.config
        rules = config.logit_module == "camodule" and config.camodule.rules
        reads = config.source, config.word_vectors, config.model.embedding, config.evaluation, config.select_by, rules
        distinct[reads] = draft
    for draft in sorted(distinct.values(), key=lambda draft: draft.config.data):
        inputs, name = Inputs.load(draft.config), draft.cell.dataset
        for search in plan.searches:
            if search.draft.cell.dataset == name:
                inputs.require(search.spec.metric, f"search.{search.name}.metric")
        if inputs.dataset.problems:
            notices.append(f"{name} has flaws that training survives: see 'sgg data check {draft.config.data}'.")
        notices += [f"{name}: {notice}" for notice in inputs.notices()]
    return list(dict.fromkeys(notices))


def _check_own_parts(configs: list[TrialConfig]) -> None:
    parts = {
        (config.source, *(str(getattr(config, key)) for key in ("mode", *PLUGGABLE, *OPTION_KEYS))): config
        for config in configs
    }
    for config in parts.values():
        from sgg.training.build import check_own_parts

        check_own_parts(config)


def _check_vision(configs: list[TrialConfig]) -> None:
    """Every frozen model loads. This is also when a named one is downloaded, once."""
    for config in {(c.source, c.vision, c.mode == "sgdet"): c for c in configs}.values():
        from sgg.features.extract import load_box_source, load_extractor

        load_extractor(config.vision, len(config.source.load().classes))
        if views := view_set(config, "val"):
            load_box_source(views)
