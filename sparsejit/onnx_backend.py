"""sparsejit as an `onnx.backend`, so that ONNX's own test runner can drive it.

Pass this module wherever a backend is wanted. As in ONNX, strings come out as `str`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnx.backend import base

from jax_kernels.runtime import CUSTOM_LOWERINGS, Options
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.converter.onnx.tensors import as_stored, as_text, code_of
from sparsejit.model import Model

__all__ = ["Backend", "prepare", "run_model", "run_node", "supports_device"]

_PLATFORMS = {"CPU": "cpu", "CUDA": "cuda", "TPU": "tpu"}


class _Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._results = base.namedtupledict("Outputs", list(model.outputs))
        # As in onnxruntime, inputs that have a default follow those that do not.
        specs = model.inputs
        self._names = sorted(specs, key=lambda name: specs[name].default is not None)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the graph's order, or a lone tensor."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self._names):
                raise InputError(f"the model takes {len(self._names)} inputs, not {len(listed)}")
            inputs = dict(zip(self._names, listed, strict=False))
        outputs = self._model({name: _unpacked(x) for name, x in inputs.items()}).values()
        return self._results(*(as_text(x) if isinstance(x, np.ndarray) else x for x in outputs))


class Backend(base.Backend):
    """Keyword arguments that ONNX's runner passes to every backend are accepted and unused."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        found = _find_device(device)
        if found is None:
            raise ModelError(f"there is no device {device!r}")
        return _Prepared(Model(OnnxFrontEnd(model, custom=CUSTOM_LOWERINGS), Options(device=found)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest. Output types are inferred."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node takes {len(names)} inputs, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: as_stored(_unpacked(x)) for name, x in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(k, code_of(x.dtype), x.shape)
                for k, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        model = shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[opset]))
        return cls.run_model(model, arrays, device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _find_device(device) is not None


def _find_device(name: str) -> jax.Device | None:
    """From "CPU" or "CUDA:1"."""
    kind, _, number = name.partition(":")
    try:
        return jax.local_devices(backend=_PLATFORMS[kind])[int(number or 0)]
    except (LookupError, RuntimeError, ValueError):
        return None


def _unpacked(x: Any) -> Any:
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
