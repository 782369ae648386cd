"""Gathers and scatters. In ONNX a negative index counts from the end."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import along, positions, require_choice, wide
from sparsejit.converter.onnx.registry import lowers


@lowers("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ir.gather(x, indices, axis=axis, out_of_range="wrap")


@lowers("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ir.gather_elements(x, indices, axis=axis, out_of_range="wrap")


@lowers("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims < 0:
        raise ModelError("batch_dims must not be negative")
    return ir.gather_nd(x, indices, batch_dims=batch_dims, out_of_range="wrap")


@lowers("ScatterND")
def scatter_nd(base: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    require_choice("reduction", reduction, ("none", "add", "mul", "min", "max", "mean"))
    if reduction == "mean":
        return _scatter_mean(base, indices, updates)
    names = {"none": "replace", **({"add": "max", "mul": "min"} if base.dtype == ir.BOOL else {})}
    kind = names.get(reduction, reduction)
    return ir.scatter_nd(base, indices, updates, reduction=kind, out_of_range="wrap")


def _scatter_mean(base: Value, indices: Value, updates: Value) -> Value:
    """The original counts as one more update. Dividing before adding keeps sums from overflow."""
    dtype = ir.shared_dtype("a mean", base, updates, kinds="if")
    work = wide(base).dtype if ir.is_float(dtype) else np.dtype(f"{dtype.kind}8")
    base, updates = ir.cast(base, work), ir.cast(updates, work)

    def total(start: Value, terms: Value) -> Value:
        return scatter_nd(start, indices, terms, reduction="add")

    counts = total(ir.full_like(base, 1), ir.full_like(updates, 1))
    shares = gather_nd(counts, indices)
    if ir.is_float(dtype):
        return ir.cast(total(base / counts, updates / shares), dtype)
    carried = total(base % counts, updates % shares) // counts
    return ir.cast(total(base // counts, updates // shares) + carried, dtype)


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    base: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis, indices = ir.normalize_axis(axis, base.rank), ir.with_rank(indices, base.rank)
    coordinates = [
        ir.int64(indices) if i == axis else ir.full_like(ir.int64(indices), positions(indices, i))
        for i in range(base.rank)
    ]
    return scatter_nd(base, ir.stack(coordinates, -1), updates, reduction=reduction)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    require_choice("mode", mode, ("linear", "circular"))
    if ir.normalize_axis(axis, cache.rank) == 0:
        raise ModelError("the sequence axis cannot be the batch axis")
    rows = ir.move_axis(update, axis, 1)
    at = ir.iota(ir.dim(rows, 1)) + (0 if starts is None else along(starts, 0, 2))
    at = at % ir.dim(cache, axis) if mode == "circular" else at
    grid = ir.shape(rows)[:2]
    batch = ir.iota(ir.dim(rows, 0))[:, None]
    indices = ir.stack([ir.broadcast_to(x, grid) for x in (batch, at)], -1)
    return ir.move_axis(ir.scatter_nd(ir.move_axis(cache, axis, 1), indices, rows), 1, axis)
