"""The gather family."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.handles import Variable
from sparsejit.converter.tf.ops.variables import value_of
from sparsejit.converter.tf.registry import lowers

_DEEPEST_INDEX = 7


def ignores_bad_indices(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise Unsupported(f"bad_indices_policy '{policy}'")
    return policy == "IGNORE"


@lowers("Gather", ignore=["validate_indices"])
def gather(params: Value, indices: Value) -> Value:
    return ir.gather(params, indices)


@lowers("GatherV2")
def gather_v2(params: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims < 0:
        batch_dims += indices.rank
    return ir.gather(params, indices, axis=axis.static().item(), batch_dims=batch_dims)


@lowers("ResourceGather", ignore=["dtype", "validate_indices"])
def resource_gather(variable: Variable, indices: Value, *, batch_dims: int = 0) -> Value:
    return ir.gather(value_of(variable), indices, axis=batch_dims, batch_dims=batch_dims)


@lowers("GatherNd")
def gather_nd(params: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    ignores = ignores_bad_indices(bad_indices_policy)
    # Where each axis is indexed, an empty one already makes every index an error.
    indexed = indices.shape[-1] or 0 if indices.shape and not ignores else 0
    if not params.shape or not all(params.shape[indexed:]):
        # Unlike ONNX, TensorFlow refuses an empty or scalar `params`, whatever the policy.
        ir.check(ir.size(ir.shape(params)) > 0, message="params must be at least a vector")
        lookups = ir.reduce_prod(ir.shape(indices)[:-1])
        ok = (ir.size(params) > 0) | ir.equal(lookups, 0)
        ir.check(ok, message="there are indices, but params is empty")
    message = f"TensorFlow takes at most {_DEEPEST_INDEX} coordinates per index"
    ir.check(ir.reduce_prod(ir.shape(indices)[-1:]) <= _DEEPEST_INDEX, message=message)
    return ir.gather_nd(params, indices, out_of_range="zero" if ignores else "error")


@lowers("ResourceGatherNd", ignore=["dtype"])
def resource_gather_nd(
    variable: Variable, indices: Value, *, bad_indices_policy: str = ""
) -> Value:
    return gather_nd(value_of(variable), indices, bad_indices_policy=bad_indices_policy)
