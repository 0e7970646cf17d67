"""What a stored search says beyond its winner."""

from pathlib import Path
from typing import Any

from orchestrator.planning.config import Range
from orchestrator.report.results import TrialResult
from orchestrator.scheduling.search import distribution
from sgg.metrics.bootstrap import FAMILIES, cross_validated
from sgg.trial.outputs import TrialFiles

FEWEST_POINTS = 4


def scored(record: dict[str, Any]) -> list[dict[str, Any]]:
    return [point for point in record["points"] if point["score"] is not None]


def importance(record: dict[str, Any]) -> dict[str, float]:
    """Each setting's share in telling the better half of the points from the rest, by PED-ANOVA."""
    import optuna

    points = scored(record)
    if len(points) < FEWEST_POINTS or len({point["score"] for point in points}) < 2:
        return {}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {key: distribution(Range(**span), points[-1]["values"][key]) for key, span in record["space"].items()}
    study = optuna.create_study(direction="maximize")
    study.add_trials(optuna.create_trial(params=p["values"], distributions=space, value=p["score"]) for p in points)
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def cross_validated_score(record: dict[str, Any], out: Path) -> float | None:
    """The winner's score is the highest of many noisy ones. Cross-validating the choice takes most of that luck out."""
    family, _, k = record["metric"].partition("@")
    if family not in FAMILIES or not scored(record):
        return None
    ranks = [TrialResult(TrialFiles(out, point["run_key"], point["key"]), "val").ranks() for point in scored(record)]
    if any(len(each) != len(ranks[0][1]) for _, each in ranks):  # the size of the split was searched
        return None
    return cross_validated(ranks[0][0], [each < int(k) for _, each in ranks], family)
