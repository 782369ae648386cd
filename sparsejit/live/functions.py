"""A live TensorFlow function or Keras model, as a front end."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.protos.tensors import decode_dtype
from sparsejit.converter.tf.files import Ref, Signature, TfModel, parse_graph_def, structures
from sparsejit.converter.tf.files.call_signature import (
    bind_names,
    name_arguments,
    name_results,
)
from sparsejit.converter.tf.files.graphs import parse_ref
from sparsejit.converter.tf.files.methods import CALL
from sparsejit.converter.tf.files.signatures import select_outputs, sparse_parts
from sparsejit.converter.tf.files.structures import Path, Spec
from sparsejit.converter.tf.importer import TfFrontEnd


def front_end_of(
    function: Callable[..., Any],
    specs: Sequence[Any],
    *,
    bind: Binder,
    custom: Mapping[str, Lowering] | None = None,
) -> TfFrontEnd:
    """Trace `function` on `specs`, and take a snapshot of the variables and tables that it uses."""
    try:
        import tensorflow  # noqa: F401
    except ImportError:
        raise ModelError("tracing a function needs TensorFlow, which is not installed") from None
    from sparsejit.live.captures import snapshot

    concrete = _concrete(function, specs)
    traced = parse_graph_def(concrete.graph.as_graph_def(add_shapes=True).SerializeToString())
    # A GraphDef does not say which ops run for their effects alone.
    for name in {tensor.op.name for tensor in _returned(concrete)}:
        effects = [op.name for op in concrete.graph.control_outputs if op.name != name]
        traced.graph.nodes[name].controls += effects
    model = _Traced(traced, _signature(function, specs, concrete))
    return TfFrontEnd(model, bind=bind, custom=custom, captures=snapshot(concrete, model))


class _Traced(TfModel):
    def __init__(self, graph: TfModel, signature: Signature) -> None:
        self.graph, self.functions, self.producer = graph.graph, graph.functions, graph.producer
        self.initializers, self.assets, self._folder = [], {}, None
        self.op_defs, self._only = graph.op_defs, signature

    def signature_names(self) -> list[str]:
        return [CALL]

    def default_signature(self) -> str:
        return CALL

    def _signature(self, name: str, outputs: Sequence[str] | None) -> Signature:
        return self._only if outputs is None else select_outputs(self._only, outputs)


def _concrete(function: Any, specs: Sequence[Any]) -> Any:
    import tensorflow as tf

    if isinstance(function, tf.types.experimental.ConcreteFunction):
        if specs:
            raise ModelError("a concrete function has its specs already; give none")
        return function
    if not callable(function):
        raise ModelError(f"expected a function or a Keras model, not a {type(function).__name__}")
    for leaf in tf.nest.flatten(specs):
        if hasattr(leaf, "shape") and not isinstance(leaf, tf.TypeSpec):
            raise ModelError(f"expected a spec such as tf.TensorSpec, not a {type(leaf).__name__}")
    traceable = function
    if not hasattr(function, "get_concrete_function"):
        traceable = tf.function(lambda *arguments: function(*arguments))
    try:
        return traceable.get_concrete_function(*specs)
    except TypeError as error:
        hint = "" if specs else " (give one spec for each argument)"
        raise ModelError(f"the function cannot be traced{hint}: {error}") from error


def _signature(function: Any, specs: Sequence[Any], concrete: Any) -> Signature:
    positional, keywords = concrete.structured_input_signature
    given = () if function is concrete else specs or getattr(function, "input_signature", ())
    arguments = zip(_parameter_names(function, len(positional)), positional, strict=True)
    leaves = [
        leaf
        for name, spec in (*arguments, *sorted(keywords.items()))
        for leaf in _leaves(spec, name)
    ]
    names = name_arguments([path for path, _ in leaves])
    # TensorFlow makes up names for the specs that have none, so prefer those that the user gave.
    named = [leaf for _, leaf in _leaves(given)] or [_unless_made_up(*pair) for pair in leaves]
    for position, leaf in enumerate(named):
        names[position] = getattr(leaf, "name", None) or names[position]
    results = _leaves(concrete.structured_outputs)
    if not results:
        raise ModelError("the function returns no tensor")
    fed = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    result_names = name_results([path for path, _ in results])
    return Signature(_bind(names, leaves, fed), _bind(result_names, results, _returned(concrete)))


def _returned(concrete: Any) -> list[Any]:
    """A call under a `GradientTape` adds outputs at the end, for the backward pass."""
    import tensorflow as tf

    parts = tf.nest.flatten(concrete.structured_outputs, expand_composites=True)
    return list(concrete.outputs[: sum(part is not None for part in parts)])


def _parameter_names(function: Any, count: int) -> list[str]:
    target = function.call if hasattr(function, "layers") else function
    try:  # TensorFlow's own functions describe themselves
        parameters = (
            getattr(target, "function_type", None) or inspect.signature(target)
        ).parameters
    except ValueError:  # a builtin
        parameters = inspect.Signature().parameters
    names = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    return names + [f"args_{i}" for i in range(count - len(names))]


def _unless_made_up(path: Path, spec: Any) -> Any:
    made_up = {separator.join(map(str, path)) for separator in "/_"}
    return None if getattr(spec, "name", None) in made_up else spec


def _leaves(structure: Any, *root: str) -> list[tuple[Path, Any]]:
    """The tensors or specs in a nested structure, in the order that TensorFlow flattens them."""
    import tensorflow as tf

    def plain(item: Any, sort: bool = True) -> Any:
        if isinstance(item, Mapping):
            return {str(key): plain(item[key]) for key in (sorted(item) if sort else item)}
        if hasattr(item, "_fields"):
            return plain(item._asdict(), sort=False)
        return [plain(each) for each in item] if isinstance(item, list | tuple) else item

    found = structures.leaves(plain(structure), root)
    return [(path, x) for path, x in found if isinstance(x, tf.TypeSpec) or tf.is_tensor(x)]


def _bind(names: Sequence[str], leaves: Sequence[tuple[Path, Any]], tensors: Sequence[Any]) -> Any:
    described = [(path, _describe(leaf)) for path, leaf in leaves]
    if sum(len(spec.parts) for _, spec in described) != len(tensors):
        raise ModelError("the function takes or returns something other than nested tensors")
    refs: list[Ref] = [parse_ref(tensor.name) for tensor in tensors]
    return bind_names(names, described, iter(refs))


def _describe(leaf: Any) -> Spec:
    import tensorflow as tf

    spec = leaf if isinstance(leaf, tf.TypeSpec) else tf.type_spec_from_value(leaf)
    if not isinstance(spec, tf.TensorSpec | tf.SparseTensorSpec | tf.RaggedTensorSpec):
        raise ModelError(f"a function takes or returns a {type(spec).__name__}: not supported")
    shape = None if spec.shape.rank is None else tuple(spec.shape.as_list())
    dtype = decode_dtype(spec.dtype.as_datatype_enum)
    if isinstance(spec, tf.SparseTensorSpec):
        return Spec("sparse", shape, tuple(sparse_parts(dtype, shape)))
    if isinstance(spec, tf.TensorSpec):
        return Spec("dense", shape, ((dtype, shape),))
    values = dtype, None if shape is None else (None, *shape[spec.ragged_rank + 1 :])
    splits = decode_dtype(spec.row_splits_dtype.as_datatype_enum), (None,)
    return Spec("ragged", shape, (values, *[splits] * spec.ragged_rank))
