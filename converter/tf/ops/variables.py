"""Variables: set by the restore op and the initialisers, then only read."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sparsejit.converter import ir, remedies
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Refused, Unsupported
from sparsejit.converter.tf.files import Checkpoint
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import Resource, Stored, Variable
from sparsejit.converter.tf.registry import lowers, refuse

_Resource = TypeVar("_Resource", bound=Resource)
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's name for "shared with no one"


def shared_resource(
    site: Site, kind: str, container: str, shared_name: str, create: Callable[[str], _Resource]
) -> _Resource:
    """The resource that every node with this container and shared name refers to."""
    named = shared_name not in ("", _ANONYMOUS)
    name = shared_name if named else site.node.name
    key = (kind, container, name, "" if named else site.frame.graph.name)
    if key not in site.state.resources:
        site.state.resources[key] = create(name)
    return site.state.resources[key]  # type: ignore[return-value]


@lowers("Variable", "VariableV2", ignore=["dtype", "shape"])
def ref_variable(site: Site, *, container: str = "", shared_name: str = "") -> Variable:
    create = functools.partial(Variable, is_ref=True)
    return shared_resource(site, "ref", container, shared_name, create)


@lowers("VarHandleOp", ignore=["dtype", "shape", "debug_name", "allowed_devices"])
def variable_handle(site: Site, *, container: str = "", shared_name: str = "") -> Variable:
    return shared_resource(site, "variable", container, shared_name, Variable)


@lowers("ReadVariableOp", ignore=["dtype"])
def read_variable(variable: Variable) -> Value | Refused:
    value: Value | Refused = variable.get()
    return value


def value_of(variable: Variable) -> Value:
    """For ops that read a variable and use it at once."""
    value = read_variable(variable)
    if isinstance(value, Refused):
        raise Unsupported(f"'{variable.name}' could not be loaded: {value.error({})}")
    return value


@lowers("VariableShape")
def variable_shape(variable: Variable, *, out_type: np.dtype = ir.INT32) -> Value:
    return ir.cast(ir.shape(value_of(variable)), out_type)


@lowers("VarIsInitializedOp", "IsVariableInitialized", ignore=["dtype"])
def is_initialized(site: Site, variable: Variable) -> Value:
    return ir.constant(variable.contents is not None)


@lowers("DisableCopyOnRead")
def disable_copy_on_read(variable: Variable) -> None:
    pass


@lowers("Assign", "AssignVariableOp", ignore=["dtype", "validate_shape", "use_locking"])
def assign(site: Site, variable: Variable, value: Any) -> Variable:
    site.require_loading()
    lazy = isinstance(value, Stored)
    variable.contents = value if lazy else ir.weight(site.evaluate(value), variable.name)
    return variable


@lowers("RestoreV2", ignore=["dtypes"])
def restore(site: Site, prefix: Any, names: Any, slices: Any) -> list[Stored]:
    checkpoint = site.state.model.checkpoint
    if not site.state.loading or checkpoint is None:
        raise Unsupported(remedies.TOUCHES_FILES)
    entries = zip(*(site.evaluate_strings(x).flat for x in (names, slices)), strict=True)
    return [stored(checkpoint, key.decode(), part.decode()) for key, part in entries]


def stored(checkpoint: Checkpoint, key: str, part: str = "") -> Stored:
    def read() -> Value:
        data = checkpoint.read(key, part)
        if data.dtype not in ir.DTYPES.values():
            raise ModelError(f"checkpoint entry '{key}' has unsupported type {data.dtype}")
        return ir.weight(data, f"{key}[{part}]" if part else key)

    return Stored(functools.cache(read))


_UPDATES = "Add Sub Mul Div Min Max Update NdAdd NdSub NdMin NdMax NdUpdate".split()  # noqa: SIM905
refuse(
    remedies.CHANGES_A_VARIABLE,
    "AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp ResourceStridedSliceAssign "
    "StridedSliceAssign CountUpTo ResourceCountUpTo DestroyResourceOp RngReadAndSkip "
    + " ".join(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in _UPDATES),
)
