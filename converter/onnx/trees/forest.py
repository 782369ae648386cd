"""Trees as a file gives them, whichever op it uses, and the order of their splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.ops.trees import DEEPEST


class Mode(IntEnum):
    """Numbered as in TreeEnsemble."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Forest:
    """A place is the number of a split, or past those, of a leaf. Splits may share children."""

    roots: Array  # places
    # For each split:
    features: Array
    modes: Array
    thresholds: Array
    missing_is_true: Array
    children: Array  # [splits, 2]: the places for true and for false
    members: Mapping[int, Array]  # of those whose mode is MEMBER
    name_of: Callable[[int], str]
    # A vote gives one leaf a weight for one target:
    leaf_count: int
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array


def levels(children: Array, name_of: Callable[[int], str] = str) -> list[Array]:
    """The splits in lists, each of which has its parents in the lists before. Refuses a cycle."""
    count = len(children)
    parents_left = np.bincount(children[children < count], minlength=count)
    found: list[Array] = []
    level = np.flatnonzero(parents_left == 0)
    while level.size:
        if len(found) == DEEPEST:
            raise ModelError(f"a tree is over {DEEPEST:,} splits deep, at {name_of(level[0])}")
        found.append(level)
        below = children[level].ravel()
        below, times = np.unique(below[below < count], return_counts=True)
        parents_left[below] -= times
        level = below[parents_left[below] == 0]
    if parents_left.any():
        raise ModelError(f"a tree has a cycle through {name_of(_on_cycle(children, parents_left))}")
    return found


def _on_cycle(children: Array, parents_left: Array) -> int:
    """Each split that is left has a parent that is left, so going up must come round."""
    left = np.flatnonzero(parents_left)
    parent_of = dict(zip(children[left].ravel().tolist(), left.repeat(2).tolist(), strict=True))
    split, seen = int(left[0]), set()
    while split not in seen:
        seen.add(split)
        split = parent_of[split]
    return split


def over_leaves(combine: np.ufunc, values: Array, children: Array, order: list[Array]) -> Array:
    """For each place, the `values` of all the leaves below it, combined. `order` is `levels`."""
    found = np.concatenate([np.empty((len(children), *values.shape[1:]), values.dtype), values])
    for level in reversed(order):
        found[level] = combine(found[children[level, 0]], found[children[level, 1]])
    return found
