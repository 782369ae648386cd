"""An ONNX model, as a Module."""

import dataclasses
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import defs

import sparsejit.converter.onnx.ops  # noqa: F401  (fills the registry)
from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Module, Source, Spec, Value
from sparsejit.converter.ir.graph import MAX_RANK, SPARSE_PARTS
from sparsejit.converter.lowering import Known, Lowering, NeedsInputs, Refused, declare_inputs
from sparsejit.converter.obstacles import Obstacle, noting, raise_any
from sparsejit.converter.onnx import interface, maps, registry, standard
from sparsejit.converter.onnx.graphs import OnnxGraph, read_model
from sparsejit.converter.onnx.scope import Conversion, Scope, TooLarge, dense
from sparsejit.converter.onnx.tensors import DTYPES, Sparse, Unreadable, type_name

# Before it, every initializer had to be listed as an input.
_FIRST_IR_WITH_DEFAULTS = 4
# Some exporters list all weights as inputs. Past this size in all, that is what they are taken for.
_MOST_DEFAULT_BYTES = 1 << 16


class OnnxFrontEnd:
    """Reads the model once, and lowers it as often as asked.

    `outputs` may name any tensors of the main graph. `custom` adds or replaces lowerings, by op
    type or by "domain::op type".
    """

    def __init__(
        self,
        source: Path | onnx.ModelProto,
        outputs: Sequence[str] | None = None,
        *,
        custom: Mapping[str, Lowering] | None = None,
    ) -> None:
        self.model = read_model(source)
        self._obstacles: list[Obstacle] = []
        with noting(self._obstacles, "opset", ""):
            for importer in (self.model, *self.model.functions.values()):
                standard.check_opsets(importer.opsets)  # type: ignore[attr-defined]
        graph = self.model.graph
        names = list(dict.fromkeys(graph.outputs if outputs is None else outputs))
        self._custom = dict(custom or {})
        self._nodes = graph.nodes_for(names)
        made = {name for node in self._nodes for name in node.outputs}
        if not names:
            raise ModelError("the model has no outputs")
        for name in names:
            if not name or not (name in made or name in graph.stored or name in graph.inputs):
                raise ModelError(f"the model has no tensor named {name!r}")
        used = {*names, *(name for node in self._nodes for name in node.uses())}
        if self._obstacles:  # what an op means is then unknown, but not whether it exists
            missing = Scope(Conversion(self.model, self._custom), self.model.opsets).missing
            raise_any({"": missing(self._nodes, set())}, self._obstacles, {})
        self._maps = maps.vectorized_inputs(graph)
        self._flat = self._input_specs(graph.inputs if outputs is None else used)
        self.signature_name = interface.signature(self.model.metadata.get(interface.METADATA_KEY))
        self.inputs = self._restored(self._flat, "inputs")
        self._declared = _output_specs(graph, names, self._obstacles)
        typed = {k: spec for k, spec in self._declared.items() if spec is not None}
        self.outputs = self._restored(typed, "outputs")
        if self._obstacles or len(typed) < len(names):
            self.outputs = self._lowered_outputs()

    def lower(self, known: Known) -> Module:
        scope = Scope(Conversion(self.model, self._custom), self.model.opsets)
        ours = dict(zip(ir.part_names(self._flat), ir.part_names(self.inputs), strict=True))
        told = {name: known[our] for name, our in ours.items() if our in known}
        with ir.Builder().active() as builder:
            values, open_inputs = declare_inputs(self._flat, told)
            open_inputs = {value: ours[name] for value, name in open_inputs.items()}
            scope.values.update(dict.fromkeys(self.model.graph.inputs, Refused()))
            scope.values.update(self.model.graph.stored)
            for name, spec in self._flat.items():
                parts = (values[f"{name}/{part}"] for part in SPARSE_PARTS)
                scope.values[name] = Sparse(*parts) if spec.sparse else values[name]
            for name, specs in self._maps.items():
                if values.keys() >= specs.keys():
                    scope.values[name] = maps.Map(*(values[part] for part in specs))
            try:
                scope.lower(self._nodes)
            except TooLarge as error:
                raise ModelError(str(error)) from None
            except RecursionError:
                raise ModelError("calls, branches and loops nest too deep") from None
            results = {name: [scope.lookup(name)] for name in self._declared}
            outputs, flat, obstacles = {}, [], list(self._obstacles)
            faulty = {name for role, name, _ in obstacles if role == "output"}
            for name, [result] in results.items():
                builder.source = Source(name, "output")
                if name not in faulty and not isinstance(result, Refused):
                    with noting(obstacles, "output", name):
                        outputs[name], output_parts = _output(name, self._declared[name], result)
                        flat += output_parts
            raise_any(results, obstacles, open_inputs)
        named = self._restored(outputs, "outputs")
        return Module(builder.finish(flat), self.inputs, named, self.signature_name)

    def _restored(self, specs: dict[str, Spec], role: str) -> dict[str, Spec]:
        return interface.restore(specs, self.model.metadata.get(interface.METADATA_KEY), role)

    def _input_specs(self, wanted: Container[str]) -> dict[str, Spec]:
        graph = self.model.graph
        stored = {name: graph.stored.get(name) for name in graph.inputs}
        defaults = {name: x.static() for name, x in stored.items() if isinstance(x, Value)}
        size = sum(array.nbytes for array in defaults.values())
        if self.model.ir_version < _FIRST_IR_WITH_DEFAULTS or size > _MOST_DEFAULT_BYTES:
            defaults = {}
        specs: dict[str, Spec] = {}
        for name in graph.inputs:
            if name not in wanted or (name in graph.stored and name not in defaults):
                continue
            if name in self._maps:
                specs |= self._maps[name]
                continue
            with noting(self._obstacles, "input", name):
                spec = _spec(name, graph.types.get(name, onnx.TypeProto()))
                default = defaults.get(name)
                if default is not None and (
                    spec.sparse
                    or default.dtype != spec.dtype
                    or not ir.fits(default.shape, spec.shape)
                ):
                    raise ModelError(f"the initializer of input {name!r} is not of type {spec}")
                specs[name] = dataclasses.replace(spec, default=default)
        if len(set(ir.part_names(specs))) < len(ir.part_names(specs)):
            raise ModelError("an input has the name of a part of a sparse input")
        return specs

    def _lowered_outputs(self) -> dict[str, Spec]:
        try:
            return self.lower({}).outputs
        except NeedsInputs as needs:
            untyped = [name for name, spec in self._declared.items() if spec is None]
            raise ModelError(
                f"the file gives no type for {untyped}, and {needs}. "
                "Add the types with onnx.shape_inference"
            ) from None


