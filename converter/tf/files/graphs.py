"""GraphDefs and their function libraries, as TfGraphs."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from sparsejit.converter import limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import Proto
from sparsejit.converter.protos.tensors import decode_dtype
from sparsejit.converter.tf.files.attributes import Attributes
from sparsejit.converter.tf.files.op_defs import OpDefs
from sparsejit.converter.tf.files.types import FunctionRef, Ref, TfGraph, TfNode

_INDEX = re.compile(r"[0-9]{1,9}")
_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_MAX_LISTED = 4096  # tensors per function that whole-list references may stand for
UNORDERED = " (the file does not define its outputs)"


def parse_ref(text: str) -> Ref:
    """A main-graph tensor name: "node" or "node:1"."""
    name, colon, index = text.rpartition(":")
    return (name, int(index)) if colon and _INDEX.fullmatch(index) else (text, 0)


def find_ref(graph: TfGraph, text: str, user: str) -> Ref:
    ref = parse_ref(text)
    if ref[0] not in graph.nodes:
        raise ModelError(f"{user} refers to {text!r}, which is not in the graph")
    return ref


def unused_name(name: str, *taken: Container[str]) -> str:
    while any(name in names for names in taken):
        name += "_"
    return name


def dependencies(node: TfNode) -> list[str]:
    return [producer for producer, _ in node.inputs] + node.controls


def reachable(names: Iterable[str], neighbours: Callable[[str], list[str]]) -> set[str]:
    seen: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += neighbours(name)
    return seen


def ancestors(graph: TfGraph, names: Iterable[str]) -> set[str]:
    """These main-graph nodes, and all that they depend on for data or control."""
    return reachable(names, lambda name: dependencies(graph.nodes[name]))


def callee(node: TfNode, functions: Container[str]) -> str | None:
    """The library function that this node calls outright, if any."""
    function = node.attrs.get("f") if node.op in _CALL_OPS else None
    name = function.name if isinstance(function, FunctionRef) else node.op
    return name if name in functions else None


def read_main_graph(graph_def: Proto, ops: OpDefs) -> TfGraph:
    protos = list(graph_def.node)
    graph = TfGraph("main", _unconnected_nodes(protos, ops))
    nodes = graph.nodes
    for proto, node in zip(protos, nodes.values(), strict=True):
        for text in proto.input:
            if text in nodes:
                node.inputs.append((text, 0))
            elif text.startswith("^"):
                node.controls.append(find_ref(graph, text[1:], f"node {node.name!r}")[0])
            else:
                node.inputs.append(find_ref(graph, text, f"node {node.name!r}"))
    return graph


def _unconnected_nodes(protos: Sequence[Proto], ops: OpDefs) -> dict[str, TfNode]:
    if len(protos) > limits.max_nodes():
        raise ModelError(
            f"the graph has {len(protos):,} nodes, over the limit of {limits.max_nodes():,} "
            "(set SPARSEJIT_MAX_NODES to raise it)"
        )
    nodes: dict[str, TfNode] = {}
    for proto in protos:
        name, op = proto.name, proto.op
        if not name or not op:
            raise ModelError(f"node {name!r} has no op" if name else "a node has no name")
        if name in nodes:
            raise ModelError(f"two nodes are named {name!r}")
        nodes[name] = TfNode(name, op, [], [], Attributes(proto, ops.defaults(op)))
    return nodes


class Functions(Mapping[str, TfGraph]):
    """A function library. Most of a Keras model's functions are never called, nor read."""

    def __init__(self, library: Proto, ops: OpDefs) -> None:
        self._ops = ops
        self._graphs: dict[str, TfGraph] = {}
        self._protos: dict[str, Proto] = {}
        for proto in library.function:
            first = self._protos.setdefault(proto.signature.name, proto)
            if first is not proto and first != proto:
                raise ModelError(f"two different functions are named {proto.signature.name!r}")

    def __getitem__(self, name: str) -> TfGraph:
        if name not in self._graphs:
            try:
                self._graphs[name] = _FunctionReader(self._protos[name], self._ops).read()
            except ModelError as error:
                raise ModelError(f"in function {name!r}: {error}") from None
        return self._graphs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._protos

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def __len__(self) -> int:
        return len(self._protos)


