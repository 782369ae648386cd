"""Contractions, sliding windows and random numbers."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from sparsejit.converter import limits
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import LAST, core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.ops.reductions import UFUNCS, accumulator
from sparsejit.converter.ir.ops.shapes import as_sizes, sizes_of
from sparsejit.converter.ir.sizes import Symbols
from sparsejit.converter.ir.sizes.rules import (
    Dims,
    broadcast,
    given_dims,
)
from sparsejit.converter.ir.types import (
    Array,
    Dim,
    TensorType,
    broadcast_shapes,
    identity_of,
    is_float,
)

Ints = tuple[int, ...]
Padding = tuple[tuple[int, int], ...]


@core_op()
def matmul(
    a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> TensorType:
    """Both have rank 2 or more. The axes before the last two broadcast."""
    dtype = shared_dtype("matmul", a, b, kinds="if")
    if a.shape is None or b.shape is None:
        return TensorType(dtype, None)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2]) or ()
    rows, columns = a.dim(-1 if transpose_a else -2), b.dim(-2 if transpose_b else -1)
    return TensorType(dtype, (*batch, rows, columns))


@matmul.dims_rule
def _(symbols: Symbols, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> list[Dims]:
    left, right = symbols.dims(a), symbols.dims(b)
    if left is None or right is None:
        return [None]
    batch = broadcast(left[:-2], right[:-2]) or ()
    return [(*batch, left[-1 if transpose_a else -2], right[-2 if transpose_b else -1])]


@matmul.evaluator
def _(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    dtype = accumulator(a.dtype)
    try:
        if min(a.ndim, b.ndim) < 2:
            raise ValueError
        left, right = a.mT if transpose_a else a, b.mT if transpose_b else b
        return np.asarray(np.asarray(left, dtype) @ np.asarray(right, dtype), a.dtype)
    except ValueError:
        raise InputError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}") from None


@core_op("einsum")
def contract(*operands: Value, equation: str) -> TensorType:
    """An explicit equation with no ellipsis. An axis of size 1 broadcasts."""
    terms, result = equation.split("->")
    sizes: dict[str, list[tuple[Dim]]] = {}
    for term, operand in zip(terms.split(","), operands, strict=True):
        if operand.shape is not None and len(operand.shape) != len(term):
            raise ModelError(f"'{term}' of '{equation}' does not fit {operand.type}")
        for axis, label in enumerate(term):
            sizes.setdefault(label, []).append((operand.dim(axis),))
    if len(set(result)) < len(result) or not set(result) <= set(sizes):
        raise ModelError(f"'{equation}' repeats or invents an output axis")
    dims = tuple((broadcast_shapes(*sizes[label]) or (None,))[0] for label in result)
    return TensorType(shared_dtype("einsum", *operands, kinds="if"), dims)


@contract.evaluator
def _(*operands: Array, equation: str) -> Array:
    dtype = operands[0].dtype
    try:
        result = np.einsum(equation, *(np.asarray(x, accumulator(dtype)) for x in operands))
    except ValueError:
        shapes = " and ".join(str(list(x.shape)) for x in operands)
        raise InputError(f"shapes {shapes} do not fit '{equation}'") from None
    return np.asarray(result, dtype)


def window_count(size: Any, window: int, stride: int, dilation: int, pads: Ints) -> Any:
    """How many windows fit. Negative where the axis is too short by more than a stride."""
    return (size + sum(pads) - (window - 1) * dilation - 1 + stride) // stride


def _counts(
    dims: tuple[Dim, ...], window: tuple[Dim, ...], strides: Ints, dilations: Ints, padding: Padding
) -> tuple[Dim, ...]:
    if not len(dims) == len(window) == len(strides) == len(dilations) == len(padding):
        raise ModelError("the window, strides, dilations and padding must match the input's rank")
    if min((*strides, *dilations, *(w for w in window if w is not None)), default=1) < 1:
        raise ModelError("windows, strides and dilations must be positive")
    if any(width < 0 for pair in padding for width in pair):
        raise ModelError("padding must not be negative")
    return tuple(
        None if dim is None or size is None else max(window_count(dim, size, step, gap, pads), 0)
        for dim, size, step, gap, pads in zip(
            dims, window, strides, dilations, padding, strict=True
        )
    )


def _taps(
    x: Array, fill: Any, window: Ints, strides: Ints, dilations: Ints, padding: Padding
) -> Iterator[tuple[Ints, Array]]:
    """For each offset in the window, what it sees of x's middle axes at every window position."""
    if x.ndim != len(window) + 2:
        raise InputError(f"expected rank {len(window) + 2}, got shape {list(x.shape)}")
    counts = list(map(window_count, x.shape[1:-1], window, strides, dilations, padding))
    if min(counts, default=0) < 0:
        raise InputError(f"shape {list(x.shape)} is too small for a window of {list(window)}")
    widths = ((0, 0), *padding, (0, 0))
    limits.check_allocation([d + sum(w) for d, w in zip(x.shape, widths, strict=True)], x.itemsize)
    x = np.pad(x, widths, constant_values=fill)
    for offset in itertools.product(*map(range, window)):
        steps = zip(offset, dilations, strides, counts, strict=True)
        yield offset, x[(slice(None), *(slice(o * d, o * d + n * s, s) for o, d, s, n in steps))]


