"""A signature for a method such as `__call__`, which the object graph has and the graph lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files.captures import Captures
from sparsejit.converter.tf.files.graphs import unused_name
from sparsejit.converter.tf.files.object_graph import ObjectGraph, Trace
from sparsejit.converter.tf.files.signatures import add_named, ragged_names
from sparsejit.converter.tf.files.structures import Path, Spec, decode_structure, leaves, specs
from sparsejit.converter.tf.files.types import (
    FunctionRef,
    Ref,
    Signature,
    Sparse,
    Tensor,
    TfGraph,
    TfNode,
)

_INFERENCE = (("training",), False)  # says no more than training=None


def add_call(
    method: str, number: int, objects: ObjectGraph, captures: Captures, graph: TfGraph
) -> Signature:
    """Add placeholders and a call of the function to the main graph."""
    trace, arguments = _choose_trace(method, number, objects)
    captured = [captures.find(capture) for capture in trace.captures]
    inputs, outputs = specs(arguments), specs(trace.results)
    result_types = tuple(dtype for _, spec in outputs for dtype, _ in spec.parts)
    if len(result_types) != len(trace.body.results):
        raise ModelError(f"function {trace.body.name!r} and the object graph differ on its results")

    def add_node(name: str, op: str, inputs: list[Ref], **attrs: Any) -> str:
        name = unused_name(name, graph.nodes)
        graph.nodes[name] = TfNode(name, op, inputs, [], attrs)
        return name

    input_names = name_arguments([path for path, _ in inputs])
    fed = [
        (add_node(f"{method}/{name}", "Placeholder", [], dtype=dtype, shape=shape), 0)
        for name, (_, spec) in zip(input_names, inputs, strict=True)
        for dtype, shape in spec.parts
    ]
    call = add_node(
        method,
        "StatefulPartitionedCall",
        fed + captured,
        f=FunctionRef(trace.body.name, {}),
        Tin=tuple(dtype for _, dtype in trace.body.arguments),
        Tout=result_types,
    )
    output_names = name_results([path for path, _ in outputs])
    results = ((call, index) for index in range(len(result_types)))
    return Signature(
        bind_names(input_names, inputs, iter(fed)), bind_names(output_names, outputs, results)
    )


def _choose_trace(method: str, number: int, objects: ObjectGraph) -> tuple[Trace, dict[str, Any]]:
    """The trace for inference that takes the most shapes, and its arguments by name."""
    names, defaults = _parameters(objects.node(number))
    candidates = [objects.trace(name) for name in objects.trace_names(number)]
    traces = [(trace, _by_name(trace.arguments, names)) for trace in candidates]

    def unusualness(arguments: dict[str, Any]) -> tuple[bool, int]:
        changed = [
            name
            for name, value in arguments.items()
            if name in defaults and not specs(value) and repr(value) != repr(defaults[name])
        ]
        return arguments.get("training") is True, len(changed)

    least = min(unusualness(arguments) for _, arguments in traces)
    traces = [pair for pair in traces if unusualness(pair[1]) == least]
    if len(variants := sorted({_constants(arguments) for _, arguments in traces})) > 1:
        raise ModelError(
            f"{method} was saved for several Python arguments ({'; '.join(variants)}); "
            "save the model with a signature for the one that you want"
        )
    return max(traces, key=lambda pair: _generality(pair[1]))


def _constants(arguments: dict[str, Any]) -> str:
    return ", ".join(
        f"{'/'.join(map(str, path))}={leaf!r}"
        for path, leaf in leaves(arguments)
        if leaf is not None and not isinstance(leaf, Spec) and (path, leaf) != _INFERENCE
    )


def _generality(arguments: dict[str, Any]) -> tuple[int, int]:
    shapes = [spec.shape for _, spec in specs(arguments)]
    return shapes.count(None), sum(shape.count(None) for shape in shapes if shape)


def _parameters(saved: Any) -> tuple[list[str], dict[str, Any]]:
    """The names of the Python function's positional parameters, and all its defaults."""
    spec = getattr(saved, saved.WhichOneof("kind")).function_spec
    argspec = decode_structure(spec.fullargspec)

    def part(key: str, kind: type) -> Any:
        value = argspec.get(key) if isinstance(argspec, dict) else None
        return value if isinstance(value, kind) else kind()

    names = [str(name) for name in part("args", list)]
    defaults = dict(zip(reversed(names), reversed(part("defaults", list)), strict=False))
    return names[spec.is_method :], defaults | part("kwonlydefaults", dict)


def _by_name(arguments: Any, names: Sequence[str]) -> dict[str, Any]:
    match arguments:
        case [list(positional), dict(keywords)]:
            extra = [f"args_{i}" for i in range(len(positional) - len(names))]
            named = dict(zip([*names, *extra], positional, strict=False)) | keywords
            if len(named) == len(positional) + len(keywords):
                return named
    raise ModelError("the arguments of a method are malformed in the object graph")


def name_arguments(paths: Sequence[Path]) -> list[str]:
    """The argument's name or dict key, with list positions after it; the whole path on a clash."""

    def short(path: Path) -> str:
        last_key = max(i for i, step in enumerate(path) if isinstance(step, str))
        return "_".join(map(str, path[last_key:]))

    uses = Counter(map(short, paths))
    return [short(path) if uses[short(path)] == 1 else "/".join(map(str, path)) for path in paths]


def name_results(paths: Sequence[Path]) -> list[str]:
    return [
        "/".join(map(str, path)) if path and isinstance(path[0], str) else f"output_{position}"
        for position, path in enumerate(paths)
    ]


def bind_names(
    names: Sequence[str], described: Sequence[tuple[Path, Spec]], refs: Iterator[Ref]
) -> dict[str, Tensor | Sparse]:
    named: dict[str, Tensor | Sparse] = {}
    for name, (_, spec) in zip(names, described, strict=True):
        parts = [Tensor(next(refs), dtype, shape) for dtype, shape in spec.parts]
        if spec.kind == "sparse":
            add_named(named, name, Sparse(parts[0], parts[1], parts[2], spec.shape))
        else:
            part_names = ragged_names(name, len(parts)) if spec.kind == "ragged" else [name]
            for part_name, part in zip(part_names, parts, strict=True):
                add_named(named, part_name, part)
    return named
