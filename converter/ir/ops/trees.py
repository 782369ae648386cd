"""Ensembles of decision trees.

Every split is one kind of test: whether the `order_keys` of a feature lies in a range. That covers
each comparison and each way for a missing value to go, and no float is ever compared.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from sparsejit.converter import limits
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.types import FLOAT32, FLOAT64, Array, TensorType

Aggregate = Literal["sum", "min", "max"]

FEATURE, LOW, SPAN, CHILDREN = 0, 1, 2, slice(3, 5)  # the columns of `splits`
NAN_KEY, ZERO_KEY = 0, 1 << 31
DEEPEST = 10_000
COMBINE: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_CELLS_AT_ONCE = 1 << 20


def order_keys(x: Array) -> Array:
    """Each float32 as a uint32, in the same order. NaN comes first, and the zeros are one."""
    magnitude = x.view(np.uint32) & np.uint32(ZERO_KEY - 1)
    keys = np.where(np.signbit(x), ZERO_KEY - magnitude, ZERO_KEY + magnitude)
    return np.where(np.isnan(x), np.uint32(NAN_KEY), keys)


def level_starts(splits: Array) -> list[int]:
    """Cuts the splits into runs whose children all lie in later runs. The last is their count."""
    nearest = np.minimum.accumulate(np.minimum(*splits[::-1, CHILDREN].T))[::-1]
    starts = [0]
    while starts[-1] < len(splits):
        if len(starts) > DEEPEST:
            raise ModelError(f"a tree is over {DEEPEST:,} splits deep")
        starts.append(min(int(nearest[starts[-1]]), len(splits)))
    return starts


@core_op(copies_dims=True)
def tree_ensemble(
    x: Value,
    splits: Value,
    roots: Value,
    leaves: Value,
    *,
    features: int,
    depth: int,
    aggregate: Aggregate = "sum",
) -> TensorType:
    """For each row of `x[..., features]` and each group of trees, the leaves reached, combined.

    The other operands are constants. A place is a row of `splits`, or past those, of `leaves`.

    splits: uint32 [n, 5]. A feature; the lowest key of a range, and how many more it has; and the
        places, both later, to go to from inside the range and from outside it.
    roots: uint32 [groups, trees], places. A group's trees are combined in order.
    leaves: [m, width]. The result is [..., groups * width].
    depth: how many runs `level_starts` finds, so at least the length of any path.
    """
    misfit = x.shape == () or (isinstance(x.dim(-1), int) and x.dim(-1) != features)  # or a symbol
    if x.dtype != FLOAT32 or misfit or features < 1:
        raise ModelError(f"trees on {features} float32 features cannot take {x.type}")
    tables = [table.constant for table in (splits, roots, leaves)]
    if any(table is None or table.ndim != 2 for table in tables):
        raise ModelError("the tables of a tree ensemble must be constant matrices")
    _check_trees(splits.static(), roots.static(), leaves.static(), features, depth)
    width = roots.static_dim(0) * leaves.static_dim(1)
    return TensorType(leaves.dtype, x.shape and (*x.shape[:-1], width))


def _check_trees(splits: Array, roots: Array, leaves: Array, features: int, depth: int) -> None:
    def refuse(bad: Array, fault: Callable[[int], str]) -> None:
        if bad.any():
            raise ModelError(f"split {bad.argmax()} of the trees {fault(int(bad.argmax()))}")

    places = len(splits) + len(leaves)
    typed = splits.dtype == roots.dtype == np.uint32 and leaves.dtype in (FLOAT32, FLOAT64)
    if not typed or splits.shape[1] != 5 or not roots.size or not leaves.size or places >= 1 << 31:
        raise ModelError("the tables of a tree ensemble have the wrong types or shapes")
    if roots.max() >= places:
        raise ModelError(f"a tree has its root at node {roots.max()}, which does not exist")
    feature, low, span, inside, outside = splits.T
    refuse(feature >= features, lambda i: f"reads feature {feature[i]}, but there are {features}")
    refuse(np.maximum(inside, outside) >= places, lambda _: "has a child that does not exist")
    backwards = np.minimum(inside, outside) <= np.arange(len(splits))
    refuse(backwards, lambda _: "leads back to an earlier one, which may be a cycle")
    refuse(span > ~low, lambda _: "has a range that runs past the last key")
    if depth != (found := len(level_starts(splits)) - 1):
        raise ModelError(f"the trees are {found} splits deep, not {depth}")


@tree_ensemble.evaluator
def _(
    x: Array,
    splits: Array,
    roots: Array,
    leaves: Array,
    *,
    features: int,
    depth: int,
    aggregate: Aggregate,
) -> Array:
    if x.shape[-1:] != (features,):
        raise InputError(f"the trees take {features} features, not shape {list(x.shape)}")
    keys, width = order_keys(x).reshape(-1, features), len(roots) * leaves.shape[1]
    limits.check_allocation((len(keys), width), leaves.itemsize)
    limits.check_allocation((*roots.shape, leaves.shape[1]), leaves.itemsize)  # one row's leaves
    result = np.empty((len(keys), width), leaves.dtype)
    step = max(1, _CELLS_AT_ONCE // (roots.size * leaves.shape[1]))
    for start in range(0, len(keys), step):
        reached = leaves[_leaves_reached(keys[start : start + step], splits, roots)]
        running = COMBINE[aggregate].accumulate(reached, axis=2)  # `reduce` would add in pairs
        result[start : start + step] = running[:, :, -1].reshape(-1, width)
    return result.reshape(*x.shape[:-1], width)


def _leaves_reached(keys: Array, splits: Array, roots: Array) -> Array:
    places = np.tile(roots.ravel(), len(keys))
    walking = np.flatnonzero(places < len(splits))
    while walking.size:
        feature, low, span, inside, outside = splits.take(places[walking], axis=0).T
        places[walking] = np.where(
            keys[walking // roots.size, feature] - low <= span, inside, outside
        )
        walking = walking[places[walking] < len(splits)]
    return places.reshape(len(keys), *roots.shape) - len(splits)
