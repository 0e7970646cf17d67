"""The recall family, from the rank at which each ground-truth relation was hit."""

from collections.abc import Mapping

import numpy as np

from sgg.data.scenes import Scenes, triplet_codes
from sgg.metrics.names import KS, METRICS


class GroupRecall:
    """Recall within each image for each group of relations, averaged over the images that hold the group."""

    def __init__(self, images: np.ndarray, groups: np.ndarray, num_groups: int) -> None:
        cells, cell, sizes = np.unique(images * num_groups + groups, return_inverse=True, return_counts=True)
        holders = np.bincount(cells % num_groups, minlength=num_groups)
        self._cell, self._sizes, self._groups, self._holders = cell, sizes, cells % num_groups, holders.clip(1)

    def __call__(self, hit: np.ndarray) -> np.ndarray:
        """[groups] in percent; 0 for a group that no image holds."""
        within_images = np.bincount(self._cell, hit) / self._sizes
        return 100 * (np.bincount(self._groups, within_images, len(self._holders)) / self._holders)


def image_recall(images: np.ndarray) -> GroupRecall:
    """Plain recall: every relation is in one group."""
    return GroupRecall(images, np.zeros_like(images), 1)


def recalls(
    truth: Scenes, num_predicates: int, zero_shot: np.ndarray, ranks: dict[str, np.ndarray]
) -> tuple[dict[str, float | None], dict[str, list[float]]]:
    """The scores, and each predicate's part of mR and ngmR. Without a zero-shot relation, zR is None."""
    images, predicates = truth.relation_images, truth.relations[:, 2] - 1
    overall, unseen = image_recall(images), image_recall(images[zero_shot])
    by_predicate = GroupRecall(images, predicates, num_predicates)
    _, example, kind = np.unique(triplet_codes(truth.triplets), return_index=True, return_inverse=True)
    by_triplet = GroupRecall(images, kind, len(example))
    triplet_weights = 1 / (np.bincount(predicates[example])[predicates[example]] * num_predicates)

    scores: dict[str, float] = {}
    per_predicate = {}
    for k in KS:
        for prefix, ranking in (("", "constrained"), ("ng", "unconstrained")):
            hit = ranks[ranking] < k
            each = by_predicate(hit)
            per_predicate[f"{prefix}mR@{k}"] = each.tolist()
            scores[f"{prefix}R@{k}"] = overall(hit).item()
            scores[f"{prefix}mR@{k}"] = each.mean().item()
            if zero_shot.any():
                scores[f"{prefix}zR@{k}"] = unseen(hit[zero_shot]).item()
        recall, mean_recall = scores[f"R@{k}"], scores[f"mR@{k}"]
        scores[f"F@{k}"] = 2 * recall * mean_recall / (recall + mean_recall) if recall else 0.0
        scores[f"MR@{k}"] = (recall + mean_recall) / 2
        scores[f"mT@{k}"] = (by_triplet(ranks["constrained"] < k) * triplet_weights).sum().item()
    return {name: scores.get(name) for name in METRICS}, per_predicate


def over_present(scores: Mapping[str, float | None], share: float) -> dict[str, float | None]:
    """mR counts an absent predicate as 0. Given the `share` that is present: its ceiling, and their mean."""
    means: dict[str, float | None] = {f"mR_present@{k}": (scores[f"mR@{k}"] or 0) / float(share) for k in KS}
    return means | {"mR_ceiling": 100 * float(share)}
