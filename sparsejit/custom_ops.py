"""Supplying a function for an op of a TensorFlow or an ONNX graph."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import sparsejit.converter.tf.ops  # noqa: F401  (fills the registry)
from jax_kernels.runtime.custom_ops import LOWERINGS
from jax_kernels.runtime.custom_ops.definition import CustomOp
from jax_kernels.runtime.custom_ops.lowering import FunctionLowering
from sparsejit.converter.custom import Storage
from sparsejit.converter.errors import Error
from sparsejit.converter.onnx.importer import supported_ops
from sparsejit.converter.tf import registry

_Function = TypeVar("_Function", bound=Callable[..., Any])


def register_op(
    name: str,
    *,
    inputs: Mapping[str, Storage],
    outputs: Mapping[str, Storage],
    override: bool = False,
    example: Mapping[str, Any] | None = None,
) -> Callable[[_Function], _Function]:
    """A decorator that makes a function the op `name` of every model loaded from now on.

        @register_op("Scale", inputs={"x": Storage.COO}, outputs={"y": Storage.COO})
        def scale(x, factor=1.0):
            return {"y": SparseTensor(x.indices, factor * x.values, x.shape)}

    `name` is the op's type, or "domain::type" for one ONNX domain. `inputs` and `outputs` are in
    the node's order. The function takes its inputs and the node's attributes by name, and returns
    a dict of its outputs. It sees exact sizes, unless it accepts padding in an input `x` by taking
    `x_count` or `x_shape`. It sizes an output `y` by returning `y_count` or `y_shape`, and may take
    a `capacity` that grows until its counts fit.

    That function is JAX. Where the node takes or gives strings, it is any Python: it runs on the
    host, on NumPy arrays of exact sizes, in which strings are `bytes`. If the model's file does
    not state the types of its results, it is called at load, on `example` or on made-up inputs.

    A name that is built in, or registered already, needs `override`.
    """
    if not isinstance(name, str) or not all(name.split("::")):
        raise Error(f"an op's name is 'Type' or 'domain::Type', not {name!r}")
    if name.startswith("ai.onnx::"):
        raise Error(f"ONNX's default domain goes unnamed: leave it out of '{name}'")
    for role, storages in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(storages, Mapping) or not all(
            isinstance(key, str) and isinstance(storage, Storage)
            for key, storage in storages.items()
        ):
            raise Error(f"the {role} of '{name}' must map names to a Storage, not {storages!r}")
    if not outputs:
        raise Error(f"'{name}' must have an output")
    if example is not None and not (isinstance(example, Mapping) and {*example} <= {*inputs}):
        raise Error(f"the example of '{name}' must map some of {list(inputs)} to their values")

    def register(function: _Function) -> _Function:
        _require_free(name, override)
        LOWERINGS[name] = FunctionLowering(CustomOp(name, function, inputs, outputs, example))
        return function

    return register


def unregister_op(name: str) -> None:
    """Undo `register_op`. Models that are already loaded keep the op."""
    if LOWERINGS.pop(name, None) is None:
        raise Error(f"no op is registered as '{name}'")


def _require_free(name: str, override: bool) -> None:
    if name in registry.STRUCTURAL:
        raise Error(f"'{name}' is part of a graph's structure, and cannot be replaced")
    if override:
        return
    if name in LOWERINGS:
        raise Error(f"'{name}' is registered already: pass override=True to replace it")
    in_onnx = any(name in (op, op.rpartition("::")[2]) for op in supported_ops())
    if in_onnx or name in registry.LOWERINGS:
        raise Error(f"'{name}' is built in: pass override=True to replace it")
