"""A .sjit file to a module. A valid checksum vouches for nothing that the file claims."""

import base64
import dataclasses
import os
import reprlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Graph, Module, Node, Source, Spec, TensorType, Value
from sparsejit.converter.ir.graph import CompiledPrograms, has_distinct_names
from sparsejit.converter.sjit.container import ContainerReader
from sparsejit.converter.sjit.schema import checked_attributes, dtype_field, field, shape_field
from sparsejit.converter.sjit.tensors import read_tensor

_Item = TypeVar("_Item")

LARGEST_COPIED = 4 << 30  # bytes. A larger file may not fit in memory, so it is mapped.


def read_sjit(path: str | os.PathLike[str]) -> Module:
    """The module in the file. Raises ModelError on a bad file."""
    try:
        mapped = os.path.getsize(path) > LARGEST_COPIED
        module = read_module(Path(path), mapped)
    except OSError as error:
        raise ModelError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except ModelError as error:
        raise type(error)(f"cannot read {os.fspath(path)}: {error}") from None
    if mapped:
        warnings.warn(
            f"{os.fspath(path)} is over {LARGEST_COPIED >> 30} GiB, so it is mapped into memory, "
            "not read. While the model is loaded, replace the file only by renaming another over "
            "it: writing into it changes the answers, or kills the process.",
            RuntimeWarning,
            stacklevel=1,
        )
    return module


def read_module(path: Path, mapped: bool) -> Module:
    if path.exists() and not path.is_file():
        raise ModelError("it is not a regular file")
    with path.open("rb") as stream:
        return read_stream(stream, mapped)


def read_stream(stream: BinaryIO, mapped: bool = False) -> Module:
    with ContainerReader(stream, mapped) as container:
        index = container.index
        tensors = [read_tensor(container, entry) for entry in field(index, "tensors", list)]
        programs = None
        if (entry := field(index, "programs", dict | None)) is not None:
            code = container.block(field(entry, "offset", int), field(entry, "size", int))
            programs = CompiledPrograms(field(entry, "stamp", dict), code)
    module = dataclasses.replace(_Decoder(index, tensors).module(index), programs=programs)
    ir.validate(module.graph)
    _check_specs("inputs", module.inputs, module.graph.inputs)
    _check_specs("outputs", module.outputs, module.graph.outputs)
    return module


