"""Sparse inputs that TensorFlow 2 flattened to `x`, `x_1` and `x_2`, put together again.

A signature is a wrapper with dense arguments around the user's function. The object graph records
that function's real arguments, provided that the function is an attribute of the model.
"""

from collections.abc import Iterator, Mapping

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos.tensors import INT64
from sparsejit.converter.tf.files.graphs import callee
from sparsejit.converter.tf.files.object_graph import ObjectGraph
from sparsejit.converter.tf.files.structures import specs
from sparsejit.converter.tf.files.types import Ref, Shape, Signature, Sparse, Tensor, TfGraph

_WRAPPERS = 3  # how many calls deep the user's function may be


def recover_sparse_inputs(
    signature: Signature, graph: TfGraph, functions: Mapping[str, TfGraph], objects: ObjectGraph
) -> Signature:
    dense = {name: value for name, value in signature.inputs.items() if isinstance(value, Tensor)}
    if not any(
        value.dtype == INT64 and _successors(n) & dense.keys() for n, value in dense.items()
    ):
        return signature
    names = {value.ref: name for name, value in dense.items()}
    found = dict(_sparse_arguments(graph, names, functions, objects, set(), _WRAPPERS))
    claimed = [name for aliases in found for name in aliases]
    inputs = dict(signature.inputs)
    for aliases, shape in found.items():
        if all(claimed.count(name) == 1 for name in aliases):
            indices, values, dense_shape = (dense[name] for name in aliases)
            inputs[aliases[0]] = Sparse(indices, values, dense_shape, shape, aliases)
            del inputs[aliases[1]], inputs[aliases[2]]
    return Signature(inputs, signature.outputs)


def _successors(name: str) -> set[str]:
    """What TensorFlow may call the next tensor of the same argument."""
    stem, _, number = name.rpartition("_")
    numbered = number.isdecimal() and len(number) < 10
    return {f"{name}_1", f"{stem}_{int(number) + 1}"} if numbered else {f"{name}_1"}


def _sparse_arguments(
    graph: TfGraph,
    names: Mapping[Ref, str],
    functions: Mapping[str, TfGraph],
    objects: ObjectGraph,
    visited: set[str],
    depth: int,
) -> Iterator[tuple[tuple[str, ...], Shape]]:
    """Follow the inputs through calls, to functions that take three as one sparse tensor."""
    for node in graph.nodes.values():
        passed = [names.get(ref, "") for ref in node.inputs]
        function = callee(node, functions) if sum(map(bool, passed)) >= 3 else None
        if function is None or function in visited:
            continue
        visited.add(function)
        yield from _declared_sparse(function, passed, objects)
        if depth > 1:
            body = functions[function]
            pairs = zip(body.arguments, passed, strict=False)
            inner = {(argument, 0): name for (argument, _), name in pairs}
            yield from _sparse_arguments(body, inner, functions, objects, visited, depth - 1)


def _declared_sparse(
    function: str, passed: list[str], objects: ObjectGraph
) -> Iterator[tuple[tuple[str, ...], Shape]]:
    try:
        arguments = objects.trace(function).arguments
    except ModelError:  # not recorded, or not understood: the inputs work as dense ones too
        return
    at = 0
    for _, spec in specs(arguments):
        aliases, at = tuple(passed[at : at + len(spec.parts)]), at + len(spec.parts)
        if spec.kind == "sparse" and len(aliases) == 3 and all(aliases):
            first, second, third = aliases
            if second in _successors(first) and third in _successors(second):
                yield aliases, spec.shape
