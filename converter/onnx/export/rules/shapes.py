"""Ops that move elements without looking at them."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.export.primitives import (
    NUMBERS,
    WIDE,
    carried,
    dtypes,
    expanded,
    exports,
    onnx_op,
    rank_of,
    require_same,
    resized,
    take,
)

_INT32_MAX = 2**31 - 1


@exports("shape")
def _shape(x: Value) -> Value:
    return onnx_op("Shape", x, dtype=ir.INT64)


@exports("ensure_shape")
def _ensure_shape(x: Value, *, shape: ir.Shape) -> Value:
    if shape is None:
        return x
    message = f"expected shape {ir.format_shape(shape)}"
    ir.check(ir.equal(rank_of(x), len(shape)), message=message)
    if x.shape is not None and len(x.shape) != len(shape):
        return x
    for axis, dim in enumerate(shape):
        if dim is not None:
            ir.check(ir.equal(ir.dim(x, axis), dim), message=message)
    if x.shape is None:
        # Whoever reads the model learns the rank from the length of this shape.
        return ir.reshape(x, ir.vector([], *(ir.dim(x, axis) for axis in range(len(shape)))))
    return x


@exports("reshape")
def _reshape(x: Value, shape: Value) -> Value:
    target, known = ir.vector(shape), shape.known_elements() or ()
    if 0 in known and -1 in known:
        # ONNX forbids the pair. Zeros on both sides are left out when inferring the -1.
        old, new = (ir.reduce_prod(ir.maximum(dims, 1)) for dims in (ir.shape(x), target))
        target = ir.select(ir.equal(target, -1), old / ir.maximum(new, 1), target)
    return onnx_op("Reshape", x, target, allowzero=1)


@exports("expand_dims")
def _expand_dims(x: Value, *, axes: tuple[int, ...]) -> Value:
    return onnx_op("Unsqueeze", x, axes) if axes else x


def distinct_axes(x: Value, axes: tuple[int, ...]) -> Value:
    """Axes counted from the front: on an empty tensor, onnxruntime ignores negative ones."""
    if x.shape is not None:
        return ir.vector(sorted({ir.normalize_axis(axis, x.rank) for axis in axes}))
    listed = np.unique(axes)
    return (
        ir.select(listed < 0, rank_of(x) + listed, listed) if listed[0] < 0 else ir.vector(listed)
    )


@exports("squeeze")
def _squeeze(x: Value, *, axes: tuple[int, ...] | None) -> Value:
    if axes is None:
        return onnx_op("Squeeze", x)
    return onnx_op("Squeeze", x, distinct_axes(x, axes)) if axes else x


@exports("transpose")
def _transpose(x: Value, *, perm: tuple[int, ...]) -> Value:
    return onnx_op("Transpose", x, perm=perm) if perm else ir.with_rank(x, 0)


@exports("broadcast_to")
def _broadcast_to(x: Value, shape: Value) -> Value:
    target = ir.vector(shape)
    result = expanded(x, target)
    known = target.known_elements()
    certain = x.shape == () or (
        x.shape is not None
        and known is not None
        and len(x.shape) <= len(known)
        and all(
            dim == 1 or (dim is not None and dim == want)
            for dim, want in zip(x.shape[::-1], known[::-1], strict=False)
        )
    )
    if not certain:
        # Expand broadcasts both ways, so it may give more than was asked for.
        found = onnx_op("Shape", result, dtype=ir.INT64, shape=(None,))
        require_same("cannot broadcast to that shape", found, target)
    return result


@exports("tile")
def _tile(x: Value, multiples: Value) -> Value:
    if x.shape == ():
        return x
    kernels = (ir.BOOL, ir.STRING, *NUMBERS)
    return carried(kernels, lambda x: onnx_op("Tile", x, ir.vector(multiples)), x)


@exports("concat")
def _concat(*pieces: Value, axis: int) -> Value:
    return onnx_op("Concat", *pieces, axis=axis)


@exports("slice")
def _slice(x: Value, start: Value, stop: Value, *, axis: int, step: int) -> Value:
    if x.dim(axis) == 0:
        return x
    start, stop = ir.vector(start), ir.vector(stop)
    simple = start.known_elements() == (-1,) and stop.constant is not None
    if step < 0 and not (simple and stop.static() < _INT32_MAX):
        # Going backward, ONNX moves a start before the first element onto it, and onnxruntime
        # reads the largest int32 or int64 as "to the front". Python gives nothing for both.
        length = ir.dim(x, axis)
        stop = ir.select(start < -length, length, ir.minimum(stop, length))
    return onnx_op("Slice", x, start, stop, [axis], [step])


@exports("pad")
def _pad(x: Value, fill: Value, widths: Value) -> Value:
    widths, fill = ir.int64(widths), ir.with_rank(fill, 0)
    ir.check(widths >= 0, message="padding must not be negative")
    require_same(
        "padding needs two widths for each axis", ir.shape(widths), ir.vector(rank_of(x), 2)
    )
    if x.shape == ():
        return x
    if x.dtype == ir.STRING:
        for axis in range(x.rank):
            before, after = (expanded(fill, resized(x, axis, widths[axis, i])) for i in (0, 1))
            x = ir.concat(before, x, after, axis=axis)
        return x
    pads = ir.concat(take(widths, 0, 1), take(widths, 1, 1))
    kernels = (ir.BOOL, *dtypes("uint8 int8"), *WIDE)
    return carried(kernels, lambda x, fill: onnx_op("Pad", x, pads, fill), x, fill)


@exports("iota")
def _iota(count: Value) -> Value:
    count = ir.scalar(ir.int64(count))
    if not _is_dimension(count):
        ir.check(count >= 0, message="a count must not be negative")
    return onnx_op("Range", ir.constant(0), count, 1)


def _is_dimension(count: Value) -> bool:
    node = count.producer
    origin = node.inputs[0].producer if node is not None and node.op == "gather" else None
    return origin is not None and origin.op == "shape"
