"""Which values of a graph are sizes."""

from collections.abc import Iterable

from sparsejit.converter.ir.graph import Graph, Value
from sparsejit.converter.ir.op import OPS
from sparsejit.converter.ir.types import BOOL, INT32, INT64, product

SIZE_DTYPES = (BOOL, INT32, INT64)


def size_values(graph: Graph, wanted: Iterable[Value] = ()) -> set[Value]:
    """The values that sizes are computed from."""
    found = set(wanted)
    for node in reversed(graph.nodes):
        op = OPS[node.op]
        sources = list(op.size_operands(node.inputs, node.attrs))
        needed = [i for i, output in enumerate(node.outputs) if output in found]
        for subgraph in node.subgraphs:
            inner = size_values(subgraph, [subgraph.outputs[i] for i in needed if node.op == "if"])
            operands = node.inputs[len(node.inputs) - len(subgraph.inputs) :]
            sources += [x for x, y in zip(operands, subgraph.inputs, strict=True) if y in inner]
            found |= inner
        if needed and op.carries_elements:
            # What is picked out of a long vector is data until then.
            sources += [x for x in node.inputs if not op.picks or (x.shape and product(x.shape))]
        found.update(x for x in sources if x.dtype in SIZE_DTYPES)
    return found
