"""Contractions, sliding windows and random numbers."""

import functools
import math
import string
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels.padded import dispatch, integer_products
from jax_kernels.runtime.sizes.polynomials import Extent, Size
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.rules.broadcasting import align, with_rank
from jax_kernels.runtime.staging.rules.contractions import contraction, is_for_kernel
from jax_kernels.runtime.staging.rules.fusion_guards import extreme_of_groups
from jax_kernels.runtime.staging.rules.reductions import widened
from jax_kernels.runtime.staging.tensor import Tensor, replaced, resized, resized_axis, rule
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.ops.linear import Ints, Padding
from sparsejit.converter.ir.ops.reductions import accumulator

# GPU and TPU would otherwise round float32 operands to tf32 or bfloat16.
_FULL = lax.Precision.HIGHEST
_MOST_TAPS = 64  # each is a few instructions to compile


@rule("matmul")
def matmul(
    context: Context, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool
) -> Tensor:
    if min(a.rank, b.rank) < 2:
        raise InputError(f"cannot multiply shapes {a} and {b}")
    pair = [a, b]
    batch = list(a.dims[:-2] or b.dims[:-2])
    if min(a.rank, b.rank) > 2:
        pair = [with_rank(x, max(a.rank, b.rank)) for x in pair]
        batch = [align(context, pair, [(0, i), (1, i)])[0] for i in range(pair[0].rank - 2)]
    i, j = pair[0].rank - (2 if transpose_a else 1), pair[1].rank - (1 if transpose_b else 2)
    length = context.unify(pair[0].dims[i], pair[1].dims[j], "cannot multiply matrices")
    depth = (
        min(pair[0].capacities[i], pair[1].capacities[j]) if isinstance(length, Size) else length
    )
    dims = (*batch, a.dims[-1 if transpose_a else -2], b.dims[-2 if transpose_b else -1])
    if is_for_kernel(context, a) and len(batch) <= len(string.ascii_lowercase):
        labels = string.ascii_lowercase[: len(batch)]
        own = ["DR" if transpose_a else "RD", "CD" if transpose_b else "DC"]
        terms = [labels[: x.rank - 2] + last for x, last in zip(pair, own, strict=True)]
        lengths = dict(zip(labels + "RCD", (*dims, length), strict=False))
        cut = [_cut(x, axis, length, depth) for x, axis in zip(pair, (i, j), strict=True)]
        if (found := contraction(context, cut, terms, labels + "RC", lengths)) is not None:
            return found

    def contracted(x: Tensor, axis: int) -> Any:
        return context.masked(_cut(x, axis, length, depth), 0, [axis])

    left, right = contracted(pair[0], i), contracted(pair[1], j)
    left, right = left.mT if transpose_a else left, right.mT if transpose_b else right
    if _is_wide_integer(a.dtype):
        data = integer_products.matmul(left, right)
    else:
        data = jnp.matmul(left, right, precision=_FULL, preferred_element_type=accumulator(a.dtype))
    context.afford(data.shape, a.dtype)
    return context.tensor(data.astype(a.dtype), dims)


def _is_wide_integer(dtype: np.dtype) -> bool:
    return ir.is_integer(dtype) and dtype.itemsize == 8


def _cut(x: Tensor, axis: int, length: Extent, capacity: int) -> Tensor:
    return Tensor(x.dtype, replaced(x.dims, axis, length), resized_axis(x.data, axis, capacity))


@rule("einsum")
def einsum(context: Context, *operands: Tensor, equation: str) -> Tensor:
    inputs, result = equation.split("->")
    terms, tensors, dtype = inputs.split(","), list(operands), operands[0].dtype
    places: dict[str, list[tuple[int, int]]] = {}
    for i, (term, x) in enumerate(zip(terms, operands, strict=True)):
        if len(term) != x.rank:
            raise InputError(f"shape {x} does not fit '{term}' of '{equation}'")
        for axis, label in enumerate(term):
            places.setdefault(label, []).append((i, axis))
    lengths = {label: align(context, tensors, axes)[0] for label, axes in places.items()}
    for_kernel = len(tensors) == 2 and is_for_kernel(context, tensors[0])
    if for_kernel and (found := contraction(context, tensors, terms, result, lengths)):
        return found
    masked = [
        context.masked(x, 0, [axis for axis, label in enumerate(term) if label not in result])
        for term, x in zip(terms, tensors, strict=True)
    ]
    if _is_wide_integer(dtype):
        data = integer_products.einsum(equation, *masked)
    else:
        sums = accumulator(dtype)
        data = jnp.einsum(equation, *masked, precision=_FULL, preferred_element_type=sums)
    context.afford(data.shape, dtype)
    return context.tensor(data.astype(dtype), [lengths[label] for label in result])


