"""A user's function, and the convention by which it is called."""

from __future__ import annotations

import dataclasses
import inspect
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from jax_kernels.containers import CSRMatrix, RowSparseTensor, SparseTensor
from jax_kernels.ops import calling
from sparsejit.converter import ir
from sparsejit.converter.custom import Storage, array_dims
from sparsejit.converter.errors import Error, InputError, ModelError

CONTAINERS: Mapping[Storage, Any] = {
    Storage.COO: SparseTensor,
    Storage.CSR: CSRMatrix,
    Storage.ROW_SPARSE: RowSparseTensor,
}
_UNBOUNDED = np.iinfo(np.int64).max


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Operand:
    """An input or an output: its arrays, and where they are padded, how much of them is real."""

    arrays: list[Any]
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    count: Any = None  # of the entries. For a dense output, of the rows.
    true_shape: tuple[Any, ...] | None = None


class CustomOp:
    """The function's parameters are its inputs, what it asks of the runtime, and attributes."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        inputs: Mapping[str, Storage],
        outputs: Mapping[str, Storage],
        example: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.function, self.example = name, function, example
        self.inputs, self.outputs = dict(inputs), dict(outputs)
        signature = inspect.signature(function)
        try:
            signature.bind_partial(**self.inputs)
        except TypeError as error:
            raise Error(f"{self} must take the inputs {list(inputs)} by name: {error}") from None
        parameters = signature.parameters.values()
        self.takes_any_attribute = any(p.kind == p.VAR_KEYWORD for p in parameters)
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        self.supplied = {*inputs, *(_companions(inputs) & named.keys())}
        self.attributes = {key: p for key, p in named.items() if key not in self.supplied}

    def __str__(self) -> str:
        return f"the function registered for '{self.name}'"

    @property
    def signature(self) -> str:
        sides = (self.inputs.values(), self.outputs.values())
        return " -> ".join(f"({', '.join(storage.name for storage in side)})" for side in sides)

    def wants(self, name: str, what: str) -> bool:
        """Whether the function asks for the "count" or the "shape" of an input."""
        return f"{name}_{what}" in self.supplied and f"{name}_{what}" not in self.inputs

    def pads(self, name: str, rank: int) -> list[bool]:
        """Whether the function copes with padding: in an input's entries, then on each axis."""
        counted, shaped = self.wants(name, "count"), self.wants(name, "shape")
        rows = counted and self.inputs[name] is Storage.DENSE
        return [counted, *(shaped or (rows and not axis) for axis in range(rank))]

    def wants_capacity(self, attrs: Mapping[str, Any]) -> bool:
        return "capacity" in self.attributes and "capacity" not in attrs

    def __call__(
        self, operands: Mapping[str, Operand], attrs: Mapping[str, Any], capacity: int | None
    ) -> tuple[checkify.Error, dict[str, Operand]]:
        """Raises InputError if the function raises, and ModelError if its outputs are wrong."""
        extras = self.decoded(attrs)
        if capacity is not None:
            extras["capacity"] = capacity

        def run() -> dict[str, Operand]:
            return self._results(self.invoke(self._arguments(operands) | extras))

        return checkify.checkify(run)()

    def invoke(self, arguments: Mapping[str, Any]) -> Any:
        try:
            return self.function(**arguments)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self} raised {_summary(error)}") from error

    def decoded(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._attribute(key, attr) for key, attr in attrs.items()}

    def sizes_wanted(self, name: str, count: Any, shape: Any) -> dict[str, Any]:
        sizes = {"count": count, "shape": shape}
        return {f"{name}_{what}": sizes[what] for what in sizes if self.wants(name, what)}

    def require_outputs(self, returned: Any, optional: Collection[str]) -> None:
        wanted = f"{self} must return a dict of the outputs {list(self.outputs)}"
        if not isinstance(returned, Mapping):
            raise ModelError(f"{wanted}, not {kind_of(returned)}")
        if not self.outputs.keys() <= returned.keys() <= {*self.outputs, *optional}:
            raise ModelError(f"{wanted}, not of {list(returned)}")

    def _attribute(self, key: str, attr: Any) -> Any:
        """Files hold text as bytes, which would compare unequal to any `str` without a word."""
        if isinstance(attr, tuple):
            return tuple(self._attribute(key, item) for item in attr)
        parameter = self.attributes.get(key)
        if not isinstance(attr, bytes) or (parameter and "bytes" in str(parameter.annotation)):
            return attr
        return attr.decode(errors="surrogateescape")

    def _arguments(self, operands: Mapping[str, Operand]) -> dict[str, Any]:
        arguments = {}
        for name, x in operands.items():
            arrays, container = map(jnp.asarray, x.arrays), CONTAINERS.get(self.inputs[name])
            arguments[name] = container(*arrays, x.shape) if container else next(arrays)
            arguments |= self.sizes_wanted(name, x.count, x.true_shape)
        return arguments

    def _results(self, returned: Any) -> dict[str, Operand]:
        self.require_outputs(returned, optional=_companions(self.outputs))
        sizes = {key: size for key, size in returned.items() if key not in self.outputs}
        results = {}
        for name, storage in self.outputs.items():
            try:
                count, true_shape = sizes.get(f"{name}_count"), sizes.get(f"{name}_shape")
                results[name] = _sized(
                    storage, _unpacked(storage, returned[name]), count, true_shape
                )
            except Error as error:
                raise ModelError(f"output '{name}' of {self} {error}") from None
        return results


