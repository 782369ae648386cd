"""Ops that make a tensor from next to nothing."""

from typing import Any

import numpy as np

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import along, wide
from sparsejit.converter.onnx.registry import lowers, refuse
from sparsejit.converter.onnx.scope import Site
from sparsejit.converter.onnx.tensors import Sparse, dtype_of

_LITERALS: dict[str, np.dtype] = {"float": ir.FLOAT32, "int": ir.INT64, "string": ir.STRING}


@lowers("Constant", ignore=[f"value_{kind}{s}" for kind in _LITERALS for s in ("", "s")])
def constant(site: Site, *, value: Array | None = None, sparse_value: Sparse | None = None) -> Any:
    if len(site.node.attrs) != 1:
        raise Unsupported("malformed node: it must have exactly one value")
    if value is not None or sparse_value is not None:
        return sparse_value or ir.constant(value)
    ((name, literal),) = site.node.attrs.items()
    return ir.constant(literal, _LITERALS[name.removeprefix("value_").removesuffix("s")])


@lowers("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    if shape.constant is not None:
        limits.check_allocation(shape.constant.ravel(), fill.itemsize, ModelError)
    return ir.broadcast_to(fill, shape)


@lowers("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = ir.shared_dtype("Range", start, limit, delta, kinds="if")
    stash = (
        ir.INT64 if ir.is_integer(dtype) else dtype_of(stash_type) if dtype.itemsize == 2 else dtype
    )
    start, limit, delta = (ir.cast(ir.scalar(x), stash) for x in (start, limit, delta))
    ir.check(ir.not_equal(delta, 0), message="delta must not be 0")
    if ir.is_float(dtype):
        span = ir.cast(limit - start, ir.FLOAT64)
        count = ir.int64(ir.ceil(span / ir.cast(delta, ir.FLOAT64)))
    elif delta.constant is not None and delta.constant.item() == 1:
        count = limit - start
    else:
        count = -((start - limit) // ir.select(ir.equal(delta, 0), 1, delta))
    return ir.cast(ir.arange(start, ir.maximum(count, 0), delta), dtype)


@lowers("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = (ir.iota(size) for size in ir.shape(ir.with_rank(x, 2)))
    diagonal = ir.equal(columns - rows[:, None], k)
    return ir.cast(diagonal, x.dtype if dtype is None else dtype_of(dtype))


@lowers("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, wanted = ir.int64(ir.scalar(depth)), ir.int64(wide(indices))
    ir.check(count > 0, count, message="depth must be positive, not {0}")
    ir.check(ir.equal(ir.size(values), 2), message="values must hold an off and an on value")
    wanted = ir.expand_dims(ir.select(wanted < 0, wanted + count, wanted), axes=(axis,))
    classes = along(ir.iota(count), axis, -axis if axis < 0 else wanted.rank)
    return ir.select(ir.equal(wanted, classes), values[1], values[0])


@lowers("Dropout", ignore=["seed", "ratio"])  # neither matters unless it is training
def dropout(x: Value, ratio: Value | None = None, training: Value | None = None) -> list[Value]:
    drops = training is not None and training.static().item()
    if drops and (ratio is None or ratio.static().item() != 0):
        raise Unsupported(f"training mode: {_NOT_REPRODUCIBLE}")
    return [x, ir.broadcast_to(True, ir.shape(x))]


# Only the plain form, with no seed or other attribute: it is how an exported model draws numbers.
@lowers("RandomUniformLike")
def random_uniform_like(like: Value) -> Value:
    return _fresh_like(like, "uniform")


@lowers("RandomNormalLike")
def random_normal_like(like: Value) -> Value:
    return _fresh_like(like, "normal")


def _fresh_like(like: Value, distribution: str) -> Value:
    dtype = ir.shared_dtype("a random op", like, kinds="f")
    numbers: Value = ir.random(ir.shape(like), dtype=dtype, distribution=distribution)
    return numbers


_NOT_REPRODUCIBLE = "random numbers cannot be checked against another runtime's"
refuse(
    _NOT_REPRODUCIBLE,
    "Bernoulli Multinomial RandomNormal RandomUniform",
)
