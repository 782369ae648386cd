"""A user's function on strings, which is called on the host with NumPy arrays of exact sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.containers.parts import Container
from jax_kernels.runtime.calling.conversion import as_array
from jax_kernels.runtime.custom_ops.definition import CONTAINERS, BoundName, CustomOp, kind_of
from sparsejit.converter import ir
from sparsejit.converter.custom import Storage, array_dims, grouped
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Array, Node, TensorType
from sparsejit.converter.ir.interpreter import Step, located

_ANY_NAME = "input ''"  # how `as_array` begins a message


def host_step(node: Node) -> Step:
    name, attrs = node.attrs["name"], dict(node.attrs["attrs"])
    if not isinstance(name, BoundName):
        raise ModelError(f"the op '{name}' is not registered")

    def step(*operands: Array) -> tuple[Array, ...]:
        try:
            return conformed(name.op, call(name.op, operands, attrs), node.attrs["results"])
        except ModelError as error:
            raise located(error, node) from None

    return step


def call(op: CustomOp, operands: Sequence[Array], attrs: Mapping[str, Any]) -> list[Any]:
    """The tensors of the outputs, as the function gives them."""
    arguments = {}
    for name, parts in grouped(op.inputs, operands).items():
        # Copies, since an operand may be a constant, or the caller's own array.
        storage, arrays = op.inputs[name], [np.array(part) for part in parts]
        if storage is Storage.DENSE:
            shape, arguments[name] = arrays[0].shape, arrays[0]
        else:
            shape = tuple(arrays.pop().tolist())
            if misfit := _misfit(storage, arrays, shape):
                raise InputError(f"input '{name}' of {op} {misfit}")
            arguments[name] = CONTAINERS[storage](*arrays, shape)
        arguments |= op.sizes_wanted(name, next(iter(arrays[-1].shape), 0), shape)
    returned = op.invoke(arguments | op.decoded(attrs))
    op.require_outputs(returned, optional=())
    return [part for name in op.outputs for part in _parts(op, name, returned[name])]


def conformed(op: CustomOp, parts: Sequence[Any], types: Sequence[TensorType]) -> tuple[Array, ...]:
    """As arrays of the node's types. No value may change beyond float rounding."""
    results = []
    for name, pairs in grouped(op.outputs, zip(parts, types, strict=True)).items():
        storage, arrays = op.outputs[name], []
        for label, (part, type) in zip(storage.value, pairs, strict=True):
            try:
                arrays.append(_converted(part, type))
            except InputError as error:
                what = f"output '{name}'" if len(pairs) == 1 else f"'{name}.{label}'"
                raise ModelError(f"{what} of {op}{str(error).removeprefix(_ANY_NAME)}") from None
        if len(arrays) > 1 and (misfit := _misfit(storage, arrays[:-1], arrays[-1].tolist())):
            raise ModelError(f"output '{name}' of {op} {misfit}")
        results += arrays
    return tuple(results)


def evident_dtype(part: Any) -> np.dtype | None:
    """None if nothing shows it, as for `[]`. Python's numbers are int64 and float32."""
    if isinstance(part, bytes | str):
        return ir.STRING
    dtype = np.dtype(getattr(part, "dtype", object))
    if dtype.kind not in "OSUT":
        return dtype if np.size(part) or dtype != ir.FLOAT64 else None
    items = np.asarray(part, object).ravel().tolist()
    if not items:
        return ir.STRING if dtype.kind != "O" else None
    if isinstance(items[0], np.number | np.bool_):
        return np.result_type(*{type(item) for item in items} & set(np.ScalarType))
    numbers = {bool: ir.BOOL, int: ir.INT64, float: ir.FLOAT32}
    kinds = set(map(type, items))
    return numbers[max(kinds, key=[*numbers].index)] if kinds <= numbers.keys() else ir.STRING


def _converted(part: Any, type: TensorType) -> Array:
    array = as_array("", part, type)
    given = np.dtype(getattr(part, "dtype", object))
    if array.size and given.kind not in "OSUT" and _family(given) != _family(type.dtype):
        raise InputError(f" must be {type}, not {given}")
    return np.array(array, order="C")  # a copy, since the function may keep and change its own


def _family(dtype: np.dtype) -> str:
    return "f" if ir.is_float(dtype) else dtype.kind.replace("u", "i")


def _parts(op: CustomOp, name: str, result: Any) -> list[Any]:
    container = CONTAINERS.get(op.outputs[name])
    if container is None and not isinstance(result, Container | Mapping | None):
        return [result]
    if container is not None and isinstance(result, container):
        return list(result)
    wanted = f"a {container.__name__}" if container else "an array"
    raise ModelError(f"output '{name}' of {op} must be {wanted}, not {kind_of(result)}")


def _misfit(storage: Storage, arrays: Sequence[Array], shape: Sequence[int]) -> str:
    found = [array.shape for array in arrays]
    if found == array_dims(storage, len(arrays[-1]), shape):
        return ""
    listed = ", ".join(f"{k} {list(v)}" for k, v in zip(storage.value, found, strict=False))
    return f"has arrays that do not fit its shape {list(shape)}: {listed}"
