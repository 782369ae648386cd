"""Gathers and scatters, and the ops that find positions.

`out_of_range` says what a bad index does: "error"; "wrap", where -size to -1 count from the end
and the rest are errors; "zero" in a gather; "skip" in a scatter.
"""

import contextlib
import math
from typing import Any, Literal

import numpy as np

from sparsejit.converter import limits
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import FIRST, core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.ops.shapes import axis_of
from sparsejit.converter.ir.sizes import Symbols
from sparsejit.converter.ir.sizes.rules import (
    Dims,
)
from sparsejit.converter.ir.types import (
    INT64,
    STRING,
    Array,
    TensorType,
    first_known,
    normalize_axis,
)

OutOfRange = Literal["error", "wrap", "zero"]
Reduction = Literal["replace", "add", "mul", "min", "max"]


def resolve_indices(indices: Array, sizes: Any, out_of_range: str) -> tuple[Array, Array | None]:
    """Indices that are safe to use, and a mask of the bad ones if there are any to forgive."""
    indices = np.asarray(indices, INT64)
    wrapped = np.where(indices < 0, indices + sizes, indices) if out_of_range == "wrap" else indices
    bad = wrapped.view(np.uint64) >= np.asarray(sizes, np.uint64)
    if not bad.any():
        return wrapped, None
    if out_of_range in ("error", "wrap"):
        at = int(bad.argmax())
        size = np.broadcast_to(sizes, bad.shape).flat[at]
        position = at // np.size(sizes)
        raise InputError(f"index {indices.flat[at]} at position {position} is not in [0, {size})")
    return np.where(bad, 0, wrapped), bad


def _zero(dtype: np.dtype) -> Array:
    return np.array(b"" if dtype == STRING else 0, dtype)


def _lookup(x: Array, indices: Array, batch_dims: int, out_of_range: str) -> Array:
    """gather_nd, to which the other gathers reduce."""
    depth = indices.shape[-1]
    batch, rest = x.shape[:batch_dims], x.shape[batch_dims + depth :]
    if indices.shape[:batch_dims] != batch or batch_dims + depth > x.ndim:
        raise InputError(f"cannot index shape {list(x.shape)} with shape {list(indices.shape)}")
    outer = indices.shape[:-1]
    limits.check_allocation(outer + rest, x.itemsize)
    safe, bad = resolve_indices(indices, x.shape[batch_dims:][:depth], out_of_range)
    if not x.size:
        return np.full(outer + rest, _zero(x.dtype))
    grid = np.indices(outer, sparse=True)[:batch_dims] if batch_dims else ()
    key: Any = (*grid, *(safe[..., i] for i in range(depth)), ...)
    found: Array = x[key]
    if not depth:
        found = np.broadcast_to(found, outer + rest)
    if bad is None:
        return found
    return np.where(bad.any(-1).reshape(outer + (1,) * len(rest)), _zero(x.dtype), found)


@core_op(moves=FIRST, picks=True, copies_dims=True)
def gather(
    x: Value,
    indices: Value,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    out_of_range: OutOfRange = "error",
) -> TensorType:
    """x[..., indices, ...] on `axis`, with the first `batch_dims` axes of the two paired up.

    Indices are not checked where the other axes leave nothing to gather, unless they wrap.
    """
    shared_dtype("an index", indices, kinds="i")
    if x.shape is None or indices.shape is None:
        return TensorType(x.dtype, None)
    axis = normalize_axis(axis, len(x.shape))
    if not 0 <= batch_dims <= min(axis, len(indices.shape)):
        raise ModelError(f"batch_dims {batch_dims} does not fit axis {axis} and {indices.type}")
    batch = map(first_known, x.shape[:batch_dims], indices.shape)
    between, after = x.shape[batch_dims:axis], x.shape[axis + 1 :]
    return TensorType(x.dtype, (*batch, *between, *indices.shape[batch_dims:], *after))


