"""Ops that trade spatial blocks for channels or for batch entries."""

import math
from collections.abc import Sequence
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.operands import cut, elements, size_along, static_ints
from sparsejit.converter.tf.registry import lowers


def channels_first(data_format: str) -> bool:
    if data_format not in ("NHWC", "NDHWC", "CHANNELS_LAST", "NCHW", "NCDHW", "CHANNELS_FIRST"):
        raise Unsupported(f"data format '{data_format}'")
    return data_format in ("NCHW", "NCDHW", "CHANNELS_FIRST")


def _sizes(x: Value) -> list[Any]:
    return [size_along(x, axis) for axis in range(x.rank)]


def _blocks_in(size: Any, block: int) -> Any:
    if block < 1:
        raise ModelError(f"a block cannot have size {block}")
    message = f"an axis of size {{0}} does not divide into blocks of {block}"
    ir.check(ir.equal(size % block, 0), size, message=message)
    return size // block


def _split_space(x: Value, block: Sequence[int]) -> Value:
    """[batch, *space, *rest] to [batch, blocks, block, blocks, block, ..., *rest]."""
    batch, *sizes = _sizes(x)
    split = [n for i, width in enumerate(block) for n in (_blocks_in(sizes[i], width), width)]
    return ir.reshape(x, ir.vector(batch, *split, *sizes[len(block) :]))


def _merge_space(x: Value, outer: Sequence[int], inner: Sequence[int], batch: int) -> Value:
    """Merge each axis of `outer` with one of `inner`, behind the batch axis and before the rest."""
    sizes, pairs = _sizes(x), list(zip(outer, inner, strict=True))
    rest = range(2 * len(pairs) + 1, x.rank)
    x = ir.transpose(x, perm=[batch, *(axis for pair in pairs for axis in pair), *rest])
    space = [sizes[a] * sizes[b] for a, b in pairs]
    return ir.reshape(x, ir.vector(sizes[batch], *space, *sizes[rest.start :]))


def depth_to_blocks(x: Value, block: Sequence[int]) -> Value:
    """[batch, *space, prod(block) * channels] to [batch, *(space * block), channels]."""
    *outer, depth = _sizes(x)
    x = ir.reshape(x, ir.vector(*outer, *block, _blocks_in(depth, math.prod(block))))
    rank = len(block)
    return _merge_space(x, range(1, rank + 1), range(rank + 1, 2 * rank + 1), batch=0)


@lowers("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    axis = 1 if channels_first(data_format) else -1
    x = depth_to_blocks(ir.move_axis(ir.with_rank(x, 4), axis, -1), [block_size] * 2)
    return ir.move_axis(x, -1, axis)


@lowers("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    axis = 1 if channels_first(data_format) else -1
    x = _split_space(ir.move_axis(ir.with_rank(x, 4), axis, -1), [block_size] * 2)
    x = ir.transpose(x, perm=[0, 1, 3, 2, 4, 5])
    x = ir.reshape(x, ir.vector(ir.shape(x)[:3], size_along(x, -1) * block_size**2))
    return ir.move_axis(x, -1, axis)


@lowers("SpaceToBatchND")
def space_to_batch_nd(x: Value, block_shape: Value, paddings: Value) -> Value:
    block = static_ints(block_shape)
    rank = len(block)
    widths = ir.vector(0, 0, ir.reshape(paddings, [2 * rank]), [0, 0] * (x.rank - 1 - rank))
    x = _split_space(ir.pad(x, ir.zero(x.dtype), ir.reshape(widths, [x.rank, 2])), block)
    end = 2 * rank + 1
    x = ir.transpose(x, perm=[*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.rank)])
    batch, *sizes = _sizes(x)[rank:]
    return ir.reshape(x, ir.vector(batch * math.prod(block), *sizes))


@lowers("BatchToSpaceND")
def batch_to_space_nd(x: Value, block_shape: Value, crops: Value) -> Value:
    block = static_ints(block_shape)
    rank, (batch, *sizes) = len(block), _sizes(x)
    x = ir.reshape(x, ir.vector(*block, _blocks_in(batch, math.prod(block)), *sizes))
    x = _merge_space(x, range(rank + 1, 2 * rank + 1), range(rank), batch=rank)
    widths = elements(ir.reshape(crops, [2 * rank]))
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        kept = size_along(x, axis) - before - after
        fits = ir.minimum(ir.minimum(before, after), kept) >= 0
        ir.check(fits, before, after, message=f"cannot crop {{0}} and {{1}} from axis {axis}")
        x = cut(x, axis, before, kept)
    return x


@lowers("SpaceToBatch")
def space_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch_nd(ir.with_rank(x, 4), ir.constant([block_size] * 2), paddings)


@lowers("BatchToSpace")
def batch_to_space(x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space_nd(ir.with_rank(x, 4), ir.constant([block_size] * 2), crops)