def supported_ops() -> list[str]:
    """Every op that has a lowering, or a body in the standard to expand."""
    schemas = filter(standard.has_body, defs.get_all_schemas())
    expanded = {f"{s.domain}::{s.name}".removeprefix("::") for s in schemas}
    return sorted((registry.LOWERINGS.keys() | expanded) - registry.REFUSALS.keys())


def _output_specs(
    graph: OnnxGraph, names: list[str], obstacles: list[Obstacle]
) -> dict[str, Spec | None]:
    """As the file declares them, if it does."""
    zipped = maps.zipped_tensors(graph, names)

    def declared(name: str) -> Spec | None:
        if name in zipped:
            return Spec(ir.FLOAT32, (None, len(zipped[name])), keys=zipped[name])
        with noting(obstacles, "output", name):
            return _spec(name, graph.types[name]) if name in graph.types else None
        return None

    return {name: declared(name) for name in names}


def _spec(name: str, proto: onnx.TypeProto) -> Spec:
    held = proto.optional_type.elem_type
    if held.HasField("tensor_type") and not held.tensor_type.HasField("shape"):
        proto = held  # the only way for a valid model to declare a tensor of unknown rank
    kind = proto.WhichOneof("value")
    if kind is None:
        raise ModelError(f"{name!r} has no type")
    if kind not in ("tensor_type", "sparse_tensor_type"):
        raise ModelError(f"{name!r} has {kind.replace('_', ' ')}, which is not supported")
    tensor = getattr(proto, kind)
    if tensor.elem_type not in DTYPES:
        raise ModelError(f"{name!r} has type {type_name(tensor.elem_type)}, which is not supported")
    dims = tensor.shape.dim
    if len(dims) > MAX_RANK:
        raise ModelError(f"{name!r} has rank {len(dims)}, over the limit of {MAX_RANK}")
    shape = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims
    )
    labels = tuple(
        d.dim_param if d.dim_param and isinstance(d.dim_param, str) else None for d in dims
    )
    return Spec(
        DTYPES[tensor.elem_type],
        shape if tensor.HasField("shape") else None,
        sparse=kind == "sparse_tensor_type",
        dim_names=labels if any(labels) else (),
    )


def _output(name: str, declared: Spec | None, result: Any) -> tuple[Spec, list[Value]]:
    """Files often misstate an output's shape, so the declared one holds only where it can."""
    if isinstance(result, Unreadable):
        raise ModelError(f"output {name!r} has {result.reason}, which is not supported")
    if declared is not None and declared.sparse:
        if not isinstance(result, Sparse) or result.values.dtype != declared.dtype:
            raise ModelError(f"output {name!r} is declared as {declared}, but is not")
        return declared, result.parts()
    value = dense(result)
    if not isinstance(value, Value):
        raise ModelError(f"output {name!r} is a sequence or an optional, which is not supported")
    if declared is not None and declared.dtype != value.dtype:
        raise ModelError(f"output {name!r} is declared as {declared}, but is {value.type}")
    if declared is None or declared.shape is None or not ir.fits(declared.shape, value.shape):
        return Spec(value.dtype, value.shape), [value]
    return declared, [value]
