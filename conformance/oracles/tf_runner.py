"""TensorFlow, in a worker. Every model runs in a session, as it does in TensorFlow Serving."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def
from tensorflow.python.saved_model.loader_impl import get_asset_tensors, parse_saved_model

from sparsejit.conformance.oracles import tf_assets, tf_safety, tf_signatures, tf_text
from sparsejit.conformance.oracles.subjects import Rejected, TfGraph, TfSavedModel, Unavailable
from sparsejit.converter import ir
from sparsejit.converter.ir import Array
from sparsejit.converter.tf.files.methods import CALL, attribute_path
from sparsejit.converter.tf.files.model import likeliest_first
from sparsejit.converter.tf.files.object_graph import ObjectGraph

VERSION = tf.__version__
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NO_KERNEL = ("No OpKernel was registered", "No registered", "Could not find device for node")
_HANDLES = (tf.resource, tf.variant)

tf.get_logger().setLevel("ERROR")


class _Model:
    """`inputs` and `outputs` map a signature's names to tensor names. A GraphDef has none."""

    def __init__(
        self,
        session: Any,
        inputs: Mapping[str, str] | None = None,
        outputs: Mapping[str, str] | None = None,
        assets: Mapping[str, bytes] | None = None,
    ) -> None:
        self._assets = dict(assets or {})
        self._session, self._inputs, self._outputs = session, inputs, outputs

    def run(self, feeds: Mapping[str, Array], fetches: Sequence[str]) -> dict[str, Array]:
        graph = self._session.graph
        wanted = {name: graph.get_tensor_by_name(_find(name, self._outputs)) for name in fetches}
        return self._run(feeds, wanted)

    def callable(self, feeds: Sequence[str], fetches: Sequence[str]) -> Callable[..., Any]:
        """The C++ call beneath a server, for timing. `make_callable` would go through Python."""
        options = CallableOptions(
            feed=[_find(name, self._inputs) for name in feeds],
            fetch=[_find(name, self._outputs) for name in fetches],
        )
        return self._session._make_callable_from_options(options)

    def trace(self, feeds: Mapping[str, Array], nodes: Sequence[str]) -> dict[str, Array]:
        graph = self._session.graph
        ops = {name: self._ops[name] for name in nodes if name in self._ops}
        ops = {name: op for name, op in ops.items() if graph.is_fetchable(op)}
        tensors = {
            f"{name}:{index}": tensor
            for name, op in ops.items()
            for index, tensor in enumerate(op.outputs)
            if tensor.dtype.base_dtype not in _HANDLES
        }
        return self._run(feeds, tensors, [op for op in ops.values() if not op.outputs])

    def _run(
        self, feeds: Mapping[str, Array], tensors: dict[str, Any], targets: Sequence[Any] = ()
    ) -> dict[str, Array]:
        fed = self._assets | {_find(name, self._inputs): array for name, array in feeds.items()}
        try:
            results, _ = self._session.run((tensors, list(targets)), fed)
        except UnicodeDecodeError as error:  # its message quotes bytes that are not UTF-8
            raise Rejected(error.object.decode(errors="replace")) from None
        except tf.errors.OpError as error:
            # The session's own error has the message without a Python stack trace in it.
            message = getattr(error.__context__, "message", error.message)
            missing = isinstance(error, tf.errors.UnimplementedError | tf.errors.NotFoundError)
            if missing or any(phrase in message for phrase in _NO_KERNEL):
                raise Unavailable(message) from None
            raise Rejected(message) from None
        return {
            name: np.array(x, ir.STRING if tensors[name].dtype.base_dtype == tf.string else None)
            for name, x in results.items()
        }

    @functools.cached_property
    def _ops(self) -> dict[str, Any]:
        """Every op by name, with a copy of each function's body beside its call."""
        graph = self._session.graph
        functions = {f.signature.name: f for f in graph.as_graph_def().library.function}
        needed = _ancestors(map(graph.get_tensor_by_name, (self._outputs or {}).values()))
        ops = {op.name: op for op in graph.get_operations() if not needed or op in needed}
        for method, call in graph.get_collection(CALL):
            ops[method] = ops.pop(call.name)
        with graph.as_default():
            return dict(_with_callees(ops, functions))


