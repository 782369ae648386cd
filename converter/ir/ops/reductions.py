"""Ops that look along an axis: reductions, scans, sorting and searching."""

import functools
from typing import Any, Literal

import numpy as np

from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import LAST, core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.ops.shapes import as_scalar, axis_of, size_of
from sparsejit.converter.ir.sizes import Arithmetic, NewSize, Symbols
from sparsejit.converter.ir.sizes.rules import (
    Dims,
    only,
    replaced,
)
from sparsejit.converter.ir.sizes.tracking import element_array
from sparsejit.converter.ir.types import (
    FLOAT32,
    INT64,
    Array,
    Shape,
    TensorType,
    identity_of,
    is_float,
    normalize_axis,
    with_dim,
)

Kind = Literal["sum", "prod", "max", "min"]
UFUNCS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def accumulator(dtype: np.dtype) -> np.dtype:
    """Sixteen-bit floats are summed in float32."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def _reduced(shape: Shape, axes: tuple[int, ...] | None, keepdims: bool) -> Shape:
    if shape is None:
        return () if axes is None and not keepdims else None
    gone = range(len(shape)) if axes is None else {normalize_axis(a, len(shape)) for a in axes}
    return tuple(1 if i in gone else d for i, d in enumerate(shape) if keepdims or i not in gone)


@core_op(picks=True, copies_dims=True)
def reduce(
    x: Value, *, kind: Kind, axes: tuple[int, ...] | None = None, keepdims: bool = False
) -> TensorType:
    """`axes=None` is every axis. On bools, max is `any` and min is `all`."""
    dtype = shared_dtype("reduce", x, kinds="bif" if kind in ("max", "min") else "if")
    return TensorType(dtype, _reduced(x.shape, axes, keepdims))


@reduce.arithmetic_rule
def _(
    z: Arithmetic, dtype: np.dtype, x: Array, *, kind: Kind, axes: Any, keepdims: bool
) -> Array | None:
    if x.ndim > 1 or (axes is not None and not (x.ndim and axes and set(axes) <= {0, -1})):
        return None
    combine = {"sum": z.add, "prod": z.multiply, "max": z.maximum, "min": z.minimum}[kind]
    total = functools.reduce(combine, x.flat) if x.size else int(identity_of(kind, dtype))
    return element_array([total], (1,) * (x.ndim if keepdims else 0))


@reduce.evaluator
def _(x: Array, *, kind: Kind, axes: tuple[int, ...] | None, keepdims: bool) -> Array:
    axis = None if axes is None else tuple({axis_of(x, axis) for axis in axes})
    dtype = accumulator(x.dtype)
    result = UFUNCS[kind].reduce(x, axis, dtype, None, keepdims, identity_of(kind, dtype)[()])
    return np.asarray(result, x.dtype)


@core_op(copies_dims=True)
def arg_reduce(x: Value, *, kind: Literal["max", "min"], axis: int) -> TensorType:
    """The first position of the extreme. NaN loses to everything. An empty axis is an error."""
    shared_dtype("arg_reduce", x, kinds="bif")
    return TensorType(INT64, _reduced(x.shape, (axis,), False))


@arg_reduce.evaluator
def _(x: Array, *, kind: Literal["max", "min"], axis: int) -> Array:
    if not x.shape[axis_of(x, axis)]:
        raise InputError(f"axis {axis} is empty, so it has no {kind}imum")
    if is_float(x.dtype):
        x = np.where(np.isnan(x), identity_of(kind, x.dtype), x)
    return np.asarray(x.argmax(axis) if kind == "max" else x.argmin(axis), INT64)


@core_op(copies_dims=True)
def cumulative(x: Value, *, kind: Kind, axis: int = 0) -> TensorType:
    """A running reduction that includes the current element."""
    return TensorType(shared_dtype("cumulative", x, kinds="if"), x.shape)


@cumulative.evaluator
def _(x: Array, *, kind: Kind, axis: int) -> Array:
    return np.asarray(UFUNCS[kind].accumulate(x, axis_of(x, axis), accumulator(x.dtype)), x.dtype)


@core_op(copies_dims=True)
def softmax(x: Value, *, axis: int = -1, log: bool = False) -> TensorType:
    return TensorType(shared_dtype("softmax", x, kinds="f"), x.shape)


@softmax.evaluator
def _(x: Array, *, axis: int, log: bool) -> Array:
    wide = x.astype(accumulator(x.dtype))
    shifted = wide - wide.max(axis_of(x, axis), keepdims=True, initial=-np.inf)
    total = np.exp(shifted).sum(axis, keepdims=True)
    return np.asarray(shifted - np.log(total) if log else np.exp(shifted) / total, x.dtype)


@core_op(sizes=LAST)
def top_k(x: Value, k: Value, *, largest: bool = True) -> tuple[TensorType, TensorType]:
    """Values and positions along the last axis, in order. Ties keep theirs; NaN is the largest.

    With `k` the whole axis, this is a stable sort.
    """
    shape = with_dim(x.shape, -1, size_of(k))
    return TensorType(shared_dtype("top_k", x, kinds="if"), shape), TensorType(INT64, shape)


@top_k.dims_rule
def _(symbols: Symbols, x: Value, k: Value, *, largest: bool) -> list[Dims]:
    count = only(symbols.tokens(k))
    return [replaced(symbols.dims(x), -1, NewSize() if count is None else count)] * 2


@top_k.evaluator
def _(x: Array, k: Array, *, largest: bool) -> tuple[Array, Array]:
    count, length = as_scalar(k), x.shape[axis_of(x, -1)]
    if not 0 <= count <= length:
        raise InputError(f"k is {count}, but the last axis has {length} elements")
    keys = x.astype(accumulator(x.dtype))
    if largest:
        order = length - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(keys, kind="stable")
    return np.take_along_axis(x, order[..., :count], -1), order[..., :count].astype(INT64)


@core_op(same_dtype=slice(2), copies_dims=True)
def search_sorted(ordered: Value, queries: Value, *, side: Literal["left", "right"]) -> TensorType:
    """How many of `ordered` come before each query: `< query` (left) or `not query <` (right).

    `ordered` is a vector, or a matrix with one row for each row of `queries`.
    """
    shared_dtype("search_sorted", ordered, queries, kinds="if")
    return TensorType(INT64, queries.shape)


@search_sorted.evaluator
def _(ordered: Array, queries: Array, *, side: Literal["left", "right"]) -> Array:
    if ordered.ndim == 1:
        found = np.asarray(ordered.searchsorted(queries, side), INT64)
    elif ordered.ndim == queries.ndim == 2 and len(ordered) == len(queries):
        rows = [row.searchsorted(q, side) for row, q in zip(ordered, queries, strict=True)]
        found = np.array(rows, INT64).reshape(queries.shape)
    else:
        raise InputError(f"cannot search shape {list(ordered.shape)} for {list(queries.shape)}")
    return np.where(np.isnan(queries), 0, found) if side == "left" else found
