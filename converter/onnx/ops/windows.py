"""Convolutions and pools. ONNX puts channels second, and the core ops put them last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import (
    along,
    known,
    pad_or_crop,
    positions,
    require_choice,
    wide,
)
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site

Ints = tuple[int, ...]
Pads = list[tuple[Value, Value]]  # before and after each spatial axis


@dataclass(frozen=True)
class Window:
    """The attributes that all these ops share, with their defaults filled in."""

    sizes: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    auto_pad: str

    @classmethod
    def of(cls, site: Site, kernel: Value | None = None) -> "Window":
        attrs = site.node.attrs
        sizes = attrs.get("kernel_shape")
        if kernel is not None:
            kernel = ir.ensure_shape(kernel, shape=(None, None, *sizes)) if sizes else kernel
            sizes = tuple(kernel.static_dim(axis) for axis in range(2, kernel.rank))
        assert sizes is not None
        rank, auto_pad = len(sizes), attrs.get("auto_pad", b"").decode() or "NOTSET"
        require_choice("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        strides, dilations = (attrs.get(name) or (1,) * rank for name in ("strides", "dilations"))
        pads = attrs.get("pads") or (0,) * (2 * rank)
        if not rank == len(strides) == len(dilations) == len(pads) / 2 or not rank:
            raise ModelError("strides, dilations and pads must match the kernel's rank")
        if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
            raise ModelError("sizes, strides and dilations must be positive, and pads not negative")
        if auto_pad != "NOTSET" and any(pads):
            raise ModelError("pads cannot be combined with auto_pad")
        return cls(sizes, strides, dilations, pads, auto_pad)

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def span(self, axis: int) -> int:
        return (self.sizes[axis] - 1) * self.dilations[axis] + 1

    def channels_last(self, x: Value) -> Value:
        return ir.move_axis(ir.with_rank(x, self.rank + 2), 1, -1)

    def stated(self, axis: int) -> tuple[Value, Value]:
        return ir.constant(self.pads[axis]), ir.constant(self.pads[self.rank + axis])

    def shared(self, total: Value) -> tuple[Value, Value]:
        """Padding split between the two ends. SAME_UPPER puts the odd one at the far end."""
        half = total // 2
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def padding(self, x: Value) -> Pads:
        """For a tensor with its channels last."""
        if not self.auto_pad.startswith("SAME"):
            return [self.stated(axis) for axis in range(self.rank)]
        pads = []
        for axis, stride in enumerate(self.strides):
            covered = ir.constant(1) if stride == 1 else (ir.dim(x, axis + 1) - 1) % stride + 1
            pads.append(self.shared(ir.maximum(self.span(axis) - covered, 0)))
        return pads

    def overhang(self, x: Value, pads: Pads) -> list[Value]:
        """What ceil_mode adds: room for one more window, if that starts before the far padding."""
        added = []
        for axis, (stride, (before, after)) in enumerate(zip(self.strides, pads, strict=True)):
            end = ir.dim(x, axis + 1) + before
            slack = end + after - self.span(axis)
            extra = -slack % stride
            added.append(
                ir.constant(0) if stride == 1 else ir.select(slack + extra < end, extra, 0)
            )
        return added

    def slide(
        self, op: ir.Op, x: Value, pads: Pads, fill: Any, *operands: Value, **attrs: Any
    ) -> Value:
        """The core ops take only padding that is known, so any other is applied beforehand."""
        padding = [(known(before), known(after)) for before, after in pads]
        if any(width is None or width < 0 for pair in padding for width in pair):
            x, padding = pad_or_crop(x, dict(enumerate(pads, 1)), fill), [(0, 0)] * self.rank
        return op(
            x, *operands, strides=self.strides, dilations=self.dilations, padding=padding, **attrs
        )

    def pool(self, kind: str, x: Value, pads: Pads) -> Value:
        fill = ir.identity_of(kind, x.dtype)
        return self.slide(ir.pool, x, pads, fill, kind=kind, window=self.sizes)


# `Window.of` reads these.
WINDOW_ATTRIBUTES = ["kernel_shape", "strides", "dilations", "pads", "auto_pad"]


def _channels_second(y: Value, bias: Value | None = None) -> Value:
    return ir.move_axis(y if bias is None else y + ir.with_rank(bias, 1), -1, 1)


def _require_groups(group: int) -> None:
    if group < 1:
        raise ModelError("group must be positive")


@lowers("Conv", ignore=WINDOW_ATTRIBUTES)
def conv(
    site: Site, x: Value, kernel: Value, bias: Value | None = None, *, group: int = 1
) -> Value:
    _require_groups(group)
    window = Window.of(site, kernel)
    x = window.channels_last(x)
    taps = ir.transpose(kernel, perm=(*range(2, window.rank + 2), 1, 0))
    return _channels_second(
        window.slide(ir.conv, x, window.padding(x), 0, taps, groups=group), bias
    )


@lowers("ConvTranspose", ignore=WINDOW_ATTRIBUTES)
def conv_transpose(
    site: Site,
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    """A plain convolution by the mirrored kernel, of the input with zeros between its elements."""
    _require_groups(group)
    window = Window.of(site, kernel)
    x, rank, pads = window.channels_last(x), window.rank, []
    extras = output_padding or (0,) * rank
    for axis, (stride, extra) in enumerate(zip(window.strides, extras, strict=True)):
        size, span = ir.dim(x, axis + 1), window.span(axis)
        if output_shape:
            excess = (size - 1) * stride + (extra + span - output_shape[axis - rank])
            before, _ = window.shared(ir.maximum(excess, 0))
            after = excess - before
        elif window.auto_pad.startswith("SAME"):
            before, after = window.shared(ir.constant(max(extra + span - stride, 0)))
        else:
            before, after = window.stated(axis)
        x = _spread(x, axis + 1, stride)
        pads.append((span - 1 - before, span - stride + extra - after))
    inputs, outputs = ir.dim(kernel, 0) // group, ir.dim(kernel, 1)
    taps = ir.reshape(kernel, [group, inputs, outputs, *window.sizes])
    taps = ir.transpose(taps, perm=(*range(3, rank + 3), 1, 0, 2))
    taps = ir.reshape(taps, [*window.sizes, inputs, outputs * group])
    for axis in range(rank):
        taps = ir.flip(taps, axis)
    dense = Window(window.sizes, (1,) * rank, window.dilations, window.pads, window.auto_pad)
    return _channels_second(dense.slide(ir.conv, x, pads, 0, taps, groups=group), bias)


def _spread(x: Value, axis: int, stride: int) -> Value:
    """Each element, followed by `stride - 1` zeros."""
    if stride == 1:
        return x
    sizes = list(ir.shape(x))
    sizes[axis] = sizes[axis] * stride
    spaced = ir.pad_axis(ir.expand_dims(x, axes=(axis + 1,)), axis + 1, 0, stride - 1, 0)
    return ir.reshape(spaced, sizes)


def _pool_pads(window: Window, x: Value, ceil_mode: int) -> tuple[Pads, Pads]:
    """The padding that the node asks for, and the same with room for ceil_mode's last window."""
    pads = window.padding(x)
    if not ceil_mode or window.auto_pad.startswith("SAME"):
        return pads, pads
    pairs = zip(pads, window.overhang(x, pads), strict=True)
    return pads, [(before, after + extra) for (before, after), extra in pairs]