def _find(name: str, tensors: Mapping[str, str] | None) -> str:
    if tensors is not None and name not in tensors:
        raise Unavailable(f"TensorFlow's signature has no '{name}', only {sorted(tensors)}")
    return name if tensors is None else tensors[name]


def _ancestors(tensors: Iterable[Any]) -> set[Any]:
    found, pending = set(), [tensor.op for tensor in tensors]
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return found


def _with_callees(ops: dict[str, Any], functions: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, op in ops.items():
        yield name, op
        function = functions.get(op.get_attr("f").name if op.type in _CALLS else op.type)
        if function is None:
            continue
        body, _ = function_def_to_graph_def(function)
        for node in body.node:
            node.attr.pop("_class", None)  # colocation with an argument, which is now elsewhere
        arguments = [f"{argument.name}:0" for argument in function.signature.input_arg]
        inner = [node.name for node in function.node_def]
        mapped = dict(zip(arguments, op.inputs, strict=True))
        copies = tf.import_graph_def(body, mapped, inner, name="copy") if inner else []
        named = {f"{name}/{key}": copy for key, copy in zip(inner, copies, strict=True)}
        yield from _with_callees(named, functions)


def load(subject: TfGraph | TfSavedModel) -> _Model:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    # For one op's cases, its kernel is the reference, and the optimiser would only cost time.
    in_memory = isinstance(subject, TfGraph) and isinstance(subject.source, bytes)
    config.graph_options.rewrite_options.disable_meta_optimizer = in_memory
    with tf.Graph().as_default():
        session = tf.compat.v1.Session(config=config)
        if isinstance(subject, TfGraph):
            return _load_graph(subject, session)
        return _load_saved_model(subject, session)


class _BareGraph(_Model):
    def __init__(self, session: Any, graph_def: Any) -> None:
        super().__init__(session)
        self._refuse_unsafe = functools.cache(functools.partial(tf_safety.check_nodes, graph_def))

    def run(self, feeds: Mapping[str, Array], fetches: Sequence[str]) -> dict[str, Array]:
        self._refuse_unsafe(tuple(fetches))
        return super().run(feeds, fetches)

    def trace(self, feeds: Mapping[str, Array], nodes: Sequence[str]) -> dict[str, Array]:
        self._refuse_unsafe(tuple(nodes))
        return super().trace(feeds, nodes)


def _load_graph(subject: TfGraph, session: Any) -> _Model:
    graph_def, source = tf.compat.v1.GraphDef(), subject.source
    data = source.read_bytes() if isinstance(source, Path) else source
    if isinstance(source, Path) and source.suffix.lower() == ".pbtxt":
        text_format.Parse(data, graph_def)
    else:
        graph_def.ParseFromString(data)
    tf_text.load_for(graph_def)
    tf_safety.check_nodes(graph_def, subject.initializers)
    tf.import_graph_def(graph_def, name="")
    for name in subject.initializers:
        session.run(session.graph.get_operation_by_name(name))
    return _BareGraph(session, graph_def)


def _load_saved_model(subject: TfSavedModel, session: Any) -> _Model:
    folder = str(subject.folder)
    saved = parse_saved_model(folder)
    metas = likeliest_first(saved.meta_graphs)
    meta = next((meta for meta in metas if subject.signature in meta.signature_def), metas[0])
    tf_text.load_for(meta.graph_def)
    tags, confined = list(meta.meta_info_def.tags), tf_assets.confine_reads(meta, folder)
    if subject.signature not in meta.signature_def:
        steps = attribute_path(ObjectGraph(meta.object_graph_def, {}), subject.signature)
        if steps is None and subject.signature != CALL:
            raise Unavailable(f"TensorFlow finds no signature '{subject.signature}'")
        tf_safety.check_objects(meta, confined)
        with tf_assets.loading_from(saved):
            model = tf.saved_model.load(folder, tags)
        return _Model(session, *tf_signatures.call(model, subject.signature, steps or [], session))
    signature = meta.signature_def[subject.signature]
    inputs, outputs = map(tf_signatures.tensor_names, (signature.inputs, signature.outputs))
    tf_safety.check_meta_graph(meta, outputs.values(), confined)
    with tf_assets.loading_from(saved):
        tf.compat.v1.saved_model.load(session, tags, folder, clear_devices=True)
    assets = get_asset_tensors(folder, meta)
    session.run(tf_safety.loose_initializers(meta), assets)
    return _Model(session, inputs, outputs, assets)
