"""Kernels on matrices in compressed sparse row form: `indptr[rows + 1]`, `indices` and `values`."""

import jax.numpy as jnp
from jax import Array

from jax_kernels.ops import calling, entries
from jax_kernels.ops.calling import Operand
from jax_kernels.ops.entries import Shape
from jax_kernels.padded import csr
from jax_kernels.padded.operands import index_array, only, prefix, require, shaped
from jax_kernels.padded.status import Code, first_failure
from sparsejit.converter import limits


def csr_transpose(
    indptr: Operand,
    indices: Operand,
    values: Operand,
    shape: Operand,
    *,
    count: Operand | None = None,
) -> tuple[Array, Array, Array]:
    """The `indptr`, `indices` and `values` of the transpose of a matrix of `shape`.

    >>> indptr, indices, values = csr_transpose([0, 2, 3], [0, 2, 1], [1, 2, 3], (2, 3))
    >>> indptr.tolist(), indices.tolist(), values.tolist()
    ([0, 1, 2, 3], [0, 1, 0], [1, 3, 2])

    Stored zeros and duplicates are kept, and columns come out sorted whatever their order was. On
    the CPU it is a counting sort, linear in entries, rows and columns.

    `indptr` must rise from 0 to the number of entries, and columns must lie in the shape. Under
    `jit` a matrix that breaks either rule gives all zeros.
    """
    sizes = entries.sizes("shape", shape)
    return _csr_transpose(*_operands(indptr, indices, values, sizes, count), shape=sizes)


@calling.kernel("csr_transpose", Code.POINTER, *entries.READING)
def _csr_transpose(
    indptr: Array, indices: Array, values: Array, count: Array, *, shape: Shape
) -> tuple[object, Array]:
    indptr, indices = _checked(indptr, indices, values, shape)
    limits.check_allocation([shape[1] + 1], indptr.dtype.itemsize)
    _, counted = entries.present(count, len(indices))
    *transposed, status = csr.csr_transpose(indptr, indices, values, count, shape[1])
    return tuple(transposed), first_failure(counted, status)


def csr_to_coo(
    indptr: Operand,
    indices: Operand,
    values: Operand,
    shape: Operand,
    *,
    count: Operand | None = None,
) -> tuple[Array, Array]:
    """The coordinates and values of a CSR matrix, in the same order.

    >>> indices, values = csr_to_coo([0, 2, 3], [0, 2, 1], [1, 2, 3], (2, 3))
    >>> indices.tolist(), values.tolist()
    ([[0, 0], [0, 2], [1, 1]], [1, 2, 3])

    The matrix is checked as in `csr_transpose`.
    """
    sizes = entries.sizes("shape", shape)
    return _csr_to_coo(*_operands(indptr, indices, values, sizes, count), shape=sizes)


@calling.kernel("csr_to_coo", Code.POINTER, *entries.READING)
def _csr_to_coo(
    indptr: Array, indices: Array, values: Array, count: Array, *, shape: Shape
) -> tuple[object, Array]:
    indptr, indices = _checked(indptr, indices, values, shape)
    valid, counted = entries.present(count, len(indices))
    status = csr.validate(indptr, indices, count, shape[1])
    usable = valid & (status[0] == Code.OK)
    coordinates = jnp.stack([csr.rows_of(indptr, len(indices)), indices], axis=1)
    return (only(usable, coordinates), only(usable, values)), first_failure(counted, status)


def coo_to_csr(
    indices: Operand, values: Operand, shape: Operand, *, count: Operand | None = None
) -> tuple[Array, Array, Array]:
    """The `indptr`, `indices` and `values` of a matrix given by coordinates, in any order.

    >>> indptr, indices, values = coo_to_csr([[1, 1], [0, 2], [0, 0]], [3, 2, 1], (2, 3))
    >>> indptr.tolist(), indices.tolist(), values.tolist()
    ([0, 2, 3], [0, 2, 1], [1, 2, 3])

    Stored zeros and duplicates are kept, and columns come out sorted.
    """
    sizes = entries.sizes("shape", shape)
    operands = entries.indices_for(sizes, indices), values, entries.count_of(count, values)
    return _coo_to_csr(*operands, shape=sizes)


@calling.kernel("coo_to_csr", *entries.READING)
def _coo_to_csr(
    indices: Array, values: Array, count: Array, *, shape: Shape
) -> tuple[object, Array]:
    _require_matrix(shape)
    given = entries.checked(indices, values, count, shape)
    size = len(values)
    indices, values, total = entries.in_order(given, size)
    indices = entries.able_to_index((size,), indices)
    limits.check_allocation([shape[0] + 1], indices.dtype.itemsize)
    indptr = csr.pointers_of(indices[:, 0], prefix(total, size), shape[0])
    return (indptr, indices[:, 1], values), given.status


def _operands(
    indptr: Operand, indices: Operand, values: Operand, shape: Shape, count: Operand | None
) -> tuple[Operand, ...]:
    columns = entries.widened(shape, calling.as_indices(indices))
    return calling.as_indices(indptr), columns, values, entries.count_of(count, values)


def _checked(indptr: Array, indices: Array, values: Array, shape: Shape) -> tuple[Array, Array]:
    """`indptr` and `indices` in one dtype, after checking all the shapes."""
    _require_matrix(shape)
    indptr = shaped("indptr", index_array("indptr", indptr, 1), (shape[0] + 1,))
    indices = entries.able_to_index(shape, index_array("indices", indices, 1))
    shaped("values", values, indices.shape)
    dtype = jnp.result_type(indptr, indices)
    return indptr.astype(dtype), indices.astype(dtype)


def _require_matrix(shape: Shape) -> None:
    require(len(shape) == 2, f"a CSR matrix has rank 2, not shape {shape}")