class _Decoder:
    def __init__(self, index: Any, tensors: list[ir.Array]) -> None:
        self._tensors = tensors
        self._constants = [self._constant(entry) for entry in field(index, "constants", list)]
        self._nodes_left = limits.max_nodes()
        self._max_depth = limits.max_nesting()

    def module(self, index: Any) -> Module:
        inputs, outputs = (self._specs(field(index, key, list)) for key in ("inputs", "outputs"))
        graph = self._graph(field(index, "graph", dict), 0)
        named = field(index, "layer_names", dict | None) or {}
        names = {key: field(named, key, str) for key in named}
        signature = field(index, "signature", str | None)
        return Module(graph, inputs, outputs, signature, layer_names=names)

    def _tensor(self, entry: Any, key: str) -> ir.Array:
        return _item("tensor", self._tensors, field(entry, key, int))

    def _constant(self, entry: Any) -> Value:
        data = self._tensor(entry, "tensor")
        name = field(entry, "weight_name", str | None)
        return ir.constant(data) if name is None else ir.weight(data, name)

    def _specs(self, entries: list[Any]) -> dict[str, Spec]:
        specs = {field(entry, "name", str): self._spec(entry) for entry in entries}
        if len(specs) < len(entries) or not has_distinct_names(specs):
            raise ModelError("two inputs, or two outputs, have the same name")
        return specs

    def _spec(self, entry: Any) -> Spec:
        default = None if entry.get("default") is None else self._tensor(entry, "default")
        keys = field(entry, "keys", list[int] | list[str] | None)
        spec = Spec(
            dtype_field(entry),
            shape_field(entry),
            bool(field(entry, "sparse", bool)),
            tuple(field(entry, "aliases", list[str])),
            default,
            tuple(field(entry, "dim_names", list[str | None])),
            None if keys is None else tuple(keys),
            field(entry, "name_in_file", str | None),
        )
        if keys is not None and not _has_a_key_for_each_column(spec, keys):
            raise ModelError(f"the keys of '{entry['name']}' do not name the columns of {spec}")
        if default is not None and not _fits(TensorType(default.dtype, default.shape), spec):
            raise ModelError(f"the default of '{entry['name']}' is not of type {spec}")
        return spec

    def _graph(self, entry: Any, depth: int) -> Graph:
        inputs = [Value(_type(type)) for type in field(entry, "inputs", list)]
        values = [*inputs]

        def used(record: Any, key: str) -> list[Value]:
            return [
                _item("value", values, n) if n >= 0 else _item("constant", self._constants, ~n)
                for n in field(record, key, list[int])
            ]

        records = field(entry, "nodes", list)
        self._nodes_left -= len(records)
        if self._nodes_left < 0:
            raise ModelError(f"it has over {limits.max_nodes():,} nodes (see SPARSEJIT_MAX_NODES)")
        nodes = []
        for record in records:
            nodes.append(self._node(record, used(record, "inputs"), depth))
            values += nodes[-1].outputs
        return Graph(inputs, nodes, used(entry, "outputs"))

    def _node(self, record: Any, inputs: list[Value], depth: int) -> Node:
        op, source = field(record, "op", str), field(record, "source", dict)
        attrs = {k: self._attribute(v, depth) for k, v in field(record, "attrs", dict).items()}
        return Node(
            op,
            tuple(inputs),
            checked_attributes(op, attrs),
            tuple(Value(_type(type)) for type in field(record, "outputs", list)),
            Source(field(source, "name", str), field(source, "op", str)),
        )

    def _attribute(self, attr: Any, depth: int, nested: int = 0) -> Any:
        if max(depth + isinstance(attr, dict), nested) > self._max_depth + 1:
            raise ModelError(f"it nests over {self._max_depth} deep (see SPARSEJIT_MAX_NESTING)")
        try:
            match attr:
                case None | bool() | int() | str():
                    return attr
                case list():
                    return tuple(self._attribute(item, depth, nested + 1) for item in attr)
                case {"float": str(text)}:
                    return float.fromhex(text)
                case {"bytes": str(text)}:
                    return base64.b64decode(text, validate=True)
                case {"dtype": _}:
                    return dtype_field(attr)
                case {"tensor": _}:
                    return self._tensor(attr, "tensor")
                case {"type": type}:
                    return _type(type)
                case {"graph": graph} if not nested:
                    return self._graph(graph, depth + 1)
        except (ValueError, OverflowError):
            pass
        raise ModelError(f"{reprlib.repr(attr)} is not an attribute")


def _has_a_key_for_each_column(spec: Spec, keys: list[Any]) -> bool:
    is_matrix = not spec.sparse and spec.dtype == ir.FLOAT32 and len(spec.shape or ()) == 2
    return is_matrix and 0 < len(keys) == len(set(keys)) and (spec.shape or ())[1] == len(keys)


def _type(entry: Any) -> TensorType:
    return TensorType(dtype_field(entry), shape_field(entry))


def _item(what: str, items: Sequence[_Item], number: int) -> _Item:
    if not 0 <= number < len(items):
        raise ModelError(f"{what} {number} is used where it is not defined")
    return items[number]


def _fits(found: TensorType, expected: TensorType | Spec) -> bool:
    same_shape = found.shape is None or ir.fits(found.shape, expected.shape)
    return found.dtype == expected.dtype and same_shape


def _check_specs(what: str, specs: dict[str, Spec], values: list[Value]) -> None:
    types = [type for spec in specs.values() for type in spec.part_types()]
    if len(types) != len(values) or not all(map(_fits, (value.type for value in values), types)):
        raise ModelError(f"the named {what} are not those of the graph")
