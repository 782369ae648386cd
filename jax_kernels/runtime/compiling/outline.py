"""A graph without the contents of its weights, on which no program depends."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jax_kernels.runtime.devices.placement import is_argument
from sparsejit.converter.ir import Graph, Node, Value


def outline(graph: Graph) -> Graph:
    """A copy that is small to pickle, and that is cut off from the stages before it."""
    copies: dict[Value, Value] = {}

    def copy_value(x: Value) -> Value:
        if x not in copies:
            copies[x] = Value(x.type, _blank(x) if is_argument(x) else x.data, x.weight_name)
        return copies[x]

    def copy_graph(graph: Graph) -> Graph:
        inputs, nodes = list(map(copy_value, graph.inputs)), []
        for node in graph.nodes:
            attrs = {k: copy_graph(v) if isinstance(v, Graph) else v for k, v in node.attrs.items()}
            operands, outputs = (tuple(map(copy_value, x)) for x in (node.inputs, node.outputs))
            nodes.append(Node(node.op, operands, attrs, outputs, node.source))
        return Graph(inputs, nodes, list(map(copy_value, graph.outputs)))

    return copy_graph(graph)


class _Blank(np.ndarray):
    """Zeros that take no memory, pickled or not."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.broadcast_to, (np.zeros((), self.dtype), self.shape)


def _blank(x: Value) -> np.ndarray:
    return np.broadcast_to(np.zeros((), x.dtype), x.static().shape).view(_Blank)


def digest(graph: Graph) -> str:
    """The same for two graphs only if they make the same programs."""
    numbers: dict[Value, int] = {}

    def describe(item: Any) -> Iterator[Any]:
        if isinstance(item, Graph):
            yield from describe((item.inputs, item.nodes, item.outputs))
        elif isinstance(item, Node):
            attrs = sorted(item.attrs.items())
            yield from describe((item.op, item.source, item.inputs, attrs, item.outputs))
        elif isinstance(item, Value):
            if item not in numbers:
                yield from describe((str(item.type), None if is_argument(item) else item.data))
            yield numbers.setdefault(item, len(numbers))
        elif isinstance(item, np.ndarray):
            yield item.dtype, item.shape, item.tolist() if item.dtype == object else item.tobytes()
        elif isinstance(item, list | tuple):
            yield len(item)
            for each in item:
                yield from describe(each)
        else:
            yield int(item) if isinstance(item, int | np.integer | np.bool_) else item

    return hashlib.sha256(repr(list(describe(graph))).encode()).hexdigest()
