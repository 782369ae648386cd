"""A TensorFlow 2 model's object graph: its Python objects and their traced functions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import Proto
from sparsejit.converter.tf.files.structures import decode_structure, specs
from sparsejit.converter.tf.files.types import TfGraph

ROOT = 0


@dataclass
class Trace:
    """One concrete function of a `tf.function`."""

    body: TfGraph
    arguments: Any  # [positional arguments, keyword arguments]
    results: Any
    captures: list[int]  # objects, which are passed after the arguments


class ObjectGraph:
    def __init__(self, proto: Proto, functions: Mapping[str, TfGraph]) -> None:
        self._proto = proto
        self._functions = functions
        self._children: dict[int, dict[str, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._proto.nodes)

    def node(self, number: int) -> Proto:
        if not 0 <= number < len(self._proto.nodes):
            raise ModelError(f"the object graph refers to object {number}, which it lacks")
        return self._proto.nodes[number]

    def child(self, number: int, name: str) -> int | None:
        return self.children(number).get(name)

    def children(self, number: int) -> dict[str, int]:
        if number not in self._children:
            children = self.node(number).children
            self._children[number] = {child.local_name: child.node_id for child in children}
        return self._children[number]

    def trace_names(self, number: int | None) -> list[str]:
        """The concrete functions of an object, if it is a function."""
        if number is None:
            return []
        node = self.node(number)
        if node.HasField("bare_concrete_function"):
            return [node.bare_concrete_function.concrete_function_name]
        return list(node.function.concrete_functions)

    def captures(self, function: str) -> list[int] | None:
        """The objects that a function captures; None if the object graph does not record it."""
        saved = self._proto.concrete_functions
        return list(saved[function].bound_inputs) if function in saved else None

    def trace(self, function: str) -> Trace:
        captures = self.captures(function)
        if captures is None or function not in self._functions:
            raise ModelError(f"the object graph refers to the missing function {function!r}")
        saved, body = self._proto.concrete_functions[function], self._functions[function]
        arguments = decode_structure(saved.canonicalized_input_signature)
        dtypes = [dtype for _, spec in specs(arguments) for dtype, _ in spec.parts]
        declared = [dtype for _, dtype in body.arguments]
        if len(dtypes) + len(captures) != len(declared) or dtypes != declared[: len(dtypes)]:
            raise ModelError(f"function {function!r} and the object graph differ on its arguments")
        return Trace(body, arguments, decode_structure(saved.output_signature), captures)
