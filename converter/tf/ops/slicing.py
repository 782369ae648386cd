"""Ops that cut, reverse, shift or pad axes."""

from typing import Any

from sparsejit.converter import ir, limits
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.operands import (
    cut,
    distinct_axes,
    elements,
    is_number,
    require_equal,
    size_along,
    static_int,
    static_ints,
)
from sparsejit.converter.tf.registry import lowers


@lowers("StridedSlice", ignore=["Index"])
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    if ellipsis_mask.bit_count() > 1:
        raise Unsupported("more than one ellipsis")
    key: list[Any] = []
    items = zip(elements(begin), elements(end), static_ints(strides), strict=True)
    for position, (start, stop, step) in enumerate(items):
        bit = 1 << position
        if ellipsis_mask & bit:
            key.append(...)
        elif new_axis_mask & bit:
            key.append(None)
        elif shrink_axis_mask & bit:
            ir.check(step > 0, message="a single index cannot have a stride below 1")
            key.append(start)
        else:
            from_edge = begin_mask & bit or (step > 0 and is_number(start, 0))
            key.append(slice(None if from_edge else start, None if end_mask & bit else stop, step))
    return x[tuple(key)]


@lowers("TensorStridedSliceUpdate", ignore=["Index"])
def strided_slice_update(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    update: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Slices the positions of the elements, and scatters to those."""
    positions = strided_slice(
        ir.reshape(ir.iota(ir.size(x)), ir.shape(x)),
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    updates = ir.flatten(ir.broadcast_to(update, ir.shape(positions)))
    updated = ir.scatter_nd(ir.flatten(x), ir.flatten(positions)[:, None], updates)
    return ir.reshape(updated, ir.shape(x))


@lowers("Slice", ignore=["Index"])
def slice_(x: Value, begin: Value, size: Value) -> Value:
    starts, lengths = elements(begin), elements(size)
    x = ir.with_rank(x, len(starts))
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        if is_number(start, 0) and is_number(length, -1):
            continue
        dim = size_along(x, axis)
        rest = dim if is_number(start, 0) else dim - start
        length = _or_rest(length, rest)
        fits = ir.less_equal(0, ir.minimum(start, length)) & ir.less_equal(length, rest)
        message = f"cannot take {{0}} elements from {{1}} on: axis {axis} has {{2}}"
        ir.check(fits, length, start, dim, message=message)
        if not (is_number(start, 0) and isinstance(dim, int) and is_number(length, dim)):
            x = cut(x, axis, start, length)
    return x


@lowers("Unpack")
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    require_equal(size_along(x, axis), num, "cannot unstack an axis of size {0} into {1} tensors")
    return [ir.gather(x, i, axis=axis) for i in _outputs(num)]


def _outputs(count: int) -> range:
    if count > limits.max_nodes():
        raise Unsupported(f"{count:,} outputs (see SPARSEJIT_MAX_NODES)")
    return range(count)


@lowers("Split")
def split(split_axis: Value, x: Value, *, num_split: int) -> list[Value]:
    axis = static_int(split_axis)
    if num_split == 1:
        return [x]
    dim = size_along(x, axis)
    message = f"an axis of size {{0}} does not split evenly in {num_split}"
    ir.check(ir.equal(dim % num_split, 0), dim, message=message)
    length = dim // num_split
    return [cut(x, axis, i and i * length, length) for i in _outputs(num_split)]


@lowers("SplitV", ignore=["num_split"])
def split_v(x: Value, sizes: Value, split_axis: Value) -> list[Value]:
    axis = static_int(split_axis)
    dim = size_along(x, axis)
    lengths: list[Any] = elements(sizes)
    if any(isinstance(length, Value) or length == -1 for length in lengths):
        rest = dim - 1 - sum(lengths[1:], lengths[0])
        lengths = [_or_rest(length, rest) for length in lengths]
        open_count = ir.reduce_sum(ir.int64(ir.equal(sizes, -1)))
        ir.check(open_count <= 1, message="only one size may be -1")
    start, pieces = 0, []
    for length in lengths:
        ir.check(ir.less_equal(0, length), length, message="a piece cannot have size {0}")
        pieces.append(cut(x, axis, start, length))
        start = start + length
    require_equal(start, dim, "the sizes add up to {0}, but the axis has {1}")
    return pieces


def _or_rest(length: int | Value, rest: Any) -> Any:
    if isinstance(length, Value):
        return ir.select(ir.equal(length, -1), rest, length)
    return rest if length == -1 else length


@lowers("ReverseV2")
def reverse_v2(x: Value, axes: Value) -> Value:
    for axis in distinct_axes(x, axes):
        x = ir.flip(x, axis)
    return x


@lowers("Reverse")
def reverse(x: Value, flags: Value) -> Value:
    x = ir.with_rank(x, flags.static_dim(0))
    return reverse_v2(x, ir.constant(flags.static().nonzero()[0]))


@lowers("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    perm = [batch_dim, seq_dim, *(a for a in range(x.rank) if a not in (batch_dim, seq_dim))]
    in_order = perm == sorted(perm)
    x = x if in_order else ir.transpose(x, perm=perm)
    lengths, steps = ir.int64(ir.with_rank(lengths, 1)), ir.dim(x, 1)
    ir.require_same_length("the sequences and their lengths", x, lengths)
    message = "length {0} at position {position} is not in [0, {1}]"
    ir.check((lengths >= 0) & (lengths <= steps), lengths, steps, message=message)
    step, length = ir.iota(steps), lengths[:, None]
    x = ir.gather(x, ir.select(step < length, length - 1 - step, step), axis=1, batch_dims=1)
    return x if in_order else ir.transpose(x, perm=[perm.index(a) for a in range(x.rank)])


@lowers("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(elements(ir.flatten(shifts)), static_ints(axes), strict=True):
        dim = ir.dim(x, axis)
        x = ir.gather(x, (ir.iota(dim) - shift) % ir.maximum(dim, 1), axis=axis)
    return x


@lowers("Pad", "PadV2")
def pad(x: Value, widths: Value, fill: Value | None = None) -> Value:
    if x.shape is None and widths.dim(0) is not None:
        x = ir.with_rank(x, widths.static_dim(0))
    return ir.pad(x, ir.zero(x.dtype) if fill is None else fill, ir.int64(widths))


@lowers("MirrorPad")
def mirror_pad(x: Value, widths: Value, *, mode: str) -> Value:
    edge = {"REFLECT": 1, "SYMMETRIC": 0}[mode]  # how many elements at an end are not mirrored
    x = ir.with_rank(x, widths.static_dim(0))
    flat: list[Any] = elements(ir.reshape(widths, [2 * x.rank]))
    for axis, (before, after) in enumerate(zip(flat[::2], flat[1::2], strict=True)):
        if is_number(before, 0) and is_number(after, 0):
            continue
        dim = ir.dim(x, axis)
        fits = (ir.minimum(before, after) >= 0) & (ir.maximum(before, after) <= dim - edge)
        message = "cannot mirror {0} and {1} elements of an axis of size {2}"
        ir.check(fits, before, after, dim, message=message)
        at = ir.iota(dim + before + after) - before
        mirrored = ir.select(at < 0, edge - 1 - at, ir.minimum(at, 2 * dim - 1 - edge - at))
        x = ir.gather(x, mirrored, axis=axis)
    return x
