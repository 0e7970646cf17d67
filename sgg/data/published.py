"""Recognising the field's three datasets, in any format. Their protocol has habits that suit no one else's data."""

from collections.abc import Sequence

import numpy as np

from sgg.io.files import digest

# Hashes of the sorted predicates of VG150, GQA200 and Open Images V6, and of the usual zero-shot list for VG150.
PREDICATES = ("546791e58aa25ee9", "0fd4e940ebbe63cc", "9ad06ccc6bdc3528")
ZERO_SHOT_LIST = "0a499a46d65b48c0"


def is_published(predicates: Sequence[str]) -> bool:
    """Whether these predicates, with background first, are those of a published dataset."""
    return digest(sorted(predicates[1:])) in PREDICATES


def is_usual_list(triplets: np.ndarray) -> bool:
    return digest(np.unique(triplets, axis=0).tolist()) == ZERO_SHOT_LIST
