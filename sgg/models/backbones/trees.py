"""VCTree's trees: a maximum spanning tree for each image, made binary and laid out level by level."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg.ops import ragged


class BinaryTrees(NamedTuple):
    """One entry for each of a batch's N objects."""

    parent: np.ndarray  # a row of the batch, or -1 at a root
    is_right: np.ndarray
    depth: np.ndarray


def grow_trees(scores: np.ndarray, counts: np.ndarray) -> BinaryTrees:
    """Prim's algorithm on scores [B, L, L], for all images at once.

    The root has the highest mean score. A node's first child becomes its left child, and each later child the right
    child of the one before. Scores often tie exactly, since their sigmoids saturate. Then the lowest index is the root,
    the inside node that joined first wins, and it takes the lowest outside index.
    """
    size = scores.shape[1]
    present = np.arange(size) < counts[:, None]
    totals = np.where(present[:, None], scores, 0).sum(axis=2, dtype=np.float64)
    node = np.where(present, totals, -1).argmax(axis=1)

    outside = present.copy()
    best = np.full(present.shape, -1.0)  # each outside node's best score from the inside,
    offered = np.zeros(present.shape, np.int64)  # and the turn at which the node that offers it joined
    joined = np.zeros(present.shape, np.int64)  # the node of each turn
    parent, last_child = np.full(present.shape, -1), np.full(present.shape, -1)
    is_right, depth = np.zeros(present.shape, bool), np.zeros(present.shape, np.int64)
    images = np.arange(len(counts))
    for turn in range(1, size):
        outside[images, node] = False
        joined[images, turn - 1] = node
        going = counts[images] > turn
        images, node = images[going], node[going]
        better = scores[images, node] > best[images]
        offered[images] = np.where(better, turn - 1, offered[images])
        offers = best[images] = np.where(outside[images], np.maximum(scores[images, node], best[images]), -1)

        node = np.where(offers == offers.max(axis=1, keepdims=True), offered[images], size).argmin(axis=1)
        anchor = joined[images, offered[images, node]]
        sibling = last_child[images, anchor]
        above = parent[images, node] = np.where(sibling < 0, anchor, sibling)
        is_right[images, node] = sibling >= 0
        depth[images, node] = depth[images, above] + 1
        last_child[images, anchor] = node

    rows = np.where(parent < 0, -1, parent + ragged.offsets_of(counts)[:-1, None])
    return BinaryTrees(rows[present], is_right[present], depth[present])


@dataclass(frozen=True)
class Levels:
    """A batch's nodes by depth, so that a TreeLSTM takes one step for each level and not for each node."""

    order: Tensor  # [N] rows of the batch, roots first
    inverse: Tensor  # [N] the way back
    sizes: list[int]
    parents: tuple[Tensor, ...]  # for each level, its nodes' parents' positions in the level above; 0 for roots
    child_slots: tuple[Tensor, ...]  # the same, times 2, plus 1 for a right child

    @classmethod
    def of(cls, trees: BinaryTrees, device: torch.device) -> Levels:
        order, sizes = np.argsort(trees.depth, kind="stable"), np.bincount(trees.depth)
        inverse = np.argsort(order)
        parents = np.where(trees.parent < 0, 0, ragged.positions(sizes)[inverse[trees.parent]])[order]
        table = torch.from_numpy(np.stack([order, inverse, parents, 2 * parents + trees.is_right[order]])).to(device)
        return cls(table[0], table[1], sizes.tolist(), table[2].split(sizes.tolist()), table[3].split(sizes.tolist()))
