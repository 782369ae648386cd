"""The two ways in which the attributes of a node spell a forest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.trees.forest import Forest, Mode

Attrs = Mapping[str, Any]

_LEAF = -1
_MODES = {b"LEAF": _LEAF} | {f"BRANCH_{m.name}".encode(): m for m in Mode if m != Mode.MEMBER}
_MISSING = "nodes_missing_value_tracks_true"
_IN_BOTH = ("nodes_featureids", "nodes_modes", "nodes_truenodeids", "nodes_falsenodeids", _MISSING)
BY_POSITION = (
    *_IN_BOTH,
    *("nodes_splits", "nodes_trueleafs", "nodes_falseleafs", "membership_values", "tree_roots"),
    *("leaf_targetids", "leaf_weights", "nodes_hitrates"),  # hit rates are a hint for speed
)


def names_by_id(votes: str) -> list[str]:
    """The attributes of the older ops. `votes` is "class" or "target"."""
    floats = ["nodes_values", "nodes_hitrates", "base_values", f"{votes}_weights"]
    ids = ["nodes_treeids", "nodes_nodeids", f"{votes}_treeids", f"{votes}_nodeids", f"{votes}_ids"]
    return [*_IN_BOTH, *ids, *floats, *(f"{name}_as_tensor" for name in floats)]


def _listed(attrs: Attrs, name: str, dtype: np.dtype, count: int | None) -> Array:
    given = attrs.get(name, ())
    if isinstance(given, np.ndarray):
        if given.dtype == ir.STRING or ir.is_float(given.dtype) != ir.is_float(dtype):
            raise ModelError(f"{name} cannot be of type {ir.dtype_name(given.dtype)}")
        dtype = ir.FLOAT64 if given.dtype == ir.FLOAT64 else dtype
    elif not isinstance(given, tuple):
        raise ModelError(f"{name} must be a list")
    listed = np.array(given, dtype).ravel()
    if count is not None and len(listed) != count:
        raise ModelError(f"{name} has {len(listed)} elements, where {count} are needed")
    return listed


def _integers(attrs: Attrs, name: str, count: int | None = None) -> Array:
    return _listed(attrs, name, ir.INT64, count)


def floats(attrs: Attrs, name: str, count: int | None = None) -> Array:
    """A list, or the tensor in its place, as float32 or float64."""
    tensor = f"{name}_as_tensor"
    if tensor in attrs and attrs.get(name):
        raise ModelError(f"it has both {name} and {tensor}")
    return _listed(attrs, tensor if tensor in attrs else name, ir.FLOAT32, count)


def _missing_is_true(attrs: Attrs, count: int) -> Array:
    given = _integers(attrs, _MISSING, count) if attrs.get(_MISSING) else np.zeros(count)
    return np.asarray(given == 1)


class _Nodes:
    """Finds nodes by the ids of their trees and their own."""

    def __init__(self, trees: Array, ids: Array) -> None:
        self.trees, self.ids = trees, ids
        self._distinct = np.unique(trees), np.unique(ids)
        codes = self._codes(trees, ids)
        self._order = np.argsort(codes, kind="stable")
        self._sorted = codes[self._order]
        if (twice := self._sorted[1:] == self._sorted[:-1]).any():
            raise ModelError(f"{self.name(self._order[twice.argmax()])} is defined twice")

    def _codes(self, trees: Array, ids: Array) -> Array:
        all_trees, all_ids = self._distinct
        return np.asarray(all_trees.searchsorted(trees) * len(all_ids) + all_ids.searchsorted(ids))

    def name(self, node: int) -> str:
        return f"node {self.ids[node]} of tree {self.trees[node]}"

    def find(self, trees: Array, ids: Array, role: str) -> Array:
        found = self._order.take(self._sorted.searchsorted(self._codes(trees, ids)), mode="clip")
        if (absent := (self.trees[found] != trees) | (self.ids[found] != ids)).any():
            i = absent.argmax()
            raise ModelError(f"tree {trees[i]} has no node {ids[i]}, which is named as {role}")
        return found

    def roots(self) -> Array:
        """A tree's first node is its root."""
        first = np.flatnonzero(np.r_[True, self.trees[1:] != self.trees[:-1]])
        if len(first) > len(self._distinct[0]):
            raise Unsupported("a tree whose nodes are not listed together")
        return first