class _FunctionReader:
    """Inside a function, a tensor is "argument", "node:output_arg:index" or "node:output_arg"."""

    def __init__(self, proto: Proto, ops: OpDefs) -> None:
        self._proto = proto
        self._ops = ops
        self._node_protos = list(proto.node_def)
        self._nodes = _unconnected_nodes(self._node_protos, ops)
        self._arguments: dict[str, str] = {}  # the name in the file -> one that no node has
        self._spans: dict[str, dict[str, range] | None] = {}
        self._outputs_used: dict[str, dict[tuple[str, int], int]] = {}  # of ops with no definition
        self._listed = 0

    def read(self) -> TfGraph:
        signature = self._proto.signature
        graph = TfGraph(signature.name, self._nodes)
        declared = {arg.name for arg in signature.input_arg}
        if len(declared) < len(signature.input_arg):
            raise ModelError("two arguments have the same name")
        for arg in signature.input_arg:
            if arg.type_attr or arg.number_attr or arg.type_list_attr:
                raise ModelError(f"argument {arg.name!r} is generic, which is not supported")
            name = arg.name
            if name in self._nodes:
                name = unused_name(name, self._nodes, declared)
                declared.add(name)
            self._arguments[arg.name] = name
            graph.arguments.append((name, decode_dtype(arg.type)))
        for proto, node in zip(self._node_protos, self._nodes.values(), strict=True):
            for text in proto.input:
                if text.startswith("^"):
                    node.controls += self._control(text[1:])
                else:
                    node.inputs += self._tensors(text)
        graph.results = [self._result(arg.name) for arg in signature.output_arg]
        for _, name in sorted(self._proto.control_ret.items()):
            graph.control_results += self._control(name)
        self._mark_unordered_ops()
        return graph

    def _control(self, name: str) -> list[str]:
        if name in self._nodes:
            return [name]
        if name in self._arguments:  # always ready
            return []
        raise ModelError(f"a control dependency refers to {name!r}, which does not exist")

    def _result(self, name: str) -> Ref:
        refs = self._tensors(self._proto.ret[name]) if name in self._proto.ret else []
        if len(refs) != 1:
            raise ModelError(f"result {name!r} is given {len(refs)} tensors")
        return refs[0]

    def _tensors(self, text: str) -> list[Ref]:
        name, _, rest = text.partition(":")
        if rest in ("", "0") and name in self._arguments:
            return [(self._arguments[name], 0)]
        output, _, index = rest.partition(":")
        if name not in self._nodes or not output or (index and not _INDEX.fullmatch(index)):
            raise ModelError(f"{text!r} refers to no node or argument")
        if name not in self._spans:
            self._spans[name] = self._ops.output_spans(self._nodes[name])
        spans = self._spans[name]
        position = int(index or 0)
        if spans is None:
            used = self._outputs_used.setdefault(name, {})
            return [(name, used.setdefault((output, position), len(used)))]
        if output not in spans or (index and position >= len(spans[output])):
            raise ModelError(f"{text!r} refers to an output that {self._nodes[name].op} lacks")
        if index:
            return [(name, spans[output][position])]
        self._listed += len(spans[output][1:])
        if self._listed > _MAX_LISTED:
            raise ModelError(f"references such as {text!r} stand for over {_MAX_LISTED:,} tensors")
        return [(name, flat) for flat in spans[output]]

    def _mark_unordered_ops(self) -> None:
        """Rename unknown ops with several outputs, whose order could only be guessed, so that they
        are refused unless a registered op names those outputs."""
        for name, used in self._outputs_used.items():
            node = self._nodes[name]
            node.output_names = tuple(f"{arg}_{place}" if place else arg for arg, place in used)
            shapes = node.attrs.get("_output_shapes")
            several = isinstance(shapes, tuple) and len(shapes) > 1
            if several or len(used) > 1 or any(position for _, position in used):
                node.op += UNORDERED
