"""Computing each distinct value once."""

from collections.abc import Hashable, Sequence

from sparsejit.converter import ir
from sparsejit.converter.ir import Builder, Graph, Node, Value
from sparsejit.converter.passes.rewriting import rewrite

_LARGEST_COMPARED = 4096  # elements; larger constants are the same only if they are one object


def deduplicate(graph: Graph) -> Graph:
    constants: dict[Hashable, Value] = {}
    seen: dict[Builder, dict[Hashable, Sequence[Value] | Value]] = {}

    def canonical(value: Value) -> Value:
        data = value.constant
        if data is None or data.size > _LARGEST_COMPARED:
            return value
        contents = tuple(data.flat) if data.dtype == ir.STRING else data.tobytes()
        return constants.setdefault((value.type, contents), value)

    def reuse(node: Node, operands: Sequence[Value]) -> Sequence[Value] | Value | None:
        op = ir.OPS[node.op]
        if node.subgraphs or not op.pure:
            return None
        operands = [canonical(operand) for operand in operands]
        # One table per builder: what a branch computed does not exist outside it.
        known = seen.setdefault(ir.current(), {})
        key = (node.op, tuple(operands), _hashable(tuple(sorted(node.attrs.items()))))
        if key not in known:
            known[key] = op(*operands, **node.attrs)
        return known[key]

    return rewrite(graph, reuse)


def _hashable(attr: object) -> Hashable:
    if isinstance(attr, tuple):
        return tuple(map(_hashable, attr))
    return attr if isinstance(attr, Hashable) else id(attr)
