"""The graph as text, for people."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsejit.converter.ir.graph import Graph, Value
from sparsejit.converter.ir.types import dtype_name

_ELEMENTS_SHOWN = 8


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, {}, "graph", ""))


def _lines(graph: Graph, names: dict[Value, str], title: str, indent: str) -> Iterator[str]:
    def define(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {value.type}"

    def use(value: Value) -> str:
        if value.weight_name is not None:
            return f"@{value.weight_name}"
        if value.data is None:
            return names.get(value, "%undefined")
        small = value.data.size <= _ELEMENTS_SHOWN
        return repr(value.data.tolist()) if small else f"<{value.type}>"

    yield f"{indent}{title}({', '.join(map(define, graph.inputs))}):"
    for node in graph.nodes:
        plain = {k: v for k, v in node.attrs.items() if not isinstance(v, Graph)}
        arguments = [*map(use, node.inputs), *(f"{k}={_attr(v)}" for k, v in plain.items())]
        results = f"{', '.join(map(define, node.outputs))} = " if node.outputs else ""
        origin = f"  # {node.source.name}" if node.source.name else ""
        yield f"{indent}  {results}{node.op}({', '.join(arguments)}){origin}"
        for name, attr in node.attrs.items():
            if isinstance(attr, Graph):
                yield from _lines(attr, names, name, f"{indent}    ")
    yield f"{indent}  return {', '.join(map(use, graph.outputs))}".rstrip()


def _attr(attr: Any) -> str:
    return dtype_name(attr) if isinstance(attr, np.dtype) else repr(attr)
