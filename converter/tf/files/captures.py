"""Which main-graph tensor stands for an object that a saved function captures.

The file says so outright only for constants and assets. A variable or a table is recognised by what
the main graph does with it, since names need not be unique.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files.graphs import callee, find_ref
from sparsejit.converter.tf.files.object_graph import ROOT, ObjectGraph
from sparsejit.converter.tf.files.types import Ref, TfGraph

_MAX_STEPS = 16  # through calls and Identity nodes; TensorFlow writes two or three
_VARIABLE_KEY = "/.ATTRIBUTES/VARIABLE_VALUE"
_RESTORING_OPS = ("AssignVariableOp", "LookupTableImportV2")


class Captures:
    def __init__(
        self,
        objects: ObjectGraph,
        graph: TfGraph,
        functions: Mapping[str, TfGraph],
        asset_nodes: Sequence[str],
        restore_op: str | None,
    ) -> None:
        self._objects = objects
        self._graph = graph
        self._functions = functions
        self._asset_nodes = asset_nodes
        self._restore_op = restore_op

    def find(self, number: int) -> Ref:
        saved = self._objects.node(number)
        kind = saved.WhichOneof("kind")
        if kind == "constant":
            return find_ref(self._graph, saved.constant.operation, "a captured constant")
        if kind == "asset" and 0 <= saved.asset.asset_file_def_index < len(self._asset_nodes):
            return self._asset_nodes[saved.asset.asset_file_def_index], 0
        if kind in ("variable", "resource"):
            ref = self._passed.get(number) or self._restored.get(number) or self._shared(number)
            if ref:
                return ref
        what = f"variable {saved.variable.name!r}" if kind == "variable" else kind or "object"
        raise ModelError(
            f"the method captures a {what} that cannot be found in the graph; "
            "save the model with a signature"
        )

    def variable_keys(self, keys: Iterable[str]) -> dict[str, str]:
        """Which of these checkpoint keys holds each variable that the main graph passes on."""
        owners = {self._owner(key): key for key in keys if key.endswith(_VARIABLE_KEY)}
        return {
            name: owners[number]
            for number, (name, _) in self._passed.items()
            if number in owners and self._graph.nodes[name].op == "VarHandleOp"
        }

    def variable_names(self, keys: Iterable[str]) -> dict[str, str]:
        """The name of the variable under each of these checkpoint keys, if it has one."""
        owners = {key: self._owner(key) for key in keys if key.endswith(_VARIABLE_KEY)}
        saved = {key: self._objects.node(n) for key, n in owners.items() if n is not None}
        return {key: node.variable.name for key, node in saved.items() if node.variable.name}

    @cached_property
    def _passed(self) -> dict[int, Ref]:
        """The objects that the main graph passes to a signature or an initialiser."""
        found: dict[int, Ref] = {}
        for node in self._graph.nodes.values():
            if function := callee(node, self._functions):
                captures = self._objects.captures(function) or []
                found.update(zip(reversed(captures), reversed(node.inputs), strict=False))
        return found

    @cached_property
    def _restored(self) -> dict[int, Ref]:
        """The objects that the checkpoint restores. A key spells its object's path."""
        if self._restore_op is None:
            return {}
        call = self._graph.nodes[self._restore_op]
        function = callee(call, self._functions)
        if function is None:
            return {}
        restores = self._restores(self._functions[function], call.inputs, {}, _MAX_STEPS)
        found: dict[int, set[Ref]] = {}
        for key, ref in restores:
            if (number := self._owner(key)) is not None:
                found.setdefault(number, set()).add(ref)
        # An object that restores several resources, as in slices, is none of them.
        return {number: refs.pop() for number, refs in found.items() if len(refs) == 1}

    def _restores(
        self, body: TfGraph, passed: Sequence[Ref | str | None], seen: dict[str, int], depth: int
    ) -> Iterator[tuple[str, Ref]]:
        """(key, resource) pairs. Each argument is a main-graph tensor, or a key's value."""
        known = {(name, 0): value for (name, _), value in zip(body.arguments, passed, strict=False)}
        for node in body.nodes.values():
            function = callee(node, self._functions)
            if function is None and node.op not in _RESTORING_OPS:
                continue
            sources = [_source(body, ref) for ref in node.inputs]
            values = [known.get(ref) or _restored_key(body, ref) for ref in sources]
            if function is None:
                match values:
                    case [(str(name), int(index)), str(key), *_]:
                        yield key, (name, index)
            elif depth and seen.setdefault(function, 0) < _MAX_STEPS:
                seen[function] += 1
                yield from self._restores(self._functions[function], values, seen, depth - 1)

    def _owner(self, key: str) -> int | None:
        path, found, _ = f"/{key}".partition("/.ATTRIBUTES/")
        number = ROOT if found else None
        for step in filter(None, path.split("/")):
            if number is not None:
                name = re.sub(r"\.[.S]", lambda escape: "/" if escape[0] == ".S" else ".", step)
                number = self._objects.child(number, name)
        return number

    def _shared(self, number: int) -> Ref | None:
        """A main-graph node that makes a resource of the same shared name, hence the same one."""
        for creator in self._objects.trace_names(self._objects.child(number, "_create_resource")):
            body = self._objects.trace(creator).body
            if body.results and (identity := self._identity(body, body.results[0])):
                return self._resources.get(identity)
        return None

    @cached_property
    def _resources(self) -> dict[tuple[str, bytes], Ref]:
        graph = self._graph
        sources = [(name, 0) for name, node in graph.nodes.items() if not node.inputs]
        return {key: ref for ref in sources if (key := self._identity(graph, ref))}

    def _identity(self, graph: TfGraph, ref: Ref) -> tuple[str, bytes] | None:
        """The op and shared name of the node that makes this resource."""
        for _ in range(_MAX_STEPS):
            name, index = _source(graph, ref)
            if name not in graph.nodes:
                break
            node = graph.nodes[name]
            function = callee(node, self._functions)
            if function is None:
                shared = node.attrs.get("shared_name")
                return (node.op, shared) if isinstance(shared, bytes) and shared else None
            graph = self._functions[function]
            if index >= len(graph.results):
                break
            ref = graph.results[index]
        return None


def _source(graph: TfGraph, ref: Ref) -> Ref:
    for _ in range(_MAX_STEPS):
        node = graph.nodes.get(ref[0])
        if node is None or node.op != "Identity" or not node.inputs:
            break
        ref = node.inputs[0]
    return ref


def _restored_key(graph: TfGraph, ref: Ref) -> str | None:
    """The checkpoint key whose value this is, if it comes from a RestoreV2."""
    node = graph.nodes.get(ref[0])
    if node is None or node.op != "RestoreV2" or len(node.inputs) != 3:
        return None
    names = graph.nodes.get(_source(graph, node.inputs[1])[0])
    keys = names.attrs.get("value") if names else None
    if isinstance(keys, np.ndarray) and keys.dtype == object and ref[1] < keys.size:
        return keys.flat[ref[1]].decode(errors="replace")
    return None
