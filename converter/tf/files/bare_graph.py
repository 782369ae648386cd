"""What a bare GraphDef leaves unsaid: its inputs, outputs and table initialisers."""

import difflib
import re
from collections.abc import Iterable, Sequence

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files.graphs import ancestors, dependencies, parse_ref, reachable
from sparsejit.converter.tf.files.op_defs import OpDefs
from sparsejit.converter.tf.files.signatures import listing
from sparsejit.converter.tf.files.types import (
    UNKNOWN_TYPE,
    OpaqueType,
    Ref,
    Signature,
    Sparse,
    Tensor,
    TfGraph,
    TfNode,
)

_FED_OPS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_SAVER_OP = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
_TABLE_INITIALIZER = re.compile(r"(InitializeTable(FromTextFile)?|LookupTableImport)(V2)?")
# Ops with an output that nobody would fetch as a model's answer.
_NOT_AN_ANSWER = re.compile(
    r"Const|Placeholder.*|Var(iable.*|HandleOp|IsInitializedOp)|IsVariableInitialized"
    r"|ReadVariableOp|Assign.*|(Sparse)?Apply.*|.*Summary.*|.*HashTable.*|(Ref)?(Switch|Exit)"
)
_LAST_PRODUCER_WITH_VAGUE_SCALARS = 21
_NAMES_SHOWN = 20
_MAX_SINKS = 4096


def infer_signature(
    graph: TfGraph, ops: OpDefs, producer: int, outputs: Sequence[str] | None
) -> Signature:
    refs = _sinks(graph, ops) if outputs is None else [_find(graph, ops, text) for text in outputs]
    if not refs:
        raise ModelError("the graph has no node that looks like an output; name the outputs")
    if outputs is None and len(refs) > _MAX_SINKS:
        raise ModelError(f"the graph ends in over {_MAX_SINKS:,} tensors; name the outputs")
    needed = ancestors(graph, (name for name, _ in refs))
    fed = [(name, 0) for name, node in graph.nodes.items() if node.op in _FED_OPS]

    def named(refs: Iterable[Ref]) -> dict[str, Tensor | Sparse]:
        return {f"{name}:{i}": _describe(graph.nodes[name], i, producer) for name, i in refs}

    return Signature(named(ref for ref in fed if ref[0] in needed), named(refs))


def table_initializers(graph: TfGraph) -> list[str]:
    """The nodes that fill a table from the graph's own constants or from a file."""
    names = [name for name, node in graph.nodes.items() if _TABLE_INITIALIZER.fullmatch(node.op)]
    if not names:
        return []
    external = (n for n in graph.nodes.values() if n.op in _FED_OPS or _SAVER_OP.fullmatch(n.op))
    excluded = _descendants(graph, external)
    return [name for name in names if name not in excluded]


def scalar_means_unknown(placeholder: TfNode, producer: int) -> bool:
    """Early versions wrote a plain Placeholder's unknown shape as []."""
    return placeholder.op == "Placeholder" and producer <= _LAST_PRODUCER_WITH_VAGUE_SCALARS


def constant_default(graph: TfGraph, placeholder: TfNode) -> np.ndarray | None:
    """The Const behind a PlaceholderWithDefault. Freezing leaves an Identity after a variable's."""
    node, seen = placeholder, set[str]()
    while (node is placeholder or node.op == "Identity") and node.inputs and node.name not in seen:
        seen.add(node.name)
        node = graph.nodes.get(node.inputs[0][0], node)
    value = node.attrs.get("value") if node.op == "Const" else None
    return value if isinstance(value, np.ndarray) else None


def _descendants(graph: TfGraph, roots: Iterable[TfNode]) -> set[str]:
    consumers: dict[str, list[str]] = {name: [] for name in graph.nodes}
    for name, node in graph.nodes.items():
        for producer in dependencies(node):
            consumers[producer].append(name)
    return reachable((node.name for node in roots), consumers.__getitem__)


def _output_count(node: TfNode, ops: OpDefs) -> int | None:
    spans = ops.output_spans(node)
    return None if spans is None else sum(map(len, spans.values()))


def _sinks(graph: TfGraph, ops: OpDefs) -> list[Ref]:
    nodes = graph.nodes
    used = {producer for node in nodes.values() for producer in dependencies(node)}
    used |= _descendants(graph, (node for node in nodes.values() if _SAVER_OP.fullmatch(node.op)))
    refs = []
    for name, node in nodes.items():
        if name not in used and not _NOT_AN_ANSWER.fullmatch(node.op) and not _is_stub(node, graph):
            count = _output_count(node, ops)
            refs += [(name, index) for index in range(1 if count is None else count)]
            if len(refs) > _MAX_SINKS:
                break
    return refs


def _is_stub(node: TfNode, graph: TfGraph) -> bool:
    """An Identity that TensorFlow 1 adds to every variable and to both sides of a conditional."""
    sources = [graph.nodes[name].op for name, _ in node.inputs]
    return node.op == "Identity" and sources in (["Switch"], ["Variable"], ["VariableV2"])


def _find(graph: TfGraph, ops: OpDefs, text: str) -> Ref:
    name, index = parse_ref(text)
    if name not in graph.nodes:
        close = difflib.get_close_matches(name, graph.nodes, n=1)
        ends = [f"{name}:{index}" for name, index in _sinks(graph, ops)[:_NAMES_SHOWN]]
        raise ModelError(
            f"the graph has no tensor {text!r}"
            + (f" (did you mean {close[0]!r}?)" if close else "")
            + (f"; it ends in {listing(ends)}" if ends else "")
        )
    count = _output_count(graph.nodes[name], ops)
    if count is not None and index >= count:
        raise ModelError(f"the graph has no tensor {text!r}: that node has {count} outputs")
    return name, index


def _describe(node: TfNode, index: int, producer: int) -> Tensor:
    ref = node.name, index
    dtype = node.attrs.get("T" if node.op == "Identity" else "dtype")
    typed = dtype if isinstance(dtype, np.dtype | OpaqueType) else None
    if node.op not in _FED_OPS:
        return Tensor(ref, UNKNOWN_TYPE if typed is None or node.op != "Identity" else typed, None)
    shape = node.attrs.get("shape")
    if typed is None or not _is_shape(shape):
        raise ModelError(f"the placeholder {node.name!r} has no valid dtype and shape")
    vague = shape == () and scalar_means_unknown(node, producer)
    return Tensor(ref, typed, None if vague else shape)


def _is_shape(value: object) -> bool:
    return value is None or (
        isinstance(value, tuple)
        and all(dim is None or (isinstance(dim, int) and dim >= 0) for dim in value)
    )
