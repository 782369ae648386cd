"""What `sparsejit inspect` finds out about a model, as plain data."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from jax_kernels.runtime import CUSTOM_LOWERINGS, Pipeline, Session, bind_host_op
from jax_kernels.runtime.calling.pool import Pool
from sparsejit.cli.contents import contents_of, describe, read_contents, typed
from sparsejit.converter import ir, serving
from sparsejit.converter.errors import Error, ModelError, UnsupportedOpError
from sparsejit.converter.ir import Array, Graph, Node, Spec
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.converter.loading import read_model
from sparsejit.converter.locating import locate
from sparsejit.converter.lowering import FrontEnd
from sparsejit.made_up.requests import example_requests
from sparsejit.scoring import examples

_EXAMPLE_BATCH = 8


class Inspection:
    """Goes as far as the model allows: read it, lower it, and run an example request."""

    def __init__(self, path: str, signature: str | None, outputs: list[str] | None) -> None:
        self.path, self._located = path, locate(path)
        self.refusal: ModelError | None = None  # why the model does not run
        self.per_request: str | None = None  # why it has no single graph
        self.example: dict[str, Array] | None = None
        self.example_failure: Error | None = None
        self.graph: Graph | None = None  # with its weights under their names
        self.executable: Pipeline | None = None
        self.inputs: Mapping[str, Spec] = {}
        self.outputs: Mapping[str, Spec] = {}
        front_end = self._read(signature, outputs)
        if front_end is not None:
            self.inputs, self.outputs = front_end.inputs, front_end.outputs
            try:
                self._run(Session(front_end))
            except ModelError as error:
                self.refusal = error

    def _read(self, signature: str | None, outputs: list[str] | None) -> FrontEnd | None:
        try:
            front_end = read_model(
                self._located, signature, outputs, bind=bind_host_op, custom=CUSTOM_LOWERINGS
            )
        except ModelError as error:
            try:
                self.contents = read_contents(self._located.file, signature, outputs)
            except ModelError:
                raise error from None
            if self.contents.signature != signature:
                return self._read(self.contents.signature, outputs)
            self.refusal = error
            return None
        self.contents = contents_of(front_end)
        return front_end

    def _run(self, session: Session) -> None:
        self.outputs = session.outputs
        try:
            self.graph = session.module().graph
        except ModelError as error:
            self.per_request = str(error).removeprefix("this model has no single graph: ")
        [self.example] = example_requests(session.front_end, batch_sizes=[_EXAMPLE_BATCH])
        try:
            self.executable = session.pipeline_for(session.read(self.example, {}))
            session(self.example)
        except UnsupportedOpError:
            raise
        except Error as error:
            self.example_failure = error
        if self.graph is None and self.executable:
            self.graph = self.executable.graph

    def facts(self) -> dict[str, Any]:
        """For `json.dumps`. What could not be found out is None."""
        contents, graph, executable = self.contents, self.graph, self.executable
        parsed = examples.expected_features(graph, self.inputs) if graph else {}
        features = {name: list(map(_feature, each)) for name, each in parsed.items()}
        refusal = self.refusal
        refused = refusal if isinstance(refusal, UnsupportedOpError) else UnsupportedOpError({})
        return {
            "model": str(self.path),
            "signatures": contents.signatures,
            "methods": contents.methods,
            "signature": contents.signature,
            "inputs": _specs(self.inputs) if self.outputs else contents.inputs,
            "outputs": _specs(self.outputs) or contents.outputs,
            "features": graph and features,
            "weights": {
                name: typed(array.dtype, array.shape) | {"bytes": array.nbytes}
                for name, array in self._weights()
            },
            "constant_bytes": graph and _constant_bytes(graph),
            "source_ops": _counts(contents.ops),
            "stages": executable and [_stage(stage) for stage in executable.stages],
            "demoted": executable and [_node(node) for node in executable.demoted],
            "lowered_per_request": self.per_request,
            "example_error": self.example_failure and str(self.example_failure),
            "unsupported": {
                op: {"reason": refused.reasons.get(op) or None, "nodes": nodes}
                for op, nodes in sorted(refused.ops.items())
            },
            "error": refusal and str(refusal),
        }

    def _weights(self) -> Iterable[tuple[str, Array]]:
        """Those that the graph uses or, for want of a graph, all that the file holds."""
        if self.graph is None or self.per_request:
            return self.contents.weights
        return ((x.weight_name, x.static()) for x in self.graph.stored_values() if x.weight_name)


def _specs(specs: Mapping[str, Spec]) -> dict[str, Any]:
    return {
        k: describe(s.dtype, s.shape, s.sparse, s.default is not None)
        | ({} if s.keys is None else {"keys": list(s.keys)})
        for k, s in specs.items()
    }


def _feature(feature: Feature) -> dict[str, Any]:
    return {
        "name": examples.name_of(feature),
        **typed(feature.dtype, feature.shape),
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
    is_program = isinstance(stage, Pool)
    return {
        "place": "program" if is_program else "host",
        "ops": _counts(node.op for node in stage.graph.walk()),
        "specialised": is_program and stage.specialised,
        "needing_exact_sizes": [
            _node(node) for node in stage.graph.nodes if is_program and node in stage.needing_exact
        ],
    }
