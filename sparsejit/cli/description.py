"""What `sparsejit inspect` finds out about a model, as plain data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from conformance.requests import example_requests
from converter import ir, serving
from converter.errors import Error, ModelError, UnsupportedOpError
from converter.ir import Array, Graph, Node, Spec
from converter.ir.ops.records import Feature
from converter.loading import StoredModule, read_model
from converter.lowering import FrontEnd
from converter.onnx.graphs import OnnxNode
from converter.onnx.importer import OnnxFrontEnd
from converter.tf import files
from converter.tf.files.graphs import ancestors
from converter.tf.importer import TfFrontEnd
from jax_kernels.runtime import CUSTOM_LOWERINGS, Executable, Session, bind_host_op
from jax_kernels.runtime.device_stage import DeviceStage
from sparsejit.scoring import examples

_EXAMPLE_BATCH = 8


class Inspection:
    """Goes as far as the model allows: read it, lower it, and run an example request."""

    def __init__(self, path: Path, signature: str | None, outputs: list[str] | None) -> None:
        self.path = path
        self.front_end = _read(path, signature, outputs)
        self.refusal: ModelError | None = None  # why the model does not run
        self.per_request: str | None = None  # why it has no single graph
        self.example: dict[str, Array] | None = None
        self.example_failure: Error | None = None
        self.graph: Graph | None = None  # with its weights under their names
        self.executable: Executable | None = None
        self._outputs = self.front_end.outputs
        try:
            self._run(Session(self.front_end))
        except ModelError as error:
            self.refusal = error

    def _run(self, session: Session) -> None:
        self._outputs = session.outputs
        try:
            self.graph = session.module().graph
        except ModelError as error:
            self.per_request = str(error).removeprefix("this model has no single graph: ")
        [self.example] = example_requests(self.front_end, batch_sizes=[_EXAMPLE_BATCH])
        try:
            self.executable = session.executable_for(session.read(self.example, {}))
            session(self.example)
        except UnsupportedOpError:
            raise
        except Error as error:
            self.example_failure = error
        self.graph = self.graph or (self.executable and self.executable.graph)

    @property
    def signature(self) -> str | None:
        return self.front_end.signature_name if isinstance(self.front_end, TfFrontEnd) else None

    def facts(self) -> dict[str, Any]:
        """For `json.dumps`. What could not be found out is None."""
        front_end, graph, executable = self.front_end, self.graph, self.executable
        parsed = examples.expected_features(graph, front_end.inputs) if graph else None
        refused = self.refusal if isinstance(self.refusal, UnsupportedOpError) else None
        is_tf = isinstance(front_end, TfFrontEnd)
        return {
            "model": str(self.path),
            "signatures": front_end.model.signature_names() if is_tf else [],  # type: ignore[attr-defined]
            "signature": self.signature,
            "inputs": _specs(front_end.inputs),
            "outputs": _specs(self._outputs),
            "features": parsed and {name: list(map(_feature, fs)) for name, fs in parsed.items()},
            "weights": dict(sorted(self._weights())),
            "constant_bytes": graph and _constant_bytes(graph),
            "source_ops": _counts(_source_ops(front_end)),
            "stages": executable and [_stage(stage) for stage in executable.stages],
            "demoted": executable and [_node(node) for node in executable.demoted],
            "lowered_per_request": self.per_request,
            "example_error": self.example_failure and str(self.example_failure),
            "unsupported": {
                op: {"reason": refused.reasons.get(op) or None, "nodes": nodes}
                for op, nodes in sorted(refused.ops.items())
            }
            if refused
            else {},
            "error": self.refusal and str(self.refusal),
        }

    def _weights(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Those that the graph uses or, for want of a graph, all that the file holds."""
        arrays: Iterable[tuple[str | None, Any]] = ()
        if self.graph is not None and not self.per_request:
            arrays = ((x.weight_name, x.data) for x in self.graph.stored_values())
        elif isinstance(self.front_end, OnnxFrontEnd):
            stored = self.front_end.model.graph.stored.values()
            arrays = ((x.weight_name, x.data) for x in stored if isinstance(x, ir.Value))
        elif isinstance(self.front_end, TfFrontEnd) and self.front_end.model.checkpoint:
            arrays = _readable(self.front_end.model.checkpoint)
        for name, array in arrays:
            if name is not None:
                yield name, _tensor(array.dtype, array.shape) | {"bytes": array.nbytes}