@gather.evaluator
def _(x: Array, indices: Array, *, axis: int, batch_dims: int, out_of_range: str) -> Array:
    axis = axis_of(x, axis)
    # The common case, kept quick for the host stage: `take` itself finds indices too large.
    plain = x.size and indices.size and not batch_dims
    if plain and (out_of_range == "wrap" or indices.min() >= 0):
        if indices.size > x.shape[axis]:
            limits.check_allocation([x.size // x.shape[axis], indices.size], x.itemsize)
        with contextlib.suppress(IndexError):
            return np.asarray(x.take(indices.astype(INT64, copy=False), axis), x.dtype)
    if out_of_range == "error" and 0 in x.shape[:axis] + x.shape[axis + 1 :]:
        out_of_range = "zero"
    found = _lookup(np.moveaxis(x, axis, batch_dims), indices[..., None], batch_dims, out_of_range)
    between = range(indices.ndim, indices.ndim + axis - batch_dims)
    return np.moveaxis(found, between, range(batch_dims, axis))


@core_op(moves=FIRST, picks=True)
def gather_nd(
    x: Value, indices: Value, *, batch_dims: int = 0, out_of_range: OutOfRange = "error"
) -> TensorType:
    """The last axis of `indices` holds coordinates into the axes of x after `batch_dims`."""
    shared_dtype("an index", indices, kinds="i")
    depth = indices.shape[-1] if indices.shape else None
    if x.shape is None or indices.shape is None or depth is None:
        return TensorType(x.dtype, None)
    return TensorType(x.dtype, (*indices.shape[:-1], *x.shape[batch_dims + depth :]))


@gather_nd.dims_rule
def _(symbols: Symbols, x: Value, indices: Value, *, batch_dims: int, **_: Any) -> list[Dims]:
    outer, inner, depth = symbols.dims(indices), symbols.dims(x), indices.dim(-1)
    if outer is None or inner is None or depth is None:
        return [None]
    return [(*outer[:-1], *inner[batch_dims + depth :])]


@gather_nd.evaluator
def _(x: Array, indices: Array, *, batch_dims: int, out_of_range: str) -> Array:
    if indices.ndim <= batch_dims:
        raise InputError(f"indices of shape {list(indices.shape)} have no axis of coordinates")
    return _lookup(x, indices, batch_dims, out_of_range)


@core_op(moves=FIRST, picks=True, copies_dims=True)
def gather_elements(
    x: Value, indices: Value, *, axis: int, out_of_range: OutOfRange = "error"
) -> TensorType:
    """One element for each index, which replaces its own coordinate on `axis`."""
    shared_dtype("an index", indices, kinds="i")
    return TensorType(x.dtype, indices.shape)


@gather_elements.evaluator
def _(x: Array, indices: Array, *, axis: int, out_of_range: str) -> Array:
    axis = axis_of(x, axis)
    if x.ndim != indices.ndim or any(
        i != axis and indices.shape[i] > x.shape[i] for i in range(x.ndim)
    ):
        raise InputError(f"cannot index shape {list(x.shape)} with shape {list(indices.shape)}")
    safe, bad = resolve_indices(indices, x.shape[axis], out_of_range)
    if not x.size:
        return np.full(indices.shape, _zero(x.dtype))
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = safe
    return x[tuple(grid)] if bad is None else np.where(bad, _zero(x.dtype), x[tuple(grid)])


@core_op(copies_dims=True)
def scatter_nd(
    base: Value,
    indices: Value,
    updates: Value,
    *,
    reduction: Reduction = "replace",
    out_of_range: Literal["error", "wrap", "skip"] = "error",
) -> TensorType:
    """`base` with slices combined in, indexed as by gather_nd. In "replace", the last one wins."""
    shared_dtype("an index", indices, kinds="i")
    kinds = {"replace": "bifs", "min": "bif", "max": "bif"}.get(reduction, "if")
    return TensorType(shared_dtype("scatter_nd", base, updates, kinds=kinds), base.shape)


_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@scatter_nd.evaluator
def _(base: Array, indices: Array, updates: Array, *, reduction: str, out_of_range: str) -> Array:
    depth = indices.shape[-1] if indices.ndim else base.ndim + 1
    outer, rest = base.shape[:depth], base.shape[depth:]
    if depth > base.ndim or updates.shape != indices.shape[:-1] + rest:
        raise InputError(
            f"updates of shape {list(updates.shape)} at indices of shape {list(indices.shape)} "
            f"do not fit shape {list(base.shape)}"
        )
    count = math.prod(indices.shape[:-1])
    safe, bad = resolve_indices(indices.reshape(count, depth), outer, out_of_range)
    rows, updates = flat_positions(safe, outer), updates.reshape(count, *rest)
    if bad is not None:
        rows, updates = rows[~bad.any(1)], updates[~bad.any(1)]
    result = base.reshape(math.prod(outer), *rest).copy()
    if reduction == "replace":
        result[rows] = updates
    else:
        combine_rows(_COMBINERS[reduction], result, rows, updates)
    return result.reshape(base.shape)


def combine_rows(combine: np.ufunc, base: Array, rows: Array, updates: Array) -> None:
    """`combine.at` on a contiguous `base`, by element, which NumPy does several times as fast."""
    width = math.prod(base.shape[1:])
    cells = rows[:, None] * width + np.arange(width) if len(rows) else rows
    combine.at(base.reshape(-1), cells.reshape(-1), updates.reshape(-1))


def flat_positions(indices: Array, dims: tuple[int, ...] | list[int]) -> Array:
    """Row-major positions of the rows of `indices`, wrapping in 64 bits."""
    flat = indices[:, 0] if dims else np.zeros(len(indices), INT64)
    for axis in range(1, len(dims)):
        flat = flat * dims[axis] + indices[:, axis]
    return flat


@core_op()
def nonzero(mask: Value) -> TensorType:
    """The coordinates of each True, one row each, in row-major order."""
    shared_dtype("nonzero", mask, kinds="b")
    return TensorType(INT64, (None, None if mask.shape is None else len(mask.shape)))


@nonzero.evaluator
def _(mask: Array) -> Array:
    if not mask.ndim:
        return np.zeros((int(mask), 0), INT64)
    return mask.nonzero()[0][:, None] if mask.ndim == 1 else np.array(mask.nonzero(), INT64).T


@core_op(copies_dims=True)
def unique(x: Value) -> tuple[TensorType, TensorType]:
    """For a vector: where each distinct value is first seen, and which of those each element is.

    Each NaN is distinct.
    """
    return TensorType(INT64, (None,)), TensorType(INT64, (x.dim(0),))


@unique.evaluator
def _(x: Array) -> tuple[Array, Array]:
    if x.ndim != 1:
        raise InputError(f"unique needs a vector, not shape {list(x.shape)}")
    keys = x.astype(np.float32) if x.dtype.kind == "V" else x
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True, equal_nan=False)
    order = first.argsort()
    return first[order].astype(INT64), order.argsort()[inverse].astype(INT64)