@core_op()
def conv(
    x: Value, kernel: Value, *, strides: Ints, dilations: Ints, padding: Padding, groups: int = 1
) -> TensorType:
    """Correlate [batch, *space, in] with [*window, in / groups, out]."""
    unknown = (None,) * (len(strides) + 2)
    dims, kernel_dims = x.shape or unknown, kernel.shape or unknown
    space = _counts(dims[1:-1], kernel_dims[:-2], strides, dilations, padding)
    dtype = shared_dtype("conv", x, kernel, kinds="if")
    return TensorType(dtype, (dims[0], *space, kernel_dims[-1]))


@conv.evaluator
def _(
    x: Array, kernel: Array, *, strides: Ints, dilations: Ints, padding: Padding, groups: int
) -> Array:
    *window, inner, outer = kernel.shape
    if x.shape[-1] != inner * groups or outer % groups:
        raise InputError(f"shape {list(x.shape)} does not fit a kernel of {list(kernel.shape)}")
    dtype = accumulator(x.dtype)
    grouped = kernel.astype(dtype).reshape(*window, inner, groups, outer // groups)
    total: Any = 0
    for offset, tap in _taps(x.astype(dtype), 0, tuple(window), strides, dilations, padding):
        split = tap.reshape(*tap.shape[:-1], groups, inner)
        total = total + np.einsum("...gi,igo->...go", split, grouped[offset])
    return np.asarray(total.reshape(*total.shape[:-2], outer), x.dtype)


@core_op()
def pool(
    x: Value,
    *,
    kind: Literal["sum", "max"],
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
) -> TensorType:
    """Reduce windows of [batch, *space, channels]. Padding counts as the reduction's identity."""
    dims = x.shape or (None,) * (len(window) + 2)
    space = _counts(dims[1:-1], window, strides, dilations, padding)
    return TensorType(shared_dtype("pool", x, kinds="if"), (dims[0], *space, dims[-1]))


@pool.evaluator
def _(x: Array, *, kind: str, **geometry: Any) -> Array:
    dtype = accumulator(x.dtype)
    total = identity_of(kind, dtype)
    for _, tap in _taps(x.astype(dtype), total, **geometry):
        total = UFUNCS[kind](total, tap)
    return total.astype(x.dtype)


@core_op(pure=False, sizes=LAST, derive_dims=given_dims)
def random(
    shape: Value, *, dtype: np.dtype, distribution: Literal["uniform", "normal"]
) -> TensorType:
    """Fresh floats on every call: uniform in [0, 1), or standard normal."""
    if not is_float(dtype):
        raise ModelError(f"random gives floats, not {dtype}")
    return TensorType(dtype, sizes_of(shape))


@random.evaluator
def _(shape: Array, *, dtype: np.dtype, distribution: str) -> Array:
    dims = as_sizes(shape)
    limits.check_allocation(dims, 8)
    generator = np.random.default_rng()
    if distribution == "normal":
        return generator.standard_normal(dims).astype(dtype)
    steps = 2 ** {2: 7, 4: 23, 8: 52}[dtype.itemsize]  # so that rounding never reaches 1
    return np.asarray(generator.integers(steps, size=dims) / steps).astype(dtype)