class BoundName(str):
    """A node's `name`, with the op that it stood for when the model was loaded.

    It passes through every rewrite of the graph, and a file keeps the text alone. So a model never
    changes its answers because a name is registered anew.
    """

    op: CustomOp

    @classmethod
    def of(cls, op: CustomOp) -> BoundName:
        name = cls(op.name)
        name.op = op
        return name


def _companions(names: Mapping[str, Storage]) -> set[str]:
    return {f"{name}_{what}" for name in names for what in ("count", "shape")}


def kind_of(value: Any) -> str:
    return "an array" if isinstance(value, jax.Array | np.ndarray) else f"a {type(value).__name__}"


def _summary(error: Exception) -> str:
    """With the line of the user's function, since a refusal at load carries no traceback."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    where = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}{where}"


def _unpacked(storage: Storage, result: Any) -> Operand:
    if storage is Storage.DENSE:
        if not isinstance(result, jax.Array | np.ndarray | np.generic | int | float):
            raise ModelError(f"must be an array, not {kind_of(result)}")
        array = _numeric(result)
        return Operand([array], array.shape)
    if not isinstance(result, CONTAINERS[storage]):
        raise ModelError(f"must be a {CONTAINERS[storage].__name__}, not {kind_of(result)}")
    *parts, given_shape = result
    arrays, true_shape = list(map(_numeric, parts)), None
    if calling.is_traced(given_shape) and given_shape.ndim == 1:
        shape, true_shape = (_UNBOUNDED,) * len(given_shape), tuple(given_shape)
    else:
        shape = result.shape
    found = [array.shape for array in arrays]
    ranked = {Storage.CSR: len(shape) == 2, Storage.ROW_SPARSE: len(shape) > 0}.get(storage, True)
    if not ranked or not found[-1] or found != array_dims(storage, found[-1][0], shape):
        listed = ", ".join(f"{k} {list(v)}" for k, v in zip(storage.value, found, strict=False))
        raise ModelError(f"has arrays that do not fit its shape {list(shape)}: {listed}")
    return Operand(arrays, shape, None, true_shape)


def _numeric(array: Any) -> jax.Array:
    dtype = getattr(array, "dtype", ir.INT64)
    if dtype not in ir.DTYPES.values() or dtype == ir.STRING:
        raise ModelError(f"holds {dtype}, which is not supported")
    return jnp.asarray(array)


def _sized(storage: Storage, result: Operand, count: Any, true_shape: Any) -> Operand:
    if (
        count is not None
        and storage is Storage.DENSE
        and (true_shape is not None or not result.shape)
    ):
        raise ModelError("cannot have a count, since it is a scalar or is given a shape")
    true_shape = result.true_shape if true_shape is None else true_shape
    if true_shape is not None:
        listed = isinstance(true_shape, tuple | list) or np.ndim(true_shape) == 1
        if not listed or len(true_shape) != len(result.shape):
            raise ModelError(f"has rank {len(result.shape)}, so its shape needs as many sizes")
        true_shape = tuple(map(_size, true_shape))
    return Operand(result.arrays, result.shape, None if count is None else _size(count), true_shape)


def _size(size: Any) -> Any:
    is_array = isinstance(size, jax.Array | np.ndarray | np.generic)
    if type(size) is not int and not (is_array and not size.ndim and size.dtype.kind in "iu"):
        raise ModelError(f"has a count or a size that is not one integer: {size!r}")
    return size
