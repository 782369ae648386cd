"""The scores that a forest gives each target, as core ops."""

import dataclasses
from typing import NamedTuple

import numpy as np

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.ir.ops.trees import CHILDREN, COMBINE, level_starts, tree_ensemble
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.trees.forest import Forest, levels, over_leaves
from sparsejit.converter.onnx.trees.splits import split_table

_NEUTRAL = {"sum": 0.0, "min": np.inf, "max": -np.inf}
_MOST_THRESHOLDS = 1 << 23  # twice as many ranks are exact in float32
_MOST_FEATURES_UNREAD = 64  # past this, and three in four, those that are read are picked out first


class Scores(NamedTuple):
    values: Value  # [rows, targets], with 0 for a target that got no vote
    voted: Value  # whether it got one. A constant of one row, if that is the same for every row


def scores_of(x: Value, forest: Forest, targets: int, aggregate: str = "sum") -> Scores:
    """Computed in the type of the weights."""
    _check(forest, targets)
    order = levels(forest.children, forest.name_of)
    x, forest = _as_float32(*_features_read(x, forest))
    voted_for, columns = np.unique(forest.vote_targets, return_inverse=True)
    groups = _groups(forest, order, columns, len(voted_for))
    columns *= len(groups) == 1
    leaves, votes = _leaves(forest, columns, aggregate)
    splits, roots = split_table(forest, order, np.hstack([leaves.view(np.uint8), votes]))
    roots = np.append(roots, np.uint32(len(splits) + forest.leaf_count))[groups]
    starts = level_starts(splits)
    trees = x, ir.constant(splits), ir.constant(roots)
    sizes = {"features": x.static_dim(1), "depth": len(starts) - 1}
    values = tree_ensemble(*trees, leaves, aggregate=aggregate, **sizes)

    runs = list(map(np.arange, starts, starts[1:]))
    surely, possibly = (
        over_leaves(combine, votes, splits[:, CHILDREN], runs)[roots].any(axis=1).reshape(1, -1)
        for combine in (np.logical_and, np.logical_or)
    )
    if np.array_equal(surely, possibly):
        voted = ir.constant(surely)
    else:
        voted = tree_ensemble(*trees, votes.astype(ir.FLOAT32), aggregate="max", **sizes) > 0
    if aggregate != "sum":
        values = ir.select(voted, values, 0)
    return Scores(_spread(values, voted_for, targets), _spread(voted, voted_for, targets))


def _check(forest: Forest, targets: int) -> None:
    if not forest.roots.size or not forest.vote_targets.size or targets < 1:
        raise ModelError("it needs a tree, a target, and a leaf with a weight")
    limits.check_allocation([targets], 8, ModelError)
    if (stray := (forest.vote_targets < 0) | (forest.vote_targets >= targets)).any():
        target = forest.vote_targets[stray][0]
        raise ModelError(f"a leaf has a weight for target {target}, but there are {targets}")
    if targets == 1 and np.bincount(forest.vote_leaves).max() > 1:
        raise Unsupported("a leaf with several weights for the only target")


def _features_read(x: Value, forest: Forest) -> tuple[Value, Forest]:
    """A matrix of known width."""
    x = x[None] if x.shape is not None and x.rank == 1 else ir.with_rank(x, 2)
    width, features = x.dim(1), forest.features
    if (stray := (features < 0) | (features >= (1 << 31 if width is None else width))).any():
        i, have = int(stray.argmax()), "" if width is None else f": the input has {width}"
        raise ModelError(f"{forest.name_of(i)} reads feature {features[i]}, out of range{have}")
    read, numbers = np.unique(features, return_inverse=True)
    if not read.size:
        return ir.zeros([ir.dim(x, 0), 1], x.dtype), forest
    if width is not None and width - len(read) <= max(_MOST_FEATURES_UNREAD, 3 * len(read)):
        return x, forest
    message = f"the trees read feature {read[-1]}, but the input has {{0}}"
    ir.check(ir.dim(x, 1) > int(read[-1]), ir.dim(x, 1), message=message)
    return ir.gather(x, read, axis=1), dataclasses.replace(forest, features=numbers)


def _as_float32(x: Value, forest: Forest) -> tuple[Value, Forest]:
    """Doubles become their ranks among the thresholds, which compare in just the same way."""
    given = [forest.thresholds, *forest.members.values()]
    if x.dtype == ir.FLOAT64 or any(array.dtype == ir.FLOAT64 for array in given):
        edges = np.unique(np.concatenate([*given, [0.0]]))
        edges = edges[~np.isnan(edges)]
        if len(edges) >= _MOST_THRESHOLDS:
            raise Unsupported(f"{_MOST_THRESHOLDS:,} or more distinct thresholds in float64")
        given = [np.where(np.isnan(t), np.nan, 2 * edges.searchsorted(t) + 1) for t in given]
        flat = ir.flatten(ir.cast(x, ir.FLOAT64))
        ranks = sum(ir.search_sorted(edges, flat, side=side) for side in ("left", "right"))
        ranks = ir.select(ir.is_nan(flat), np.nan, ir.cast(ranks, ir.FLOAT32))
        x = ir.reshape(ranks, [ir.dim(x, 0), x.static_dim(1)])
    thresholds, *sets = (array.astype(ir.FLOAT32) for array in given)
    members = dict(zip(forest.members, sets, strict=True))
    narrow = dataclasses.replace(forest, thresholds=thresholds, members=members)
    return ir.cast(x, ir.FLOAT32), narrow


def _groups(forest: Forest, order: list[Array], columns: Array, count: int) -> Array:
    """The trees' numbers: in one row, or in a row for each column if no tree votes for two.

    Short rows are filled with -1.
    """
    together = np.arange(len(forest.roots))[None]
    if count == 1:
        return together
    bounds = np.full((forest.leaf_count, 2), -count)
    np.maximum.at(bounds[:, 0], forest.vote_leaves, columns)
    np.maximum.at(bounds[:, 1], forest.vote_leaves, -columns)
    last, minus_first = over_leaves(np.maximum, bounds, forest.children, order)[forest.roots].T
    if (last > -minus_first).any():
        return together
    trees = np.flatnonzero(last >= 0)
    trees = trees[np.argsort(last[trees], kind="stable")]
    sizes = np.bincount(last[trees], minlength=count)
    limits.check_allocation((count, sizes.max()), 8, ModelError)
    groups = np.full((count, max(1, sizes.max())), -1)
    groups[np.arange(groups.shape[1]) < sizes[:, None]] = trees
    return groups


def _leaves(forest: Forest, columns: Array, aggregate: str) -> tuple[Array, Array]:
    """The weights of each leaf and of one more that has no vote, and which of them are votes."""
    shape, weights = (forest.leaf_count + 1, columns.max() + 1), forest.vote_weights
    limits.check_allocation(shape, weights.itemsize, ModelError)
    leaves, votes = np.full(shape, _NEUTRAL[aggregate], weights.dtype), np.zeros(shape, bool)
    with np.errstate(all="ignore"):
        COMBINE[aggregate].at(leaves, (forest.vote_leaves, columns), weights)
    votes[forest.vote_leaves, columns] = True
    return leaves, votes


def _spread(x: Value, columns: Array, width: int) -> Value:
    """The columns of `x` at these places, among zeros."""
    if len(columns) == width:
        return x
    padded = ir.pad_axis(x, 1, 0, 1, ir.zero(x.dtype))
    if width == len(columns) + 1 == columns[-1] + 2:
        return padded
    sources = np.full(width, len(columns))
    sources[columns] = np.arange(len(columns))
    spread: Value = ir.gather(padded, sources, axis=1)
    return spread
