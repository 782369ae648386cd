"""One signature of a TensorFlow model, as a Module."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import sparsejit.converter.tf.ops  # noqa: F401  (fills the registry)
from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Module, Spec, Value
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.lowering import Known, Lowering, Refused, declare_inputs
from sparsejit.converter.obstacles import Obstacle, noting, raise_any
from sparsejit.converter.tf.custom import with_variants
from sparsejit.converter.tf.files import Sparse, Tensor, TfModel
from sparsejit.converter.tf.files.bare_graph import constant_default, scalar_means_unknown
from sparsejit.converter.tf.files.types import UNKNOWN_TYPE
from sparsejit.converter.tf.frames import Frame, ModelState, Ref, run
from sparsejit.converter.tf.handles import Resource, Variable
from sparsejit.converter.tf.ops.variables import stored
from sparsejit.converter.tf.registry import LOWERINGS
from sparsejit.converter.tf.seeds import Seeds

_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
_UNTYPED = np.dtype("void")  # an output of a bare GraphDef, until it has been lowered
_Entries = Mapping[str, Tensor | Sparse]


class _Walk(NamedTuple):
    builder: ir.Builder
    open_inputs: dict[Value, str]
    results: dict[str, list[Any]]  # the parts of each output


class TfFrontEnd:
    """Restores and initialises the model once, and lowers the signature as often as asked.

    `bind` evaluates host ops for the initialisers, `custom` adds lowerings, and `captures` gives
    placeholders of the main graph their tensors or resources.
    """

    def __init__(
        self,
        model: TfModel,
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        *,
        bind: Binder = lambda node: None,
        custom: Mapping[str, Lowering] | None = None,
        captures: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self._choose(signature, outputs)
        self._state = ModelState(model, {**LOWERINGS, **with_variants(custom or {})}, bind)
        self._feeds: dict[Ref, Any] = {(k, 0): v for k, v in (captures or {}).items()}
        for name, path in model.assets.items():
            self._feeds[name, 0] = ir.constant(os.fsencode(path))
        self.refused_at_load = self._load()
        self._refuse_interface()

    def with_signature(self, name: str) -> "TfFrontEnd":
        """Another signature of the same meta graph, on the same variables and tables."""
        other = copy.copy(self)
        other._choose(name, None)
        other._refuse_interface()
        return other

    def _choose(self, signature: str | None, outputs: Sequence[str] | None) -> None:
        self.signature_name, self.signature = self.model.signature(signature, outputs)
        self._seeds: Mapping[Variable, Refused] = {}  # those that it is known to advance
        self._obstacles: list[Obstacle] = []
        self.inputs = self._specs("input", self.signature.inputs, self._input_spec)
        for name in self.inputs.keys() & (in_file := self.signature.names_in_file):
            self.inputs[name] = dataclasses.replace(self.inputs[name], name_in_file=in_file[name])
        self.outputs = self._specs("output", self.signature.outputs, _spec)

    def _specs(
        self, role: str, entries: _Entries, spec_of: Callable[[str, Any], Spec]
    ) -> dict[str, Spec]:
        specs = {}
        for name, entry in entries.items():
            with noting(self._obstacles, role, name):
                specs[name] = spec_of(name, entry)
        return specs

    def _refuse_interface(self) -> None:
        """Lowering raises for it, and names the other obstacles too."""
        if self._obstacles:
            self.lower({})

    def _walk(self, known: Known, seeds: Seeds) -> _Walk:
        resources = seeds.hiding(self._state.resources)
        state = dataclasses.replace(self._state, resources=resources, loading=False, seeds=seeds)
        with ir.Builder().active() as builder:
            values, open_inputs = declare_inputs(self.inputs, known)
        feeds = seeds.hiding(self._feeds) | dict.fromkeys(_refs(self.signature.inputs), Refused())
        typed = {name: self.signature.inputs[name] for name in self.inputs}
        feeds.update(zip(_refs(typed), values.values(), strict=True))
        frame = Frame(state, self.model.graph, builder, feeds)
        frame.wanted = [name for name, _ in _refs(self.signature.outputs)]

        def result(ref: Ref) -> Any:
            found = run(frame.tensor(ref))
            is_read = isinstance(found, Value | Refused)
            return found if is_read else frame.read(self.model.graph.nodes[ref[0]], found)

        entries = self.signature.outputs.items()
        results = {name: [*map(result, _refs({name: entry}))] for name, entry in entries}
        return _Walk(builder, open_inputs, results)

    def _walk_without_seeds(self, known: Known) -> _Walk:
        """With all that depends on a seed refused, if the signature advances that seed."""
        seeds = Seeds(self._seeds)
        walk = self._walk(known, seeds)
        while not seeds.advanced.keys() <= seeds.known.keys():
            seeds = Seeds({**seeds.advanced, **seeds.known})
            walk = self._walk(known, seeds)
        if len(seeds.known) > len(self._seeds):
            if observed := self._read_by_others(seeds.known):
                for parts in walk.results.values():
                    parts += observed
            else:
                self._seeds = seeds.known
        return walk

    def _read_by_others(self, advanced: Mapping[Variable, Refused]) -> list[Refused]:
        """A signature that only reads a seed would show that it had not advanced."""
        observed = []
        for name in self.model.signatures_beside(self.signature_name):
            other, seeds = copy.copy(self), Seeds(advanced)
            try:
                other._choose(name, None)
                results = other._walk({}, seeds).results
            except ModelError:
                continue
            refused = Refused.among(part for parts in results.values() for part in parts)
            only_read = [x for seed, x in advanced.items() if seed not in seeds.advanced]
            observed += [x for x in only_read if refused and x in refused.origins()]
        return observed

    def lower(self, known: Known) -> Module:
        builder, open_inputs, parts = self._walk_without_seeds(known)
        handles = [
            Obstacle("output", name, f"'{name}' is a resource or a variant, not a tensor")
            for name in self.outputs
            if not all(isinstance(part, Value | Refused) for part in parts[name])
        ]
        selectable = len(self.inputs) == len(self.signature.inputs)
        raise_any(parts, [*self._obstacles, *handles], open_inputs, selectable)
        results = [part for each in parts.values() for part in each]
        outputs = _refined(self.outputs, results)
        declared = [type for spec in outputs.values() for type in spec.part_types()]
        for name, type, value in zip(ir.part_names(outputs), declared, results, strict=True):
            if value.dtype != type.dtype:
                raise ModelError(f"output '{name}' is declared {type}, but is {value.type}")
        graph, names = builder.finish(results), self.model.layer_names()
        return Module(graph, self.inputs, outputs, self.signature_name, layer_names=names)

    def _load(self) -> Refused | None:
        """What fails here is kept with its resource, and matters only if that is used."""
        model = self.model
        feeds = dict(self._feeds)
        if model.restore_filename is not None:
            feeds[model.restore_filename, 0] = ir.constant(b"")
        steps = list(model.initializers) or [
            name
            for name, node in model.graph.nodes.items()
            if node.op.startswith(_TABLE_INITIALIZERS)
        ]
        if model.checkpoint is not None and model.restore_op is not None:
            steps.insert(0, model.restore_op)
        frame = Frame(self._state, model.graph, ir.Builder(), feeds, wanted=steps)
        # Given Keras 3 layers, tf.saved_model.save writes a restore op that sets only copies.
        for name, (key, part) in model.variable_keys().items():
            variable = run(frame.tensor((name, 0)))
            if isinstance(variable, Resource) and model.checkpoint is not None:
                variable.contents = stored(model.checkpoint, key, part)
        refused: Refused | None = run(frame.effects(steps))
        resources: list[Resource] = list(self._state.resources.values())
        for resource in resources:
            if resource.contents is None:
                resource.contents = refused
        return refused

    def _input_spec(self, name: str, entry: Tensor | Sparse) -> Spec:
        spec = _spec(name, entry)
        tensor = entry.dense_shape if isinstance(entry, Sparse) else entry
        node = self.model.graph.nodes.get(tensor.ref[0])
        if node is None or not node.op.startswith("Placeholder"):
            return spec
        declared: Any = node.attrs.get("shape")
        if isinstance(entry, Sparse):
            known = spec.shape is None and declared and declared[0] is not None
            return dataclasses.replace(spec, shape=(None,) * declared[0]) if known else spec
        if declared == () and scalar_means_unknown(node, self.model.producer):
            return dataclasses.replace(spec, shape=spec.shape or None)
        default = spec.default
        if default is None and node.op == "PlaceholderWithDefault":
            default = constant_default(self.model.graph, node)
        shape = declared if spec.shape is None else spec.shape
        return dataclasses.replace(spec, shape=shape, default=default)


def _spec(name: str, entry: Tensor | Sparse) -> Spec:
    dtype = entry.values.dtype if isinstance(entry, Sparse) else entry.dtype
    if dtype is UNKNOWN_TYPE:
        return Spec(_UNTYPED, None)
    if not isinstance(dtype, np.dtype) or dtype not in ir.DTYPES.values():
        raise ModelError(f"'{name}' has type {dtype.name}, which is not supported")
    if isinstance(entry, Sparse):
        return Spec(dtype, entry.shape, sparse=True, aliases=entry.aliases)
    default = entry.default
    if default is not None and (default.dtype != dtype or not ir.fits(default.shape, entry.shape)):
        raise ModelError(f"the default of '{name}' does not have the input's type and shape")
    return Spec(dtype, entry.shape, aliases=entry.aliases, default=default)


def _refs(entries: _Entries) -> list[Ref]:
    nested = (
        (e.indices, e.values, e.dense_shape) if isinstance(e, Sparse) else (e,)
        for e in entries.values()
    )
    return [tensor.ref for tensors in nested for tensor in tensors]


def _refined(specs: dict[str, Spec], results: Sequence[Any]) -> dict[str, Spec]:
    """The outputs, with the types that lowering found where the file gave none."""
    values = dict(zip(ir.part_names(specs), results, strict=True))
    return {
        name: dataclasses.replace(spec, dtype=values[name].dtype, shape=values[name].shape)
        if spec.shape is None and not spec.sparse
        else spec
        for name, spec in specs.items()
    }