@lowers("AveragePool", ignore=WINDOW_ATTRIBUTES)
def average_pool(site: Site, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0) -> Value:
    window = Window.of(site)
    y = window.channels_last(wide(x))
    asked, pads = _pool_pads(window, y, ceil_mode)
    if count_include_pad and pads is not asked and max(window.dilations) > 1:
        overhangs = (known(a[1] - b[1]) != 0 for a, b in zip(pads, asked, strict=True))
        if any(overhangs):
            raise Unsupported(
                "count_include_pad with dilations and ceil_mode: the standard's tests and "
                "onnxruntime disagree on whether a last window's overhang counts"
            )
    counted = asked if count_include_pad else [(ir.constant(0), ir.constant(0))] * window.rank
    uncounted = [(a - c, b - d) for (a, b), (c, d) in zip(pads, counted, strict=True)]
    counts: Any = ir.product(window.sizes)
    if any(known(width) != 0 for pair in uncounted for width in pair):
        sizes = [ir.dim(y, axis) + a + b for axis, (a, b) in enumerate(counted, 1)]
        ones = ir.broadcast_to(ir.constant(1, y.dtype), [1, *sizes, 1])
        counts = ir.maximum(window.pool("sum", ones, uncounted), 1)
    return ir.cast(_channels_second(window.pool("sum", y, pads) / counts), x.dtype)


