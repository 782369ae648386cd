"""Sliding windows: convolution, its transpose, pooling and patches."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.linear import window_count
from sparsejit.converter.ir.ops.reductions import accumulator
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.blocks import channels_first, depth_to_blocks
from sparsejit.converter.tf.ops.operands import (
    cut,
    elements,
    require_equal,
    size_along,
    static_ints,
)
from sparsejit.converter.tf.ops.slicing import mirror_pad
from sparsejit.converter.tf.registry import lowers

Ints = tuple[int, ...]


@dataclass(frozen=True)
class Geometry:
    """How a window moves over the spatial axes."""

    channels_first: bool
    strides: Ints
    dilations: Ints
    pads: tuple[Ints, ...] | None  # None for SAME, where they depend on the size

    @staticmethod
    def read(
        data_format: str, strides: Ints, padding: str, explicit: Ints = (), dilations: Ints = ()
    ) -> "Geometry":
        first = channels_first(data_format)
        strides = _spatial("strides", strides, first)
        dilations = _spatial("dilations", dilations, first) if dilations else (1,) * len(strides)
        if min(strides + dilations) < 1:
            raise ModelError("strides and dilations must be positive")
        if padding == "EXPLICIT":
            sides = (_spatial("padding", explicit[side::2], first, 0) for side in (0, 1))
            return Geometry(first, strides, dilations, tuple(zip(*sides, strict=True)))
        pads = {"SAME": None, "VALID": ((0, 0),) * len(strides)}[padding]
        return Geometry(first, strides, dilations, pads)

    def enter(self, x: Value) -> Value:
        """`x` with its channels last."""
        x = ir.with_rank(x, len(self.strides) + 2)
        return ir.move_axis(x, 1, -1) if self.channels_first else x

    def leave(self, x: Value) -> Value:
        return ir.move_axis(x, -1, 1) if self.channels_first else x

    def padding(self, axis: int, size: Any, window: int) -> tuple[Any, ...]:
        """Before and after one spatial axis. Numbers, unless they depend on a dynamic size."""
        if self.pads is not None:
            return self.pads[axis]
        stride, reach = self.strides[axis], (window - 1) * self.dilations[axis]
        if stride == 1 or not reach:
            total = reach
        elif isinstance(size, int):
            total = max(reach - (size - 1) % stride, 0)
        else:
            total = ir.maximum(reach - (size + (stride - 1)) % stride, 0)
        return total // 2, total - total // 2

    def count(self, axis: int, size: Any, window: int) -> Any:
        """How many windows fit along one spatial axis."""
        stride = self.strides[axis]
        if self.pads is None:
            return (size + (stride - 1)) // stride
        return window_count(size, window, stride, self.dilations[axis], self.pads[axis])

    def slide(self, x: Value, window: Sequence[int], fill: Any) -> tuple[Value, dict[str, Any]]:
        """The operand and the attributes for a core op, whose padding must be static."""
        pads = [self.padding(i, size_along(x, i + 1), w) for i, w in enumerate(window)]
        widths = [width for pair in pads for width in pair]
        if any(isinstance(width, Value) for width in widths):
            x = ir.pad(x, fill, ir.reshape(ir.vector(0, 0, *widths, 0, 0), [x.rank, 2]))
            pads = [(0, 0)] * len(window)
        return x, {"strides": self.strides, "dilations": self.dilations, "padding": pads}


def _spatial(what: str, per_axis: Sequence[int], first: bool, neutral: int = 1) -> Ints:
    if per_axis[0] != neutral or per_axis[1 if first else -1] != neutral:
        raise Unsupported(f"{what} on the batch axis or the channel axis")
    return tuple(per_axis[2:] if first else per_axis[1:-1])


def _static_dims(kernel: Value, geometry: Geometry) -> list[int]:
    kernel = ir.with_rank(kernel, len(geometry.strides) + 2)
    return [kernel.static_dim(axis) for axis in range(kernel.rank)]


def _convolve(x: Value, kernel: Value, geometry: Geometry, groups: int | None = None) -> Value:
    *window, inner, _ = _static_dims(kernel, geometry)
    x, attrs = geometry.slide(geometry.enter(x), window, 0)
    groups = groups or max(x.static_dim(-1) // inner, 1)
    return geometry.leave(ir.conv(x, kernel, groups=groups, **attrs))


def _with_geometry(lower: Callable[..., Value]) -> Callable[..., Value]:
    """The lowering of an op with a convolution's attributes, which `lower` gets as one."""

    def lowering(
        *operands: Value,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (),
    ) -> Value:
        geometry = Geometry.read(data_format, strides, padding, explicit_paddings, dilations)
        return lower(geometry, *operands)

    return lowering


