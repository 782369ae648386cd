"""Checking that a graph is well formed."""

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import Graph, NeedsStatic, Node, Value
from sparsejit.converter.ir.op import OPS
from sparsejit.converter.ir.types import BOOL, DTYPES, TensorType, fits


def validate(graph: Graph) -> None:
    """Raise ModelError unless each value is defined once, before its use, with the right type."""
    defined: set[Value] = set()

    def define(value: Value, where: object) -> None:
        if value in defined or value.data is not None:
            raise ModelError(f"{where} defines a value twice")
        if value.dtype not in DTYPES.values():
            raise ModelError(f"{where} has a value of unsupported type {value.dtype}")
        defined.add(value)

    def use(value: Value, where: object) -> None:
        if value.data is None and value not in defined:
            raise ModelError(f"{where} uses a value before it is defined")
        if value.data is not None and value.type != TensorType(value.data.dtype, value.data.shape):
            raise ModelError(f"{where} uses a constant that is not of its stated type")

    for value in graph.inputs:
        define(value, "the graph")
    for node in graph.nodes:
        for value in node.inputs:
            use(value, node.source)
        _check_types(node)
        for value in node.outputs:
            define(value, node.source)
    for value in graph.outputs:
        use(value, "the graph")


def _check_types(node: Node) -> None:
    if node.op not in OPS:
        raise ModelError(f"{node.source}: there is no core op '{node.op}'")
    for subgraph in node.subgraphs:
        validate(subgraph)
        operands = node.inputs[1:] if node.op == "if" else node.inputs
        if not _agree([x.type for x in operands], [x.type for x in subgraph.inputs]):
            raise ModelError(f"{node.source}: its operands do not fit its subgraph")
    try:
        inferred = OPS[node.op].infer(*node.inputs, **node.attrs)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, NeedsStatic) as e:
        # A graph read from a file may give an op anything at all.
        raise ModelError(f"{node.source}: bad operands or attributes: {e}") from None
    expected = [inferred] if isinstance(inferred, TensorType) else list(inferred)
    if not _agree([output.type for output in node.outputs], expected):
        raise ModelError(f"{node.source}: {node.op} does not give the stated result types")
    if node.op == "while":
        tested, updated = (node.attrs[key].outputs for key in ("condition", "body"))
        if [x.dtype for x in tested] != [BOOL] or not _agree([x.type for x in updated], expected):
            raise ModelError(f"{node.source}: its condition or its body gives the wrong types")


def _agree(stated: list[TensorType], expected: list[TensorType]) -> bool:
    return len(stated) == len(expected) and all(
        a.dtype == b.dtype and (a.shape is None or fits(a.shape, b.shape))
        for a, b in zip(stated, expected, strict=True)
    )
