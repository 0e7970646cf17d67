"""Each method's gain on the baseline of its recipe, with an interval."""

from typing import Any, NamedTuple

import numpy as np

from orchestrator.report.results import MethodResults, TrialResult, grouped
from sgg.methods.registry import BUILT_IN, SLOT_SETTINGS, SLOTS
from sgg.metrics.bootstrap import Gain, Weighted, gain

GAIN_KS = (50, 100)
OF_THE_METHOD = (*SLOT_SETTINGS, *BUILT_IN)


class Comparison(NamedTuple):
    entry: MethodResults
    base: MethodResults | None  # None: there is none on its recipe
    seeds: list[int]  # those that both have
    gains: dict[str, Gain]  # by metric


def comparisons(entries: list[MethodResults], against: str | None = None) -> list[Comparison]:
    """Each method paired with its baseline.

    With `against`, that method takes the baseline's place. It too has to be on the same recipe.
    """
    found, resampler = [], _Resampler()
    for peers in grouped([entry for entry in entries if entry.trials], "dataset", "backbone", "mode").values():
        bases = [each for each in peers if (each.method == against if against else _is_baseline(each.any_trial))]
        bases.sort(key=lambda each: each.method != "baseline")
        resampler.forget()
        for entry in peers:
            rivals = bases[: bases.index(entry)] if entry in bases else bases
            shared = {base: _shared_seeds(entry, base, same_nms=not against) for base in rivals}
            base = max(filter(shared.get, rivals), key=lambda base: len(shared[base]), default=None)
            if base is None and entry in bases:
                continue
            if base is None:
                found.append(Comparison(entry, None, [], {}))
                continue
            pairs = [(resampler.scores(entry.trials[s]), resampler.scores(base.trials[s])) for s in shared[base]]
            gains = {
                name: gain(np.stack([ours[name] - theirs[name] for ours, theirs in pairs])) for name in pairs[0][0]
            }
            found.append(Comparison(entry, base, shared[base], gains))
    return found


def _is_baseline(run: TrialResult) -> bool:
    used = run.record["used"] | {"decision": run.result["decision"]}
    return all(used.get(slot, default) == default for slot, default in SLOTS.items())  # 0.2.0 had fewer slots


def _shared_seeds(entry: MethodResults, base: MethodResults, same_nms: bool) -> list[int]:
    def recipe(run: TrialResult) -> Any:
        """All that is not the method: the data, the model, its frequency bias, training, and how it is scored."""
        used = {key: value for key, value in run.record["used"].items() if key.partition(".")[0] not in OF_THE_METHOD}
        protocol = run.truth_digest, same_nms and run.result["relation_nms"]
        identity = run.record["identity"] | {f"{slot}_files": None for slot in SLOTS} | {"teacher": None}
        if identity["core_version"] == 1:  # 0.2.0 gave each objective its own rule, which the table says
            del used["train.select_by"]
        return used, identity, protocol

    return [
        seed for seed, run in entry.trials.items() if seed in base.trials and recipe(run) == recipe(base.trials[seed])
    ]


class _Resampler:
    """Resamples a split once for all the runs that come in a row on it, and scores a run once."""

    def __init__(self) -> None:
        self._split: tuple[bytes, Weighted] | None = None
        self._scores: dict[Any, dict[str, np.ndarray]] = {}

    def forget(self) -> None:
        self._scores.clear()

    def scores(self, run: TrialResult) -> dict[str, np.ndarray]:
        if run.files.ranks not in self._scores:
            truth, ranks = run.ranks()
            if not self._split or self._split[0] != run.truth_digest:
                self._split = run.truth_digest, Weighted.resampled(truth)
            self._scores[run.files.ranks] = {
                f"{family}@{k}": scores for k in GAIN_KS for family, scores in self._split[1].scores(ranks < k).items()
            }
        return self._scores[run.files.ranks]