@lowers("LpPool", ignore=WINDOW_ATTRIBUTES)
def lp_pool(site: Site, x: Value, *, ceil_mode: int = 0, p: int = 2) -> Value:
    window = Window.of(site)
    y = window.channels_last(ir.power(ir.absolute(wide(x)), p))
    total = window.pool("sum", y, _pool_pads(window, y, ceil_mode)[1])
    return ir.cast(_channels_second(ir.power(total, 1 / p)), x.dtype)


@lowers("MaxPool", ignore=WINDOW_ATTRIBUTES)
def max_pool(site: Site, x: Value, *, ceil_mode: int = 0, storage_order: int = 0) -> list[Value]:
    require_choice("storage_order", storage_order, (0, 1))
    window = Window.of(site)
    y = window.channels_last(x)
    pads = _pool_pads(window, y, ceil_mode)[1]
    highest = _channels_second(window.pool("max", y, pads))
    if not site.wants(1):
        return [highest]
    x = ir.with_rank(x, window.rank + 2)
    return [highest, _winners(window, x, highest, pads, bool(storage_order))]


def _winners(window: Window, x: Value, highest: Value, pads: Pads, column_major: bool) -> Value:
    """The flat position in `x` of each window's first maximum."""
    sizes = list(ir.shape(x))[2:]
    rank = 2 + 2 * window.rank  # each spatial axis becomes two: the window, and the place in it
    seen, flat, inside = x, ir.constant(0), ir.constant(True)
    for axis, size in enumerate(sizes):
        starts = ir.iota(ir.dim(highest, axis + 2)) * window.strides[axis] - pads[axis][0]
        at = starts[:, None] + ir.iota(window.sizes[axis]) * window.dilations[axis]
        seen = ir.gather(seen, at, axis=2 + 2 * axis, out_of_range="zero")
        at = along(at, 3 + 2 * axis, rank)
        flat, inside = flat * size + at, inside & (at >= 0) & (at < size)
    places = range(3, rank, 2)
    wins = inside & ~(seen < ir.expand_dims(highest, axes=places))
    first = ir.reduce_min(ir.select(wins, flat, ir.END), places)
    plane = positions(highest, 0) * ir.dim(x, 1) + positions(highest, 1)
    return plane * ir.reduce_prod(ir.shape(x)[2:]) + (
        _to_column_major(first, sizes) if column_major else first
    )


def _to_column_major(flat: Value, sizes: Sequence[Value]) -> Value:
    result = ir.constant(0)
    for size in reversed(sizes):
        result, flat = result * size + flat % size, flat // size
    return result


@lowers("MaxUnpool", ignore=WINDOW_ATTRIBUTES)
def max_unpool(site: Site, x: Value, indices: Value, shape: Value | None = None) -> Value:
    window = Window.of(site)
    sizes = list(ir.shape(ir.with_rank(x, window.rank + 2)))
    for axis, stride in enumerate(window.strides):
        before, after = window.stated(axis)
        sizes[axis + 2] = (sizes[axis + 2] - 1) * stride + window.span(axis) - before - after
    target = ir.vector(*sizes) if shape is None else shape
    empty = ir.zeros([ir.reduce_prod(target)], x.dtype)
    return ir.reshape(ir.scatter_nd(empty, ir.flatten(indices)[:, None], ir.flatten(x)), target)
