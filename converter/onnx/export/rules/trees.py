"""Decision trees as a loop of gathers. onnxruntime's own ops do not take trees that share nodes."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.ir.ops.trees import CHILDREN, FEATURE, LOW, NAN_KEY, SPAN, ZERO_KEY
from sparsejit.converter.onnx.export.primitives import exports, take

_INFINITY = 0x7F800000  # its bits


def _numbers(keys: Array) -> Array:
    """The floats that have these keys, as doubles, in which no runtime takes them for zero."""
    magnitudes = np.abs(keys - ZERO_KEY).clip(max=_INFINITY).astype(np.uint32).view(np.float32)
    return np.asarray(np.sign(keys - ZERO_KEY) * magnitudes.astype(np.float64))


@exports("tree_ensemble")
def _tree_ensemble(
    x: Value,
    splits: Value,
    roots: Value,
    leaves: Value,
    *,
    features: int,
    depth: int,
    aggregate: str,
) -> Value:
    count, (groups, trees), width = splits.static_dim(0), roots.static().shape, leaves.static_dim(1)
    # A leaf is a split that leads to itself.
    table = np.zeros((count + leaves.static_dim(0), 5), np.int64)
    table[:count], table[count:, CHILDREN] = splits.static(), np.arange(count, len(table))[:, None]
    low, high = table[:, LOW], table[:, LOW] + table[:, SPAN]
    no_number = (high < ZERO_KEY - _INFINITY) | (low > ZERO_KEY + _INFINITY)
    least, most = np.where(no_number, np.nan, _numbers(low)), _numbers(high)
    leading = ir.shape(x)[:-1]
    rows = ir.reshape(ir.cast(x, ir.FLOAT64), [ir.reduce_prod(leading), features])

    def descend(turn: Value, places: Value) -> list[Value]:
        value = ir.gather_elements(
            rows, take(table[:, FEATURE], places), axis=1, out_of_range="wrap"
        )
        inside = (take(least, places) <= value) & (value <= take(most, places))
        inside |= ir.is_nan(value) & take(low == NAN_KEY, places)
        return [turn + 1, take(table[:, CHILDREN].ravel(), 2 * places + ir.int64(~inside))]

    start = ir.broadcast_to(ir.int64(ir.flatten(roots)), [ir.dim(rows, 0), groups * trees])
    _, places = ir.loop(lambda turn, _: turn < depth, descend, [0, start])
    reached = ir.reshape(take(leaves, places - count), [ir.dim(rows, 0), groups, trees, width])
    if aggregate == "sum":  # in order, so that tied votes round as they do in the op
        scores = ir.cumulative(reached, kind="sum", axis=2)[:, :, -1]
    else:
        scores = ir.reduce(reached, kind=aggregate, axes=(2,))
    result: Value = ir.reshape(scores, ir.vector(leading, groups * width))
    return result