def forest_by_id(attrs: Attrs, votes: str) -> Forest:
    """Of TreeEnsembleClassifier or TreeEnsembleRegressor."""
    spelled = attrs.get("nodes_modes", ())
    for unknown in sorted(set(spelled) - _MODES.keys()):
        raise Unsupported(f"the node mode {unknown!r}")
    modes, count = np.array([_MODES[mode] for mode in spelled], int), len(spelled)
    if not count:
        raise ModelError("it has no nodes")
    nodes = _Nodes(*(_integers(attrs, f"nodes_{kind}ids", count) for kind in ("tree", "node")))
    splits = np.flatnonzero(modes != _LEAF)
    places = np.argsort(np.argsort(modes == _LEAF, kind="stable"))
    children = [
        nodes.find(nodes.trees[splits], _integers(attrs, name, count)[splits], "a child")
        for name in ("nodes_truenodeids", "nodes_falsenodeids")
    ]
    targets = _integers(attrs, f"{votes}_ids")
    owners = (_integers(attrs, f"{votes}_{kind}ids", len(targets)) for kind in ("tree", "node"))
    leaves = places[nodes.find(next(owners), next(owners), "a leaf")] - len(splits)
    counted = leaves >= 0  # old converters gave weights to splits too, which onnxruntime skips
    return Forest(
        roots=places[nodes.roots()],
        features=_integers(attrs, "nodes_featureids", count)[splits],
        modes=modes[splits],
        thresholds=floats(attrs, "nodes_values", count)[splits],
        missing_is_true=_missing_is_true(attrs, count)[splits],
        children=places[np.column_stack(children)],
        members={},
        name_of=lambda split: nodes.name(splits[split]),
        leaf_count=count - len(splits),
        vote_leaves=leaves[counted],
        vote_targets=targets[counted],
        vote_weights=floats(attrs, f"{votes}_weights", len(targets))[counted],
    )


def forest_by_position(attrs: Attrs) -> Forest:
    """Of TreeEnsemble."""
    modes, targets = _integers(attrs, "nodes_modes"), _integers(attrs, "leaf_targetids")
    count, roots = len(modes), _integers(attrs, "tree_roots")
    for unknown in np.setdiff1d(modes, list(Mode)):
        raise Unsupported(f"the node mode {unknown}")
    for absent in roots[(roots < 0) | (roots >= count)]:
        raise ModelError(f"there is no node {absent}, which is named as a root")
    children = []
    for side in ("true", "false"):
        ids = _integers(attrs, f"nodes_{side}nodeids", count)
        is_leaf = _integers(attrs, f"nodes_{side}leafs", count) != 0
        for i in np.flatnonzero((ids < 0) | (ids >= np.where(is_leaf, len(targets), count))):
            kind = "leaf" if is_leaf[i] else "node"
            raise ModelError(f"there is no {kind} {ids[i]}, which is named as a child of node {i}")
        children.append(ids + count * is_leaf)
    return Forest(
        roots=roots,
        features=_integers(attrs, "nodes_featureids", count),
        modes=modes,
        thresholds=floats(attrs, "nodes_splits", count),
        missing_is_true=_missing_is_true(attrs, count),
        children=np.column_stack(children),
        members=_members(floats(attrs, "membership_values"), np.flatnonzero(modes == Mode.MEMBER)),
        name_of="node {}".format,
        leaf_count=len(targets),
        vote_leaves=np.arange(len(targets)),
        vote_targets=targets,
        vote_weights=floats(attrs, "leaf_weights", len(targets)),
    )


def _members(values: Array, splits: Array) -> dict[int, Array]:
    """NaN ends each set, though the last may do without."""
    sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    sets = sets if sets[-1].size else sets[:-1]
    if len(sets) != len(splits):
        raise ModelError(f"membership_values has {len(sets)} sets for {len(splits)} nodes")
    return dict(zip(splits.tolist(), sets, strict=True))
