"""A model at run time: named inputs in, named outputs out."""

import dataclasses
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jax_kernels import native
from jax_kernels.runtime.calling.pipeline import Pipeline
from jax_kernels.runtime.calling.requests import RequestReader, name_outputs
from jax_kernels.runtime.compiling import stored
from jax_kernels.runtime.compiling.compiler import Compiler
from jax_kernels.runtime.devices.placement import find_device, runs_natively
from jax_kernels.runtime.host.runner import Known
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.batch import dense_shapes
from sparsejit.converter import ir, limits, passes
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Module, Spec
from sparsejit.converter.lowering import FrontEnd, Level, NeedsInputs


class Session:
    """Safe to call from many threads."""

    def __init__(self, front_end: FrontEnd, options: Options | None = None) -> None:
        self.front_end, self.options = front_end, options or Options()
        find_device(self.options.device)
        self._module: Module | None = None
        # A model whose graph depends on its request is lowered for each variant of these inputs.
        self._depends_on: dict[str, Level] = {}
        self._pipelines: OrderedDict[Hashable, Pipeline] = OrderedDict()
        self.compiler = Compiler(self.options)
        self._lock = threading.Lock()
        with native.using(self.options.kernels):
            self.read = RequestReader(front_end.inputs)
        self._outputs = front_end.outputs
        try:
            module = front_end.lower({})
        except NeedsInputs as needs:
            self._depends_on, self._why_deferred = needs.levels, str(needs)
        else:
            self._module = _optimized(module)
            self._outputs = module.outputs
            self._pipelines[()] = self._prepare(self._module)

    @property
    def inputs(self) -> dict[str, Spec]:
        """Each input's `dtype`, its `shape` (None where unknown), and whether it is `sparse`."""
        return dict(self.front_end.inputs)

    @property
    def outputs(self) -> dict[str, Spec]:
        return dict(self._outputs)

    @property
    def compilations(self) -> int:
        """How many programs have been compiled so far."""
        return self.compiler.tally.compilations

    @property
    def programs_held(self) -> int:
        pools = (pool for each in list(self._pipelines.values()) for pool in each.snapshot()[1])
        return sum(len(pool.programs) for pool in pools)

    def wait_for_programs(self) -> None:
        """Until those that have been ordered in the background are there, or have failed."""
        self.compiler.wait()

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Run one request. Raises InputError where TensorFlow or onnxruntime would reject it."""
        return self.answer(inputs, named)

    def answer(
        self, inputs: Mapping[str, Any] | None, named: Mapping[str, Any], known: Known | None = None
    ) -> dict[str, Any]:
        arrays = self.read(inputs, named)
        return name_outputs(self._outputs, self.pipeline_for(arrays)(arrays, known))

    def warm_up(self, examples: Sequence[Mapping[str, Any]], max_batch: int) -> None:
        grouped: dict[Pipeline, list[list[Array]]] = {}
        for arrays in [self.read(example, {}) for example in examples]:
            grouped.setdefault(self.pipeline_for(arrays), []).append(arrays)
        for pipeline, own in grouped.items():
            pipeline.warm_up(own, max_batch)

    def _prepare(self, module: Module) -> Pipeline:
        graph = passes.keep_sparse(passes.fold_weights(module.graph))
        if not isinstance(self.options.device, Mesh):  # there each table is cut up by itself
            graph = passes.fuse_sideways(graph, module.graph)
            if runs_natively(self.options):
                graph = passes.fuse_layers(graph, module.graph)
        return Pipeline(graph, self.options, dense_shapes(module.inputs), self.compiler)

    def pipeline_for(self, arrays: list[Array]) -> Pipeline:
        if self._module is not None:
            return self._pipelines[()]
        with self._lock:
            while True:
                known = self._known(arrays)
                key = tuple(
                    (k, v if isinstance(v, ir.TensorType) else (v.shape, v.tobytes()))
                    for k, v in known.items()
                )
                if key in self._pipelines:
                    self._pipelines.move_to_end(key)
                    return self._pipelines[key]
                try:
                    self._pipelines[key] = self._prepare(_optimized(self.front_end.lower(known)))
                except NeedsInputs as needs:
                    self._depends_on = {**self._depends_on, **needs.levels}
                if len(self._pipelines) > max(limits.max_programs(), 1):
                    self._pipelines.popitem(last=False)

    def _known(self, arrays: list[Array]) -> dict[str, ir.TensorType | Array]:
        known: dict[str, ir.TensorType | Array] = {}
        for name, array in zip(ir.part_names(self.front_end.inputs), arrays, strict=True):
            level = self._depends_on.get(name)
            if level is not None:
                shape = array.shape if level == "shape" else (None,) * array.ndim
                known[name] = (
                    np.array(array) if level == "value" else ir.TensorType(array.dtype, shape)
                )
        return known

    @property
    def has_single_graph(self) -> bool:
        return self._module is not None

    def module(self, programs: bool = False) -> Module:
        """The optimised graph, with its weights under their names."""
        if self._module is None:
            raise ModelError(f"this model has no single graph: {self._why_deferred}")
        compiled = stored.store(self._pipelines[()]) if programs else None
        return dataclasses.replace(self._module, programs=compiled)

    def use_stored_programs(self, where: str | None) -> None:
        """Before any call. If they are passed over, a note says `where` they come from."""
        programs = self._module.programs if self._module else None
        stored.restore(self._pipelines.get(()), programs, where)


def _optimized(module: Module) -> Module:
    """A graph that was saved with programs stays as it is, or they would no longer fit it."""
    tidy = passes.optimize if module.programs is None else passes.prune
    return dataclasses.replace(module, graph=tidy(module.graph))
