"""Sparse inputs that TensorFlow 2 flattened to `x`, `x_1` and `x_2`, put together again.

The parts of a ragged input keep such names, and gain `x/values` and `x/row_splits_0` as aliases.
A signature is a wrapper with dense arguments around the user's function. The object graph records
that function's real arguments, provided that the function is an attribute of the model.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import INT32, INT64
from sparsejit.converter.tf.files.graphs import callee
from sparsejit.converter.tf.files.input_names import Argument, with_given_names
from sparsejit.converter.tf.files.object_graph import ObjectGraph
from sparsejit.converter.tf.files.signatures import ragged_names
from sparsejit.converter.tf.files.structures import specs
from sparsejit.converter.tf.files.types import Ref, Signature, Sparse, Tensor, TfGraph

_WRAPPERS = 3  # how many calls deep the user's function may be


def recover_sparse_inputs(
    signature: Signature,
    graph: TfGraph,
    functions: Mapping[str, TfGraph],
    objects: ObjectGraph,
    keras_names: Callable[[], list[str]],
) -> Signature:
    dense = {name: value for name, value in signature.inputs.items() if isinstance(value, Tensor)}
    followers = (dense[x] for name in dense for x in _successors(name) & dense.keys())
    if not any(value.dtype in (INT32, INT64) for value in followers):
        return signature
    names = {value.ref: name for name, value in dense.items()}
    declared = list(_declarations(graph, names, functions, objects, set(), _WRAPPERS))
    found = {x.flat_names: x.spec for each in declared for x in each if x.spec.kind != "dense"}
    claimed = [name for aliases in found for name in aliases]
    inputs = dict(signature.inputs)
    for aliases, spec in found.items():
        if any(claimed.count(name) > 1 for name in aliases):
            continue
        if spec.kind == "ragged":
            for name, alias in zip(aliases, ragged_names(aliases[0], len(aliases)), strict=True):
                inputs[name] = dataclasses.replace(dense[name], aliases=(alias,))
        else:
            indices, values, dense_shape = (dense[name] for name in aliases)
            inputs[aliases[0]] = Sparse(indices, values, dense_shape, spec.shape, aliases)
            del inputs[aliases[1]], inputs[aliases[2]]
    outermost = next((each for each in declared if any(x.flat_names in found for x in each)), [])
    unambiguous = len(set(claimed)) == len(claimed)
    joined = Signature(inputs, signature.outputs)
    return with_given_names(joined, outermost, keras_names) if unambiguous else joined


def _successors(name: str) -> set[str]:
    """What TensorFlow may call the next tensor of the same argument."""
    stem, _, number = name.rpartition("_")
    numbered = number.isdecimal() and len(number) < 10
    return {f"{name}_1", f"{stem}_{int(number) + 1}"} if numbered else {f"{name}_1"}


def _declarations(
    graph: TfGraph,
    names: Mapping[Ref, str],
    functions: Mapping[str, TfGraph],
    objects: ObjectGraph,
    visited: set[str],
    depth: int,
) -> Iterator[list[Argument]]:
    """Follow the inputs through calls, and give what each function takes them as."""
    for node in graph.nodes.values():
        passed = [names.get(ref, "") for ref in node.inputs]
        function = callee(node, functions) if sum(map(bool, passed)) >= 2 else None
        if function is None or function in visited:
            continue
        visited.add(function)
        yield list(_declared(function, passed, objects))
        if depth > 1:
            body = functions[function]
            pairs = zip(body.arguments, passed, strict=False)
            inner = {(argument, 0): name for (argument, _), name in pairs}
            yield from _declarations(body, inner, functions, objects, visited, depth - 1)


def _declared(function: str, passed: list[str], objects: ObjectGraph) -> Iterator[Argument]:
    try:
        arguments = objects.trace(function).arguments
    except ModelError:  # not recorded, or not understood: the inputs work as dense ones too
        return
    at = 0
    for path, spec in specs(arguments):
        aliases, at = tuple(passed[at : at + len(spec.parts)]), at + len(spec.parts)
        follow = all(b in _successors(a) for a, b in itertools.pairwise(aliases))
        if len(aliases) == len(spec.parts) and all(aliases) and follow:
            yield Argument(aliases, path, spec)
