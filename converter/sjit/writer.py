"""A module to a .sjit file."""

import base64
import json
import os
from typing import Any, BinaryIO

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.atomic import atomic_path
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Graph, Module, Spec, TensorType, Value
from sparsejit.converter.sjit.container import ContainerWriter
from sparsejit.converter.sjit.reader import read_module
from sparsejit.converter.sjit.tensors import write_tensor


def write_sjit(module: Module, path: str | os.PathLike[str]) -> None:
    """Write the file, which gets its name only once it has been read back."""
    ir.validate(module.graph)
    with atomic_path(path) as staged:
        with staged.open("wb") as stream:
            write_stream(module, stream)
        try:
            read_module(staged, mapped=True)  # so that the weights are not held twice
        except ModelError as error:
            raise ModelError(f"the model cannot be saved as .sjit: {error}") from None


def write_stream(module: Module, stream: BinaryIO) -> None:
    container = ContainerWriter(stream)
    index = _Encoder(container).module(module)
    if module.programs is not None:
        stamp, code = module.programs
        index["programs"] = {"stamp": stamp, "offset": container.add_block(code), "size": len(code)}
    container.finish(json.dumps(index, separators=(",", ":"), default=int).encode())


class _Encoder:
    """Builds the index, and writes each array when it first meets it."""

    def __init__(self, container: ContainerWriter) -> None:
        self._container = container
        self._tensors: list[dict[str, Any]] = []
        self._tensor_numbers: dict[int, int] = {}  # by id; the module keeps the arrays alive
        self._constants: dict[Value, int] = {}

    def module(self, module: Module) -> dict[str, Any]:
        return {
            "inputs": [self._spec(name, spec) for name, spec in module.inputs.items()],
            "outputs": [self._spec(name, spec) for name, spec in module.outputs.items()],
            "signature": module.signature,
            "graph": self._graph(module.graph),
            "constants": [
                {"tensor": self._tensor(value.static()), "weight_name": value.weight_name}
                for value in self._constants
            ],
            "tensors": self._tensors,
            "layer_names": dict(module.layer_names),
        }

    def _spec(self, name: str, spec: Spec) -> dict[str, Any]:
        optional = {"keys": spec.keys, "name_in_file": spec.name_in_file}
        return {
            "name": name,
            **_type(spec),
            "sparse": spec.sparse,
            "aliases": spec.aliases,
            "default": None if spec.default is None else self._tensor(spec.default),
            "dim_names": spec.dim_names,
        } | {key: value for key, value in optional.items() if value is not None}

    def _graph(self, graph: Graph) -> dict[str, Any]:
        defined = [*graph.inputs, *(output for node in graph.nodes for output in node.outputs)]
        numbers = {value: number for number, value in enumerate(defined)}

        def reference(value: Value) -> int:
            if value.data is None:
                return numbers[value]
            return ~self._constants.setdefault(value, len(self._constants))

        nodes = [
            {
                "op": node.op,
                "inputs": [reference(value) for value in node.inputs],
                "attrs": {name: self._attribute(attr) for name, attr in node.attrs.items()},
                "outputs": [_type(value) for value in node.outputs],
                "source": node.source._asdict(),
            }
            for node in graph.nodes
        ]
        return {
            "inputs": [_type(value) for value in graph.inputs],
            "nodes": nodes,
            "outputs": [reference(value) for value in graph.outputs],
        }

    def _attribute(self, attr: Any) -> Any:
        match attr:
            case None | bool() | int() | str():
                return attr
            case float():
                return {"float": attr.hex()}
            case bytes():
                return {"bytes": base64.b64encode(attr).decode()}
            case tuple():
                return [self._attribute(item) for item in attr]
            case np.dtype():
                return {"dtype": ir.dtype_name(attr)}
            case np.ndarray():
                return {"tensor": self._tensor(attr)}
            case TensorType():
                return {"type": _type(attr)}
            case Graph():
                return {"graph": self._graph(attr)}
        raise ModelError(f"an attribute of type {type(attr).__name__} cannot be saved")

    def _tensor(self, array: Array) -> int:
        if id(array) not in self._tensor_numbers:
            self._tensor_numbers[id(array)] = len(self._tensors)
            self._tensors.append(write_tensor(self._container, np.asarray(array)))
        return self._tensor_numbers[id(array)]


def _type(typed: Value | TensorType | Spec) -> dict[str, Any]:
    return {"dtype": ir.dtype_name(typed.dtype), "shape": typed.shape}
