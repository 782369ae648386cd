"""The COO ops, on the padded kernels."""

from typing import Any

from jax_kernels import padded
from jax_kernels.runtime.sizes.polynomials import Extent, total
from jax_kernels.runtime.staging.context import Trace
from jax_kernels.runtime.staging.rules.broadcasting import entries
from jax_kernels.runtime.staging.rules.indexing import index_data
from jax_kernels.runtime.staging.tensor import Tensor, rule
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError

_ENTRIES = "the numbers of indices and of values"


def _width(trace: Trace, indices: Tensor, *vectors: Tensor) -> int:
    """The rank of the sparse tensor, once the ranks of its parts are checked."""
    if indices.rank != 2:
        raise InputError(f"indices must be a matrix, not of shape {indices}")
    for vector in vectors:
        if vector.rank != 1:
            raise InputError(f"values and shapes must be vectors, not of shape {vector}")
    return trace.exact(indices.dims[1])


def _scalar_data(default: Tensor) -> Any:
    if default.rank:
        raise InputError(f"the default must be a scalar, not of shape {default}")
    return default.data


@rule("sparse_reshape")
def sparse_reshape(
    trace: Trace, indices: Tensor, shape: Tensor, new_shape: Tensor
) -> tuple[Tensor, Tensor]:
    facts, width = trace.facts, _width(trace, indices, shape, new_shape)
    old, new = trace.sizes(shape), trace.sizes(new_shape)
    if width != len(old):
        raise InputError(f"indices of width {width} but a shape of rank {len(old)}")
    sound = all(facts.bounds(dim)[0] >= 0 for dim in old) and facts.bounds(total(old))[1] < 1 << 63
    given = [dim for dim in new if dim != -1]
    missing: Extent = facts.floor_divide(total(old), total(given))
    resolved = [missing if dim == -1 else dim for dim in new] if len(given) >= len(new) - 1 else new
    if sound and old == resolved:
        if given != new:
            trace.require(facts.less(0, total(given)), "a -1 cannot be inferred beside a 0")
        return indices, shape
    count = indices.dims[0]
    data, dims, status = padded.sparse_reshape(
        indices.data, shape.data, new_shape.data, trace.count(count)
    )
    trace.status(status)
    result = Tensor(ir.INT64, (len(new),), dims)
    if sound and len(given) >= len(new) - 1 and all(facts.bounds(dim)[0] >= 0 for dim in given):
        result = trace.tracked(resolved, ir.INT64)
    return Tensor(ir.INT64, (count, len(new)), data), result


@rule("sparse_reorder")
def sparse_reorder(trace: Trace, indices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    width = _width(trace, indices, values)
    count, data = entries(trace, _ENTRIES, indices, values)
    ordered, moved = padded.sparse_reorder(data[0], data[1], trace.count(count))
    return trace.tensor(ordered, (count, width)), trace.tensor(moved, (count,))


@rule("sparse_fill_empty_rows")
def sparse_fill_empty_rows(
    trace: Trace, indices: Tensor, values: Tensor, default: Tensor, rows: Tensor
) -> tuple[Tensor, ...]:
    width, num_rows = _width(trace, indices, values), trace.scalar(rows)
    if not width:
        raise InputError("filling empty rows needs rank 1 or more")
    count, data = entries(trace, _ENTRIES, indices, values)
    capacity = trace.allocate((num_rows, width), ir.INT64)[0]
    filled, filled_values, empty, moved_to, found, status = padded.fill_empty_rows(
        data[0],
        data[1],
        _scalar_data(default),
        capacity,
        trace.count(count),
        num_rows=trace.count(num_rows),
    )
    trace.status(status)
    length = trace.unknown(found, 0, len(filled))
    return (
        trace.tensor(filled, (length, width)),
        trace.tensor(filled_values, (length,)),
        trace.tensor(empty, (num_rows,)),
        trace.tensor(moved_to, (count,)),
    )


@rule("sparse_to_dense")
def sparse_to_dense(
    trace: Trace, indices: Tensor, values: Tensor, default: Tensor, shape: Tensor, *, ordered: bool
) -> Tensor:
    _width(trace, indices, values, shape)
    dims = trace.sizes(shape)
    count, data = entries(trace, _ENTRIES, indices, values)
    dense, status = padded.to_dense(
        data[0],
        data[1],
        _scalar_data(default),
        trace.allocate(dims, values.dtype),
        trace.count(count),
        limits=[trace.count(dim) for dim in dims],
        ordered=ordered,
    )
    trace.status(status)
    return trace.tensor(dense, dims)


@rule("embedding_bag")
def embedding_bag(
    trace: Trace,
    table: Tensor,
    ids: Tensor,
    rows: Tensor,
    num_rows: Tensor,
    *extras: Tensor,
    combiner: str,
    weighted: bool,
    masked: bool,
) -> Tensor:
    if not table.rank or any(x.rank != 1 for x in (ids, rows, *extras)):
        raise InputError(f"cannot look up ids of shape {ids} in a table of shape {table}")
    vectors = [Tensor(x.dtype, x.dims, index_data(x)) for x in (ids, rows)]
    count, data = entries(trace, "the numbers of ids, rows and weights", *vectors, *extras)
    length = trace.scalar(num_rows)
    capacity = trace.allocate((length, *table.capacities[1:]), table.dtype)[0]
    kernel = padded.embedding_bag if table.row_shards is None else table.row_shards.embedding_bag
    out, status = kernel(
        table.data,
        data[0],
        data[1],
        capacity,
        trace.count(count),
        num_rows=trace.count(length),
        table_rows=trace.count(table.dims[0]),
        weights=data[2] if weighted else None,
        keep=data[-1] if masked else None,
        combiner=combiner,
    )
    trace.status(status)
    return trace.tensor(out, (length, *table.dims[1:]))