def _read(path: Path, signature: str | None, outputs: list[str] | None) -> FrontEnd:
    """Where a model has no default signature, the first is described."""
    try:
        return read_model(path, signature, outputs, bind=bind_host_op, custom=CUSTOM_LOWERINGS)
    except ModelError as error:
        try:
            names = [] if signature else files.read_model(path).signature_names()
        except ModelError:
            names = []
        if len(names) < 2 or "serving_default" in names:
            raise error from None
    return _read(path, names[0], outputs)


def _readable(checkpoint: files.Checkpoint) -> Iterator[tuple[str, Array]]:
    for key in checkpoint.keys():  # noqa: SIM118
        try:
            array = checkpoint.read(key)
        except ModelError:  # a type such as variant, which is no weight
            continue
        if array.dtype != ir.STRING:
            yield key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), array


def _tensor(dtype: np.dtype, shape: ir.Shape) -> dict[str, Any]:
    return {"dtype": ir.dtype_name(dtype), "shape": None if shape is None else list(shape)}


def _specs(specs: Mapping[str, Spec]) -> dict[str, Any]:
    return {
        name: _tensor(spec.dtype, spec.shape)
        | {"sparse": spec.sparse, "optional": spec.default is not None}
        for name, spec in specs.items()
    }


def _feature(feature: Feature) -> dict[str, Any]:
    return {
        "name": examples.name_of(feature),
        **_tensor(feature.dtype, feature.shape),
        "layout": feature.layout,
        "feature_list": feature.in_list,
        "required": examples.is_required(feature),
        "default": None if feature.default is None else serving.json_values(feature.default),
    }


def _constant_bytes(graph: Graph) -> int:
    arrays = (x.constant for x in graph.stored_values() if x.constant is not None)
    return sum(sum(map(len, x.flat)) if x.dtype == ir.STRING else x.nbytes for x in arrays)


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])))


def _node(node: Node) -> dict[str, str]:
    return {"op": node.source.op or node.op, "name": node.source.name}


def _stage(stage: Any) -> dict[str, Any]:
    is_program = isinstance(stage, DeviceStage)
    return {
        "place": "program" if is_program else "host",
        "ops": _counts(node.op for node in stage.graph.walk()),
        "specialised": is_program and stage.specialised,
        "needing_exact_sizes": [
            _node(node) for node in stage.graph.nodes if is_program and node in stage.needing_exact
        ],
    }


def _source_ops(front_end: FrontEnd) -> Iterable[str]:
    """The file's nodes that the outputs need. Those of a function count once."""
    if isinstance(front_end, StoredModule):
        sources = {node.source for node in front_end.lower({}).graph.walk()}
        return [source.op for source in sources if source.op]
    if isinstance(front_end, OnnxFrontEnd):
        return _onnx_ops(front_end.model.graph.live_nodes)
    assert isinstance(front_end, TfFrontEnd)
    return _tf_ops(front_end.model, front_end.signature)


def _onnx_ops(nodes: Iterable[OnnxNode]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        yield from _onnx_ops(inner for graph in node.subgraphs for inner in graph.live_nodes)


def _tf_ops(model: files.TfModel, signature: files.Signature) -> Iterator[str]:
    tensors = (
        (x.indices, x.values, x.dense_shape) if isinstance(x, files.Sparse) else (x,)
        for x in signature.outputs.values()
    )
    needed = ancestors(model.graph, [x.ref[0] for group in tensors for x in group])
    pending, called = [model.graph.nodes[name] for name in needed], set()
    while pending:
        node = pending.pop()
        yield node.op
        attrs = (x for a in node.attrs.values() for x in (a if isinstance(a, tuple) else [a]))
        for name in (node.op, *(x.name for x in attrs if isinstance(x, files.FunctionRef))):
            if name in model.functions and name not in called:
                called.add(name)
                pending += model.functions[name].nodes.values()
