"""A graph in Graphviz's DOT language, with a box around each stage."""

from collections.abc import Iterator, Sequence

from jax_kernels.runtime import Pipeline
from jax_kernels.runtime.calling.pool import Pool
from sparsejit.converter.ir import Graph, Node, Value


def dot(executable: Pipeline, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    """`inputs` and `outputs` name the graph's. Constants are left out, and a loop is one node."""
    return "\n".join(_lines(executable, executable.graph, inputs, outputs)) + "\n"


def _lines(
    executable: Pipeline, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]
) -> Iterator[str]:
    ids = {node: f"node{i}" for i, node in enumerate(graph.nodes)}
    makers: dict[Value, str] = {x: ids[node] for node in graph.nodes for x in node.outputs}
    yield "digraph model {"
    yield '  graph [fontname="Helvetica"]; edge [fontname="Helvetica", fontsize=9];'
    yield '  node [fontname="Helvetica", fontsize=11, shape=box, style=filled, fillcolor=white];'
    for i, (name, value) in enumerate(zip(inputs, graph.inputs, strict=True)):
        makers[value] = f"input{i}"
        yield f"  input{i} [shape=ellipse, label={_quoted(name)}];"
    for i, stage in enumerate(executable.stages):
        is_program = isinstance(stage, Pool)
        place, colour = ("program", "#dbeafe") if is_program else ("host", "#fef3c7")
        yield f'  subgraph cluster{i} {{ label="{place}"; style=filled; color="{colour}";'
        yield from (f"    {ids[node]} [{_look(node)}];" for node in stage.graph.nodes)
        yield "  }"
    edges = [(x, ids[node]) for node in graph.nodes for x in dict.fromkeys(node.inputs)]
    for i, (name, value) in enumerate(zip(outputs, graph.outputs, strict=True)):
        edges.append((value, f"output{i}"))
        yield f"  output{i} [shape=ellipse, label={_quoted(name)}];"
    for value, user in edges:
        if value in makers:
            yield f"  {makers[value]} -> {user} [label={_quoted(f' {value.type}')}];"
    yield "}"


def _look(node: Node) -> str:
    return f"label={_quoted(node.op)}, tooltip={_quoted(str(node.source))}"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
