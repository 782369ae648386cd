"""Keeping float64 off a TPU, which holds one as two float32s: 49 bits, and float32's range."""

from jax_kernels.runtime.calling.partition import needs_host
from sparsejit.converter import ir
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.ir import Graph, Node
from sparsejit.converter.ir.heaviness import is_heavy

_REASON = (
    "a TPU has no exact float64: load with device='cpu' or 'gpu', or export the model's float64 "
    "tensors, if it has any, as float32"
)


class RefusedOnDevice(UnsupportedOpError):
    """The model would run on another device."""


def kept_on_host(graph: Graph, platform: str) -> list[Node]:
    """The light nodes that this platform would not do exactly. Heavy ones are refused."""
    if platform != "tpu":
        return []
    nodes = [node for node in graph.nodes if _has_float64(node) and not needs_host(node)]
    refused: dict[str, dict[str, None]] = {}
    for node in filter(is_heavy, nodes):
        for inner in _culprits(node):
            refused.setdefault(inner.source.op or inner.op, {})[inner.source.name] = None
    if refused:
        names = {op: list(own) for op, own in refused.items()}
        raise RefusedOnDevice(names, dict.fromkeys(refused, _REASON))
    return nodes


def _has_float64(node: Node) -> bool:
    values = [*node.inputs, *node.outputs]
    inner = (each for subgraph in node.subgraphs for each in subgraph.nodes)
    return any(x.dtype == ir.FLOAT64 for x in values) or any(map(_has_float64, inner))


def _culprits(node: Node) -> list[Node]:
    """In a loop or a branch, the nodes to change."""
    inner = [each for subgraph in node.subgraphs for each in subgraph.nodes if _has_float64(each)]
    return [culprit for each in inner for culprit in _culprits(each)] or [node]
