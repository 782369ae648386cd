"""Resize and Upsample, one axis at a time. Where sizes are known, the coordinates fold away."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.sizes import size_origin
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import (
    along,
    choose,
    known,
    require_choice,
    wide,
)
from sparsejit.converter.onnx.registry import lowers

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda at: ir.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: ir.floor(at + 0.5),
    "floor": ir.floor,
    "ceil": ir.ceil,
}


def _real(x: Any) -> Value:
    """Coordinates are float32, as in onnxruntime, so that "nearest" settles ties as it does."""
    return ir.cast(x, ir.FLOAT32)


@dataclass(frozen=True)
class _Axis:
    index: int
    size: Value  # of the result
    scale: Value
    region: tuple[Value, Value] | None = None

    def sources(self, length: Value, transform: str) -> Value:
        """Where each element of the result lies in the input."""
        at, size, length = _real(ir.iota(self.size)), _real(self.size), _real(length)
        if transform == "asymmetric":
            return at / self.scale
        if transform in ("align_corners", "tf_crop_and_resize"):
            start, end = self.region or (_real(0), _real(1))
            spread = at * (end - start) * (length - 1) / ir.maximum(size - 1, 1)
            lone = 0 if self.region is None else (end - start) * (length - 1) / 2
            return start * (length - 1) + ir.select(size > 1, spread, lone)
        centres = (at + 0.5) / self.scale
        if transform == "half_pixel_symmetric":
            return length / 2 * (1 - size / (self.scale * length)) + centres - 0.5
        if transform == "pytorch_half_pixel":
            return ir.select(size > 1, centres - 0.5, 0)
        return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5


def _by_scales(x: Value, axes: list[int], scales: list[float]) -> list[_Axis]:
    found = []
    for axis, scale in zip(axes, scales, strict=True):
        if not 0 < scale < 2**31:
            raise ModelError(f"cannot resize by a scale of {scale}")
        length = ir.dim(x, axis)
        if scale.is_integer():
            size = length * int(scale)
        elif (1 / scale).is_integer():
            size = length // int(min(1 / scale, 2**62))
        else:
            size = ir.int64(_real(length) * scale)
        found.append(_Axis(axis, length if scale == 1 else size, _real(scale)))
    return found


def _by_sizes(x: Value, axes: list[int], sizes: Value, policy: str) -> list[_Axis]:
    lengths = ir.vector(*(ir.dim(x, axis) for axis in axes))
    if policy != "stretch":
        pick = choose("policy", policy, {"not_larger": ir.reduce_min, "not_smaller": ir.reduce_max})
        scale = pick(_real(sizes) / _real(lengths))
        rounded = ir.int64(_real(lengths) * scale + 0.5)
        return [_Axis(axis, rounded[i], scale) for i, axis in enumerate(axes)]
    ir.check(ir.equal(ir.size(sizes), len(axes)), message=f"sizes must hold {len(axes)} numbers")
    found = []
    for i, axis in enumerate(axes):
        size, length = sizes[i], lengths[i]
        kept = size_origin(sizes, i) == (x, axis) or known(size - length) == 0
        scale = _real(1) if kept else _real(size) / _real(length)
        found.append(_Axis(axis, length if kept else size, scale))
    return found


def _is_identity(axis: _Axis) -> bool:
    region = [None if end.constant is None else end.constant.item() for end in axis.region or ()]
    return axis.scale.constant == 1 and region in ([], [0, 1])


def _cubic(distance: Value, a: float) -> Value:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return ir.select(distance <= 1, near, ir.select(distance < 2, far, 0))


def _interpolate(
    x: Value, axis: _Axis, at: Value, cubic: float | None, antialias: bool, exclude_outside: bool
) -> Value:
    length = ir.dim(x, axis.index)
    squeeze = min(axis.scale.static().item(), 1.0) if antialias else 1.0
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    taps = ir.int64(ir.floor(at))[:, None] + (ir.iota(2 * reach) + (1 - reach))
    distance = ir.absolute(_real(taps) - at[:, None]) * squeeze
    weights = ir.maximum(1 - distance, 0) if cubic is None else _cubic(distance, cubic)
    if exclude_outside:
        weights = ir.select((taps >= 0) & (taps < length), weights, 0)
    if exclude_outside or antialias:
        weights = ir.divide_no_nan(weights, ir.reduce_sum(weights, 1, True))
    seen = ir.gather(x, ir.clip(taps, 0, length - 1), axis=axis.index)
    weights = along(ir.cast(weights, x.dtype), axis.index + 1, seen.rank)
    return ir.reduce_sum(seen * weights, axis.index + 1)


@lowers("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    transform = coordinate_transformation_mode
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("coordinate_transformation_mode", transform, _TRANSFORMS)
    rounding = choose("nearest_mode", nearest_mode, _ROUNDINGS)
    if transform == "tf_half_pixel_for_nn" and (mode != "nearest" or "ceil" in nearest_mode):
        raise Unsupported(f"{transform} that would also shift the axes it does not resize")
    chosen = [ir.normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    scales, sizes = (None if v is None or v.shape == (0,) else v for v in (scales, sizes))
    if scales is not None and sizes is None:
        plan = _by_scales(x, chosen, [*map(float, scales.static())])
    elif sizes is not None and scales is None:
        plan = _by_sizes(x, chosen, sizes, keep_aspect_ratio_policy)
    else:
        raise ModelError("it needs either scales or sizes")
    if transform == "tf_crop_and_resize":
        if roi is None:
            raise ModelError("tf_crop_and_resize needs a region")
        ends = _real(roi if roi.data is None else ir.constant(roi.data))
        regions = ((ends[i], ends[len(plan) + i]) for i in range(len(plan)))
        plan = [_Axis(a.index, a.size, a.scale, r) for a, r in zip(plan, regions, strict=True)]
    y = x if mode == "nearest" else wide(x) if ir.is_float(x.dtype) else ir.cast(x, ir.FLOAT64)
    outside = ir.constant(False)
    for axis in (axis for axis in plan if not _is_identity(axis)):
        length = ir.dim(x, axis.index)
        at = axis.sources(length, transform)
        if mode == "nearest":
            y = ir.gather(y, ir.clip(ir.int64(rounding(at)), 0, length - 1), axis=axis.index)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, axis, at, cubic, bool(antialias), bool(exclude_outside))
        if axis.region is not None:
            outside = outside | along((at < 0) | (at > _real(length - 1)), axis.index, x.rank)
    if transform == "tf_crop_and_resize":
        y = ir.select(outside, ir.cast(extrapolation_value, y.dtype), y)
    if y.dtype != x.dtype and ir.is_integer(x.dtype):
        y = ir.clip(ir.rint(y), *map(float, ir.finite_range(x.dtype)))
    return ir.cast(y, x.dtype)


@lowers("Resize", "Upsample")
def upsample(
    x: Value, factors: Value | None = None, *, scales: tuple[float, ...] = (), mode: str = "nearest"
) -> Value:
    """Before opset 11. As in onnxruntime, "nearest" rounds down to enlarge and up to shrink."""
    listed = scales if factors is None else factors.static().tolist()
    for axis, scale in zip(range(x.rank), listed, strict=True):
        x = resize(
            x,
            scales=ir.constant([scale], ir.FLOAT32),
            axes=(axis,),
            mode="linear" if mode == "bilinear" else mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x
