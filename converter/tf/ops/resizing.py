"""Resizing images of shape [batch, height, width, channels]."""

from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.ops.operands import along, elements, round_half_up
from sparsejit.converter.tf.registry import lowers


def _sources(x: Value, axis: int, size: Any, align_corners: bool, half_pixel: bool) -> Value:
    """Where each new pixel lies in the old image, in float32 since that decides the rounding."""
    if align_corners and half_pixel:
        raise ModelError("align_corners and half_pixel_centers exclude each other")
    old, new = ir.dim(x, axis), ir.int64(size)
    ir.check(ir.minimum(old, new) > 0, old, new, message="cannot resize {0} pixels to {1}")
    spans = (old - 1, ir.maximum(new - 1, 1)) if align_corners else (old, new)
    scale = ir.cast(ir.cast(spans[0], ir.FLOAT64) / ir.cast(spans[1], ir.FLOAT64), ir.FLOAT32)
    pixels = ir.cast(ir.iota(new), ir.FLOAT32)
    return (pixels + 0.5 if half_pixel else pixels) * scale


def _pixels(x: Value, axis: int, positions: Value) -> Value:
    return ir.gather(x, ir.clip(ir.int64(positions), 0, ir.dim(x, axis) - 1), axis=axis)


@lowers("ResizeNearestNeighbor")
def resize_nearest(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    x, (height, width) = ir.with_rank(x, 4), elements(size)
    for axis, pixels in ((2, width), (1, height)):
        sources = _sources(x, axis, pixels, align_corners, half_pixel_centers)
        x = _pixels(x, axis, round_half_up(sources) if align_corners else sources)
    return x


@lowers("ResizeBilinear")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    x, (height, width) = ir.cast(ir.with_rank(x, 4), ir.FLOAT32), elements(size)
    for axis, pixels in ((2, width), (1, height)):
        sources = _sources(x, axis, pixels, align_corners, half_pixel_centers)
        sources = sources - 0.5 if half_pixel_centers else sources
        below = ir.floor(sources)
        first, second = _pixels(x, axis, below), _pixels(x, axis, ir.ceil(sources))
        x = first + (second - first) * along(sources - below, axis, 4)
    return x
