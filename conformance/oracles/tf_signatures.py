"""Which tensors a SavedModel's flat input and output names stand for, as TensorFlow sees it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.util import nest

from sparsejit.conformance.oracles.subjects import Unavailable
from sparsejit.converter.ir.graph import SPARSE_PARTS
from sparsejit.converter.tf.files.call_signature import name_arguments, name_results
from sparsejit.converter.tf.files.methods import CALL
from sparsejit.converter.tf.files.signatures import RAGGED_SPEC, SPARSE_SPEC, ragged_names


def tensor_names(infos: Mapping[str, Any]) -> dict[str, str]:
    """From the inputs or the outputs of a SignatureDef."""
    named: dict[str, str] = {}
    for name, info in infos.items():
        if info.HasField("coo_sparse"):
            kind = SPARSE_SPEC
            tensors = [getattr(info.coo_sparse, f"{part}_tensor_name") for part in SPARSE_PARTS]
        elif info.HasField("composite_tensor"):
            kind = info.composite_tensor.type_spec.type_spec_class
            tensors = [component.name for component in info.composite_tensor.components]
        else:
            kind, tensors = None, [info.name]
        named |= _parts(name, kind, [text if ":" in text else f"{text}:0" for text in tensors])
    return named


def _parts(name: str, kind: int | None, tensors: Sequence[str]) -> dict[str, str]:
    if kind is None:
        names = [name]
    elif kind == RAGGED_SPEC:
        names = ragged_names(name, len(tensors))
    else:
        parts = SPARSE_PARTS if kind == SPARSE_SPEC else range(len(tensors))
        names = [f"{name}/{part}" for part in parts]
    return dict(zip(names, tensors, strict=True))


def call(
    model: Any, method: str, steps: Sequence[str], session: Any
) -> tuple[dict[str, str], dict[str, str]]:
    """Call the method that lies at these steps on placeholders. Gives inputs and outputs."""
    session.graph.add_to_collection("loaded", model)  # its tables are destroyed with it
    function = functools.reduce(_child, steps, model)
    if not isinstance(function, tf.types.experimental.Callable):
        function = getattr(function, CALL, None)
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        traces, run, signature = [function], function, function.function_type
    elif traces := getattr(function, "concrete_functions", []):
        run, signature = function.python_function, inspect.signature(function)
    else:
        raise Unavailable(f"TensorFlow finds no traced {method}")
    args, kwargs = tf.nest.map_structure(_placeholder, _inference_arguments(traces, signature))
    results = _as_call_node(method, lambda: run(*args, **kwargs))
    session.run(tf.compat.v1.global_variables_initializer())
    session.run(tf.compat.v1.tables_initializer())
    inputs = _by_name(signature, args, kwargs)
    return _flat(inputs, name_arguments), _flat(results, name_results)


def _child(parent: Any, step: str) -> Any:
    if isinstance(parent, Mapping):
        return parent[step]
    return parent[int(step)] if step.isdecimal() else getattr(parent, step)


def _as_call_node(method: str, call: Callable[[], Any]) -> Any:
    """Make the call, and leave its op where a trace looks for the node of that name."""
    graph = tf.compat.v1.get_default_graph()
    before = len(graph.get_operations())
    results = call()
    for op in graph.get_operations()[before:]:
        if op.type.endswith("PartitionedCall"):
            graph.add_to_collection(CALL, (method, op))
    return results


def _by_name(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in signature.bind_partial(*args, **kwargs).arguments.items():
        match signature.parameters[name].kind:
            case inspect.Parameter.VAR_POSITIONAL:
                named |= {f"args_{i}": item for i, item in enumerate(value)}
            case inspect.Parameter.VAR_KEYWORD:
                named |= value
            case _:
                named[name] = value
    return named


def _inference_arguments(traces: Sequence[Any], signature: inspect.Signature) -> Any:
    """Those of the trace that is not for training, changes fewest defaults, and is most general."""

    def unusualness(arguments: Any) -> tuple[Any, ...]:
        named = _by_name(signature, *arguments)
        defaults = {
            k: p.default for k, p in signature.parameters.items() if p.default is not p.empty
        }
        changed = [
            k for k, v in defaults.items() if not _specs(named.get(k)) and named.get(k, v) != v
        ]
        shapes = [spec.shape for spec in _specs(named)]
        unranked = sum(shape.rank is None for shape in shapes)
        unknown = sum(list(shape).count(None) for shape in shapes if shape.rank)
        return named.get("training") is True, len(changed), -unranked, -unknown

    return min((f.structured_input_signature for f in traces), key=unusualness)


def _specs(structure: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(structure) if isinstance(leaf, tf.TypeSpec)]


def _placeholder(leaf: Any) -> Any:
    if not isinstance(leaf, tf.TypeSpec):
        return leaf
    return tf.nest.map_structure(
        lambda part: tf.compat.v1.placeholder(part.dtype, part.shape), leaf, expand_composites=True
    )


def _flat(structure: Any, naming: Callable[[Any], list[str]]) -> dict[str, str]:
    kinds = {tf.SparseTensor: SPARSE_SPEC, tf.RaggedTensor: RAGGED_SPEC}
    leaves = [x for x in nest.flatten_with_tuple_paths(structure) if tf.is_tensor(x[1])]
    named: dict[str, str] = {}
    for name, (_, leaf) in zip(naming([path for path, _ in leaves]), leaves, strict=True):
        tensors = tf.nest.flatten(leaf, expand_composites=True)
        named |= _parts(name, kinds.get(type(leaf)), [tensor.name for tensor in tensors])
    return named
