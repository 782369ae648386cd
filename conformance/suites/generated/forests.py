"""Random tree ensembles as ONNX models, with requests that land on and beside their thresholds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sparsejit.converter.ir import Array

OPS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_THRESHOLDS = (-np.inf, -2.5, -1, -0.0, 0, 0.1, 1, 2, 3, 4, 7, 33, 2.0**24, np.inf)
# onnxruntime tests membership rightly only among whole numbers.
_CATEGORIES, _CATEGORICAL_EVERY = (0.0, 1, 2, 3, 4, 7, 31), 3


@dataclass(eq=False)
class _Node:
    """A leaf if it has no children."""

    children: tuple["_Node", ...] = ()
    feature: int = 0
    mode: str = "LEQ"
    values: tuple[float, ...] = (0.0,)
    missing: int = 0
    votes: dict[int, float] = field(default_factory=dict)

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Ensemble:
    """One of `OPS`, with every option drawn by chance."""

    def __init__(self, op: str, rng: np.random.Generator, trees: int = 0) -> None:
        self.op, self._rng = op, rng
        self._is_classifier, self._is_new = op == OPS[1], op == OPS[0]
        self._dtype = np.dtype(self._one_of(*"fffd", *"il" * self._is_classifier))
        self._real = np.dtype("d" if self._dtype == "d" else "f")
        self._as_tensors = self._is_new or self._one_of(False, True)
        self._width = self._one_of(1, 4, 9, 300)
        self._is_fixed = self._one_of(False, True)
        self._targets = (
            self._one_of(2, 2, 2, 3, 5) if self._is_classifier else self._one_of(1, 1, 3)
        )
        self._transform = self._one_of(*_TRANSFORMS)
        self._modes = self._one_of(["LEQ"], ["LT"], ["LEQ", "MEMBER"], _MODES, _MODES)
        self._voting = self._one_of("by tree", "by leaf", *["all"] * (not self._is_new))
        self._lowest_weight = self._one_of(-1, 0)
        if self._is_classifier and self._targets == 2:  # elsewhere onnxruntime gives junk
            self._voting = self._one_of("first", "first", "all")
            if self._transform == "PROBIT":
                self._voting = "all"
        self._count = trees or self._one_of(1, 3, 7, 40)
        deepest = self._one_of(2, 4, 8) if self._count < 40 else 3
        # onnxruntime may misread what follows a first tree that is only a leaf.
        self._trees = [self._tree(n, deepest, self._is_new or not n) for n in range(self._count)]
        self.model = self._model()

    def _one_of(self, *choices: Any) -> Any:
        return choices[self._rng.integers(len(choices))]

    def _tree(self, number: int, depth: int, must_split: bool = False) -> _Node:
        if not must_split and (not depth or self._rng.random() < 0.25):
            targets = {
                "first": [0],
                "by tree": [number % self._targets],
                "by leaf": [int(self._rng.integers(self._targets))],
                "all": range(self._targets),
            }[self._voting]
            return _Node(votes={target: self._weight() for target in targets})
        mode = self._one_of(*self._modes)
        feature, values = int(self._rng.integers(self._width)), self._rng.choice(_THRESHOLDS, 1)
        if mode == "MEMBER":
            feature -= feature % _CATEGORICAL_EVERY
            values = self._rng.choice(_CATEGORIES, self._rng.integers(1, 6), replace=False)
        # onnxruntime copies the first subtree for each member.
        depths = min(depth - 1, 1) if mode == "MEMBER" else depth - 1, depth - 1
        children = tuple(self._tree(number, each) for each in depths)
        if children[1].feature == feature and {mode, children[1].mode} <= {"EQ", "MEMBER"}:
            children[1].mode = "NEQ"  # onnxruntime would join them, even if their leaves differ
            children[1].values = children[1].values[:1]
        return _Node(children, feature, mode, tuple(values.tolist()), self._one_of(0, 1))

    def _weight(self) -> float:
        """Sums are exact. For PROBIT they avoid a half, where its formula is ill-conditioned."""
        if self._transform == "PROBIT":
            return int(self._rng.integers(1, 9)) / 32 / (1 << self._count.bit_length())
        return int(self._rng.integers(8 * self._lowest_weight, 9)) / 16

    def _model(self) -> onnx.ModelProto:
        attrs = self._by_position() if self._is_new else self._by_id()
        outputs = ["label", "scores"][not self._is_classifier :]
        node = helper.make_node(self.op, ["x"], outputs, "trees", domain="ai.onnx.ml", **attrs)
        shape = ["rows", self._width if self._is_fixed else "features"]
        x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(self._dtype), shape)
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        version = 5 if self._is_new else 3 if self._as_tensors else 1
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
        graph = helper.make_graph([node], "ensemble", [x], results)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _tensor(self, values: Any) -> onnx.TensorProto:
        return numpy_helper.from_array(np.array(values, self._real))

    def _by_position(self) -> dict[str, Any]:
        nodes = [node for tree in self._trees for node in tree.walk()]
        splits = [node for node in nodes if node.children]
        # onnxruntime takes a root whose children have one number for a leaf, so these start late.
        leaves = [_Node(votes={0: 0.0}) for _ in splits] + [x for x in nodes if not x.children]
        numbers = {node: i for kind in (splits, leaves) for i, node in enumerate(kind)}
        attrs: dict[str, Any] = {
            "n_targets": self._targets,
            "aggregate_function": int(self._rng.integers(len(_AGGREGATES))),
            "post_transform": _TRANSFORMS.index(self._transform),
            "tree_roots": [numbers[tree] for tree in self._trees],
            "nodes_featureids": [node.feature for node in splits],
            "nodes_modes": numpy_helper.from_array(
                np.array([_MODES.index(node.mode) for node in splits], np.uint8)
            ),
            "nodes_splits": self._tensor([node.values[0] for node in splits]),
            "nodes_missing_value_tracks_true": [node.missing for node in splits],
            "leaf_targetids": [target for leaf in leaves for target in leaf.votes],
            "leaf_weights": self._tensor([w for leaf in leaves for w in leaf.votes.values()]),
        }
        for i, side in enumerate(("true", "false")):
            attrs[f"nodes_{side}nodeids"] = [numbers[node.children[i]] for node in splits]
            attrs[f"nodes_{side}leafs"] = [int(not node.children[i].children) for node in splits]
        if members := [x for s in splits if s.mode == "MEMBER" for x in (*s.values, np.nan)]:
            attrs["membership_values"] = self._tensor(members)
        return attrs

    def _by_id(self) -> dict[str, Any]:
        rows: list[tuple[Any, ...]] = []
        votes: list[tuple[Any, ...]] = []
        for tree, root in enumerate(map(_without_sets, self._trees)):
            ids = {node: i for i, node in enumerate(root.walk())}
            for node, i in ids.items():
                mode = f"BRANCH_{node.mode}" if node.children else "LEAF"
                children = [ids[child] for child in node.children] or [0, 0]
                rows.append((tree, i, node.feature, mode, node.values[0], node.missing, *children))
                votes += [(tree, i, *vote) for vote in node.votes.items()]
        role = "class" if self._is_classifier else "target"
        of_nodes = "treeids nodeids featureids modes values missing_value_tracks_true"
        names = [f"nodes_{name}" for name in (*of_nodes.split(), "truenodeids", "falsenodeids")]
        names += [f"{role}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
        columns = itertools.chain(zip(*rows, strict=True), zip(*votes, strict=True))
        attrs: dict[str, Any] = dict(zip(names, columns, strict=True))
        is_binary = self._is_classifier and self._targets == 2
        if count := self._one_of(0, self._targets, 1 if is_binary else 0):
            attrs["base_values"] = [self._weight() / 2 for _ in range(count)]
        for name in attrs.keys() & {"nodes_values", f"{role}_weights", "base_values"}:
            if self._as_tensors:
                attrs[f"{name}_as_tensor"] = self._tensor(attrs.pop(name))
        if not self._is_classifier:
            attrs |= {"n_targets": self._targets, "aggregate_function": self._one_of(*_AGGREGATES)}
        elif self._one_of(False, True):
            attrs["classlabels_strings"] = [f"class {i}" for i in range(self._targets)]
        else:
            attrs["classlabels_int64s"] = [2**40 - 3 * i for i in range(self._targets)]
        return attrs | {"post_transform": self._transform}

    def request(self, rows: int, too_narrow: bool = False) -> dict[str, Array]:
        """With `too_narrow`, it may lack a feature that a tree reads."""
        shape = rows, self._width - too_narrow
        values = self._rng.choice(_THRESHOLDS, shape)
        if self._dtype.kind == "i":
            whole = values.clip(-(2**30), 2**30).astype(self._dtype)
            return {"x": whole + self._rng.integers(-1, 2, shape, self._dtype)}
        x = values.astype(self._dtype)
        beside = np.nextafter(x, self._rng.choice([-np.inf, np.inf], shape).astype(x.dtype))
        # Programs take a subnormal double for zero.
        moved = (self._rng.random(shape) < 0.4) & ((x != 0) | (x.dtype == np.float32))
        x = np.where(moved, beside, x)
        if "MEMBER" in self._modes:
            categorical = x[:, ::_CATEGORICAL_EVERY]
            categorical[:] = self._rng.choice([*_CATEGORIES, -1, 5, 40], categorical.shape)
        return {"x": np.where(self._rng.random(shape) < 0.1, np.nan, x)}


def _without_sets(node: _Node) -> _Node:
    """A copy with each set as LightGBM's converter writes it: a chain of tests for equality."""
    if not node.children:
        return _Node(votes=node.votes)
    mode, chain = node.mode.replace("MEMBER", "EQ"), _without_sets(node.children[1])
    for value in node.values:
        children = _without_sets(node.children[0]), chain
        chain = _Node(children, node.feature, mode, (value,), node.missing)
    return chain