def _windows(
    context: Context,
    x: Tensor,
    fill: Any,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
) -> tuple[Any, list[Extent]]:
    """x's data, with room for one window at least, and how many windows there are per axis."""
    if x.rank != len(window) + 2:
        raise InputError(f"expected rank {len(window) + 2}, got shape {x}")
    facts, counts, widths = context.facts, [], []
    for axis, (size, stride, dilation, pads) in enumerate(
        zip(window, strides, dilations, padding, strict=True), 1
    ):
        reach = (size - 1) * dilation + 1 - sum(pads)
        count = facts.floor_divide(x.dims[axis] - reach + stride, stride)
        message = f"axis {axis}, of size {{0}}, is too small for a window of {size}"
        context.require(1 - facts.less(count, 0), message, x.dims[axis])
        counts.append(count)
        widths.append((0, max(reach - x.capacities[axis], 0), 0))
    # Where there is no padding at the far end, no valid window reaches past the valid data.
    data = context.masked(x, fill, [axis for axis, pads in enumerate(padding, 1) if pads[1]])
    if any(width for _, width, _ in widths):
        data = lax.pad(data, np.asarray(fill, x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    return widened(data), counts


@rule("conv")
def conv(
    context: Context,
    x: Tensor,
    kernel: Tensor,
    *,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    groups: int,
) -> Tensor:
    *window, inner, outer = map(context.exact, kernel.dims)
    data, counts = _windows(context, x, 0, tuple(window), strides, dilations, padding)
    context.unify(x.dims[-1], inner * groups, "the channels do not fit the kernel")
    if outer % groups:
        raise InputError(f"{outer} filters do not divide into {groups} groups")
    data, weights = resized(data, (*data.shape[:-1], inner * groups)), widened(kernel.data)
    if dispatch.is_native() and inner == 1 < groups and 0 < math.prod(window) <= _MOST_TAPS:
        data = _depthwise(data, weights, strides, dilations, padding)
    elif ir.is_integer(x.dtype):
        steps = {"strides": strides, "dilations": dilations, "padding": padding, "groups": groups}
        data = dispatch.run(integer_products.convolve, _xla_conv, data, weights, **steps)
    else:
        data = _xla_conv(data, weights, strides, dilations, padding, groups)
    return context.tensor(data.astype(x.dtype), (x.dims[0], *counts, outer))


def _xla_conv(
    data: Any, weights: Any, strides: Ints, dilations: Ints, padding: Padding, groups: int
) -> Any:
    axes = len(strides)
    layout = (0, axes + 1, *range(1, axes + 1))
    return lax.conv_general_dilated(
        data,
        weights,
        strides,
        padding,
        rhs_dilation=dilations,
        dimension_numbers=lax.ConvDimensionNumbers(layout, (axes + 1, axes, *range(axes)), layout),
        feature_group_count=groups,
        precision=_FULL,
    )


def _depthwise(data: Any, weights: Any, strides: Ints, dilations: Ints, padding: Padding) -> Any:
    """As a sum of shifted copies. On the CPU, XLA's own takes several times as long."""
    *window, _, filters = weights.shape
    data = lax.pad(data, data.dtype.type(0), [(0, 0, 0), *((*p, 0) for p in padding), (0, 0, 0)])
    data, terms = jnp.repeat(data, filters // data.shape[-1], -1), []
    for tap in np.ndindex(*window):
        axes = zip(tap, window, strides, dilations, data.shape[1:], strict=False)
        cuts = (slice(i * gap, n - (size - 1 - i) * gap, step) for i, size, step, gap, n in axes)
        terms.append(data[:, *cuts] * weights[*tap, 0])
    return functools.reduce(jnp.add, terms)


@rule("pool")
def pool(
    context: Context,
    x: Tensor,
    *,
    kind: str,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
) -> Tensor:
    data, counts = _windows(
        context, x, ir.identity_of(kind, x.dtype), window, strides, dilations, padding
    )
    slide = functools.partial(
        lax.reduce_window,
        window_dimensions=(1, *window, 1),
        window_strides=(1, *strides, 1),
        padding=((0, 0), *padding, (0, 0)),
        window_dilation=(1, *dilations, 1),
    )
    identity = ir.identity_of(kind, np.dtype(data.dtype))
    pooled = slide(data, identity, lax.add if kind == "sum" else lax.max)
    # Windows that overlap are no reduction of a reshaped tensor, and stay with XLA's own loops.
    per_axis = zip(window, strides, pooled.shape[1:-1], strict=True)
    if kind == "max" and not any(size > stride and count > 1 for size, stride, count in per_axis):
        pooled = extreme_of_groups(pooled, data, lambda nan: slide(nan, False, lax.bitwise_or))
    return context.tensor(pooled.astype(x.dtype), (x.dims[0], *counts, x.dims[-1]))


@rule("random")
def random(context: Context, shape: Tensor, *, dtype: np.dtype, distribution: str) -> Tensor:
    dims = context.sizes(shape)
    draw = jax.random.normal if distribution == "normal" else jax.random.uniform
    return context.tensor(draw(context.random_key(), context.allocate(dims, dtype), dtype), dims)