@lowers("Conv2D", "Conv3D", ignore=["use_cudnn_on_gpu"])
@_with_geometry
def convolution(geometry: Geometry, x: Value, kernel: Value) -> Value:
    return _convolve(x, kernel, geometry)


@lowers("FusedPadConv2D")
def mirrored_convolution(
    x: Value, widths: Value, kernel: Value, *, mode: str, strides: Ints, padding: str
) -> Value:
    geometry = Geometry.read("NHWC", strides, padding)
    return _convolve(mirror_pad(x, widths, mode=mode), kernel, geometry)


@lowers("DepthwiseConv2dNative")
@_with_geometry
def depthwise_convolution(geometry: Geometry, x: Value, kernel: Value) -> Value:
    *window, channels, multiplier = _static_dims(kernel, geometry)
    kernel = ir.reshape(kernel, [*window, 1, channels * multiplier])
    return _convolve(x, kernel, geometry, groups=channels)


@lowers("Conv")
def general_convolution(
    x: Value,
    kernel: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Ints = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Value:
    geometry = Geometry.read(data_format, strides, padding, explicit_paddings, dilations)
    if batch_dims == 1:
        return _convolve(x, kernel, geometry, groups)
    batch, rest = ir.shape(x)[:batch_dims], ir.shape(x)[batch_dims:]
    y = _convolve(ir.reshape(x, [ir.reduce_prod(batch), rest]), kernel, geometry, groups)
    return ir.reshape(y, [batch, ir.shape(y)[1:]])


def _taps_by_phase(window: int, stride: int, dilation: int) -> ir.Array:
    """Which tap of a kernel links each input under the window to each output of a stride, or -1."""
    steps = (window - 1) * dilation // stride + 1
    limits.check_allocation([steps, stride], ir.INT64.itemsize, ModelError)
    offsets = np.arange(steps * stride).reshape(steps, stride)[::-1]
    taps = offsets // dilation
    return np.where((offsets % dilation > 0) | (taps >= window), -1, taps)


def _by_phase(x: Value, kernel: Value, taps: Sequence[ir.Array], chosen: list[ir.Array]) -> Value:
    """[batch, *space, *phases, channels], for the `chosen` phases of the first axes.

    Phases whose taps lie alike share a convolution. None has a zero tap, which would spread a NaN.
    """
    axis, rank = len(chosen), len(taps)
    if axis < rank:
        runs = itertools.groupby(taps[axis].T, lambda phase: (phase >= 0).tolist())
        parts = [_by_phase(x, kernel, taps, [*chosen, np.stack(list(run), 1)]) for _, run in runs]
        joined: Value = ir.concat(*parts, axis=1 + rank + axis)
        return joined
    *_, outer, inner = map(kernel.static_dim, range(rank + 2))
    phases = [own.shape[1] for own in chosen]
    space = [size_along(x, 1 + i) + len(own) for i, own in enumerate(chosen)]
    shape = ir.vector(size_along(x, 0), *space, *phases, outer)
    steps = [np.flatnonzero(own[:, 0] >= 0).tolist() for own in chosen]
    if not all(steps):
        return ir.zeros(shape, x.dtype)
    for i, (own, used) in enumerate(zip(chosen, steps, strict=True)):
        kernel = ir.gather(kernel, own[used], axis=2 * i)
    perm = [*range(0, 2 * rank, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank]
    kernel = ir.transpose(kernel, perm=perm)
    y = ir.conv(
        x,
        ir.reshape(kernel, [*map(len, steps), inner, math.prod(phases) * outer]),
        strides=(1,) * rank,
        dilations=[used[1] - used[0] if used[1:] else 1 for used in steps],
        padding=[(len(own) - 1 - s[0], s[-1] + 1) for own, s in zip(chosen, steps, strict=True)],
    )
    return ir.reshape(y, shape)


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2", ignore=["use_cudnn_on_gpu"])
@_with_geometry
def transposed_convolution(geometry: Geometry, shape: Value, kernel: Value, x: Value) -> Value:
    """Plain convolutions give the outputs of a stride as channels, so no zeros are spread."""
    *window, outer, _ = _static_dims(kernel, geometry)
    x, sizes, rank = geometry.enter(x), elements(shape), len(window)
    if len(sizes) > rank:
        channels = sizes.pop(1 if geometry.channels_first else -1)
        if isinstance(channels, int) and channels > outer:
            raise Unsupported("groups")
        require_equal(channels, outer, "{0} channels are asked for, but the kernel gives {1}")
        require_equal(sizes.pop(0), size_along(x, 0), "a batch of {0} is asked for, not of {1}")
    taps = list(map(_taps_by_phase, window, geometry.strides, geometry.dilations))
    y = _by_phase(x, kernel, taps, [])
    y = ir.reshape(y, [ir.shape(y)[: rank + 1], math.prod(geometry.strides) * outer])
    y = depth_to_blocks(y, geometry.strides)
    for axis, (size, width) in enumerate(zip(sizes, window, strict=True)):
        counts = geometry.count(axis, size, width), size_along(x, axis + 1)
        require_equal(*counts, message="the size asked for has {0} windows, but {1} are given")
        y = cut(y, axis + 1, geometry.padding(axis, size, width)[0], size)
    return geometry.leave(y)


def _pool(x: Value, kind: str, window: Ints, geometry: Geometry) -> Value:
    x, attrs = geometry.slide(x, window, ir.identity_of(kind, x.dtype))
    pooled: Value = ir.pool(x, kind=kind, window=window, **attrs)
    return pooled


@lowers("MaxPool", "MaxPool3D")
def max_pool(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    geometry = Geometry.read(data_format, strides, padding, explicit_paddings)
    window = _spatial("a window", ksize, geometry.channels_first)
    return geometry.leave(_pool(geometry.enter(x), "max", window, geometry))


@lowers("MaxPoolV2")
def max_pool_v2(
    x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    window, steps = tuple(static_ints(ksize)), tuple(static_ints(strides))
    return max_pool(x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@lowers("AvgPool", "AvgPool3D")
def average_pool(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Value:
    """Padding does not count towards the average."""
    geometry = Geometry.read(data_format, strides, padding)
    window = _spatial("a window", ksize, geometry.channels_first)
    wide = ir.cast(geometry.enter(x), accumulator(x.dtype))
    counts = ir.constant(math.prod(window), wide.dtype)
    if padding == "SAME":
        ones = ir.broadcast_to(ir.constant(1, wide.dtype), ir.vector(1, ir.shape(wide)[1:-1], 1))
        counts = _pool(ones, "sum", window, geometry)
    return geometry.leave(ir.cast(_pool(wide, "sum", window, geometry) / counts, x.dtype))


@lowers("ExtractImagePatches")
def extract_image_patches(
    x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str
) -> Value:
    geometry = Geometry.read("NHWC", strides, padding, dilations=rates)
    x, window = ir.with_rank(x, 4), _spatial("a window", ksizes, False)
    depth = size_along(x, 3) * math.prod(window)
    for axis in (1, 0):
        size, width = size_along(x, axis + 1), window[axis]
        starts = ir.iota(geometry.count(axis, size, width)) * geometry.strides[axis]
        offsets = ir.iota(width) * geometry.dilations[axis] - geometry.padding(axis, size, width)[0]
        x = ir.gather(x, starts[:, None] + offsets, axis=axis + 1, out_of_range="zero")
    x = ir.transpose(x, perm=[0, 1, 3, 2, 4, 5])
    return ir.reshape(x, ir.vector(ir.shape(x)[:3], depth))
