"""Scatters into a new tensor, or into a copy of one."""

import functools
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import dereference
from sparsejit.converter.tf.ops import coo
from sparsejit.converter.tf.ops.gathers import ignores_bad_indices
from sparsejit.converter.tf.registry import lowers


def _appended(base: Value, indices: Value, updates: Value, skip: bool) -> Value:
    """TensorFlow adds strings by joining them."""
    # Cells are numbered from 1, so that what is skipped gathers in segment 0.
    numbers = ir.reshape(ir.iota(ir.size(base)) + 1, ir.shape(base))
    cells = ir.gather_nd(numbers, indices, out_of_range="zero" if skip else "error")
    coo.require_same_shape("updates and their places", ir.shape(updates), ir.shape(cells))
    pieces = ir.concat(ir.flatten(base), ir.flatten(updates))
    joined = ir.text.join_segments(
        pieces, ir.vector(numbers, cells), ir.size(base) + 1, separator=b""
    )
    result: Value = ir.reshape(joined[1:], ir.shape(base))
    return result


def scatter(
    reduction: str, base: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    rank, depth = ir.dim(ir.shape(indices), 0), ir.dim(indices, -1)
    ir.check((rank >= 2) & (depth >= 1), message="indices must hold rows of coordinates")
    skip = ignores_bad_indices(bad_indices_policy)
    if reduction == "add" and base.dtype == ir.STRING:
        return _appended(base, indices, updates, skip)
    if reduction == "add" and base.dtype == ir.BOOL:
        reduction = "max"
    elif reduction == "subtract":
        reduction, updates = "add", -updates
    elif reduction in ("max", "min") and ir.is_float(base.dtype):  # an update of NaN never wins
        updates = ir.select(ir.is_nan(updates), ir.identity_of(reduction, base.dtype), updates)
    scattered: Value = ir.scatter_nd(
        base, indices, updates, reduction=reduction, out_of_range="skip" if skip else "error"
    )
    return scattered


@lowers("ScatterNd")
def scatter_nd(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = ""
) -> Value:
    base = ir.zeros(ir.int64(ir.with_rank(shape, 1)), updates.dtype)
    return scatter("add", base, indices, updates, bad_indices_policy=bad_indices_policy)


for _op, _reduction in {
    "TensorScatterUpdate": "replace",
    "TensorScatterAdd": "add",
    "ScatterNdNonAliasingAdd": "add",
    "TensorScatterSub": "subtract",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
}.items():
    lowers(_op)(functools.partial(scatter, _reduction))


@lowers("InplaceUpdate", "InplaceAdd", "InplaceSub")
def in_place(site: Site, base: Any, rows: Any, updates: Any) -> Value:
    """TensorFlow overwrites `base` itself. If nothing else reads it, a copy does as well."""
    graph, ref = site.frame.graph, site.node.inputs[0]
    readers = sum(node.inputs.count(ref) for node in graph.nodes.values() if node.op != "Shape")
    if readers + graph.results.count(ref) > 1 or not isinstance(base, Value):
        raise Unsupported("it overwrites a variable, or a tensor that other nodes read")
    rows, count = ir.int64(ir.with_rank(dereference(rows), 1)), ir.maximum(ir.dim(base, 0), 1)
    reduction = {"InplaceUpdate": "replace", "InplaceAdd": "add", "InplaceSub": "subtract"}
    return scatter(reduction[site.node.op], base, (rows % count)[:, None], dereference(updates))
