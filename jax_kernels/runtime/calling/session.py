"""A model at run time: named inputs in, named outputs out."""

import dataclasses
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jax_kernels.runtime.calling.pipeline import Pipeline
from jax_kernels.runtime.calling.requests import RequestReader, name_outputs
from jax_kernels.runtime.devices.placement import find_device
from jax_kernels.runtime.options import Options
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
        self._retired_compilations = 0
        self._lock = threading.Lock()
        self.read = RequestReader(front_end.inputs)
        self._outputs = front_end.outputs
        try:
            self._module = front_end.lower({})
        except NeedsInputs as needs:
            self._depends_on, self._why_deferred = needs.levels, str(needs)
        else:
            self._outputs = self._module.outputs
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
        return self._retired_compilations + sum(
            e.compilations for e in list(self._pipelines.values())
        )

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Run one request. Raises InputError where TensorFlow or onnxruntime would reject it."""
        return self.answer(inputs, named)

    def answer(self, inputs: Mapping[str, Any] | None, named: Mapping[str, Any]) -> dict[str, Any]:
        arrays = self.read(inputs, named)
        return name_outputs(self._outputs, self.pipeline_for(arrays)(arrays))

    def _prepare(self, module: Module) -> Pipeline:
        return Pipeline(passes.optimize(passes.freeze(module.graph)), self.options)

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
                    self._pipelines[key] = self._prepare(self.front_end.lower(known))
                except NeedsInputs as needs:
                    self._depends_on = {**self._depends_on, **needs.levels}
                if len(self._pipelines) > max(limits.max_programs(), 1):
                    self._retired_compilations += self._pipelines.popitem(last=False)[
                        1
                    ].compilations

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

    def module(self) -> Module:
        """The optimised graph, with its weights under their names."""
        if self._module is None:
            raise ModelError(f"this model has no single graph: {self._why_deferred}")
        return dataclasses.replace(self._module, graph=passes.optimize(self._module.graph))
