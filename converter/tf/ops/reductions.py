"""Ops that look along an axis: reductions, scans, softmax, ranking and searching."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.operands import (
    along,
    distinct_axes,
    operand_behind,
    require_equal,
    size_along,
    static_int,
)
from sparsejit.converter.tf.registry import lowers


def _euclidean_norm(x: Value, axes: ir.Axes, keepdims: bool) -> Value:
    total = ir.reduce_sum(x * x, axes, keepdims)
    return ir.cast(ir.sqrt(total if ir.is_float(x.dtype) else ir.cast(total, ir.FLOAT64)), x.dtype)


def _axes(x: Value, axes: Value) -> list[int] | None:
    """None for `range(rank(x))`, which is how every axis of an unknown rank is written."""
    if (
        operand_behind(
            operand_behind(operand_behind(operand_behind(axes, "iota"), "gather"), "shape"), "shape"
        )
        is x
    ):
        return None
    return distinct_axes(x, axes)


def _reduction(reduce: Callable[[Value, ir.Axes, bool], Value]) -> Callable[..., Value]:
    def lower(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return reduce(x, _axes(x, axes), keep_dims)

    return lower


lowers("Sum")(_reduction(ir.reduce_sum))
lowers("Prod")(_reduction(ir.reduce_prod))
lowers("Max", "Any")(_reduction(ir.reduce_max))
lowers("Min", "All")(_reduction(ir.reduce_min))
lowers("Mean")(_reduction(ir.reduce_mean))
lowers("EuclideanNorm")(_reduction(_euclidean_norm))


@lowers("L2Loss")
def l2_loss(x: Value) -> Value:
    return ir.reduce_sum(x * x) / 2


@lowers("ArgMax")
def arg_max(x: Value, axis: Value, *, output_type: np.dtype = ir.INT64) -> Value:
    return ir.cast(ir.arg_reduce(x, kind="max", axis=static_int(axis)), output_type)


@lowers("ArgMin")
def arg_min(x: Value, axis: Value, *, output_type: np.dtype = ir.INT64) -> Value:
    return ir.cast(ir.arg_reduce(x, kind="min", axis=static_int(axis)), output_type)


@lowers("Cumsum")
def cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return ir.scan(x, "sum", static_int(axis), exclusive, reverse)


@lowers("Cumprod")
def cumprod(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return ir.scan(x, "prod", static_int(axis), exclusive, reverse)


def _log_add_exp(a: Value, b: Value) -> Value:
    high, low = ir.maximum(a, b), ir.minimum(a, b)
    return ir.select(ir.is_inf(high), high, high + ir.log1p(ir.exp(low - high)))


@lowers("CumulativeLogsumexp")
def cumulative_logsumexp(
    x: Value, scan_axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """Doubles its reach on each turn. One shift for the whole axis would lose the early terms."""
    axis = static_int(scan_axis)
    length = ir.dim(x, axis)

    def shifted(terms: Value, by: Any) -> Value:
        source = ir.iota(length) + (by if reverse else -by)
        inside = along((source >= 0) & (source < length), axis, x.rank)
        return ir.select(
            inside, ir.gather(terms, source, axis=axis, out_of_range="zero"), -math.inf
        )

    return ir.loop(
        lambda _, reach: reach < length,
        lambda terms, reach: [_log_add_exp(terms, shifted(terms, reach)), reach * 2],
        [shifted(x, 1) if exclusive else x, 1],
    )[0]


@lowers("Softmax")
def softmax(logits: Value) -> Value:
    return ir.softmax(logits)


@lowers("LogSoftmax")
def log_softmax(logits: Value) -> Value:
    return ir.softmax(logits, log=True)


@lowers("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    """The loss of each row, and its gradient."""
    if logits.dim(-1) in (1, None):
        logits = ir.broadcast_to(logits, ir.shape(logits + labels))
    log_probabilities = ir.softmax(logits, log=True)
    loss = ir.reduce_sum(ir.with_rank(labels * -log_probabilities, 2), 1)
    return loss, ir.exp(log_probabilities) - labels


@lowers("TopKV2", ignore=["sorted"])
def top_k_v2(x: Value, k: Value, *, index_type: np.dtype = ir.INT32) -> tuple[Value, Value]:
    values, positions = ir.top_k(x, ir.int64(k))
    return values, ir.cast(positions, index_type)


@lowers("TopK", ignore=["sorted"])
def top_k(x: Value, *, k: int) -> tuple[Value, Value]:
    return top_k_v2(x, ir.constant(k))


@lowers("ApproxTopK", ignore=["recall_target", "reduction_input_size_override"])
def approx_top_k(
    x: Value,
    *,
    k: int,
    reduction_dimension: int = -1,
    is_max_k: bool = True,
    aggregate_to_topk: bool = True,
) -> tuple[Value, Value]:
    """Exact, which meets every recall target."""
    if not aggregate_to_topk:
        raise Unsupported("aggregate_to_topk=False, whose number of results depends on the device")
    found = ir.top_k(ir.move_axis(x, reduction_dimension, -1), k, largest=is_max_k)
    values, positions = (ir.move_axis(part, -1, reduction_dimension) for part in found)
    return values, ir.cast(positions, ir.INT32)


@lowers("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    return ir.top_k(x, ir.int64(n) + 1, largest=reverse)[0][..., -1]


@lowers("InTopKV2")
def in_top_k_v2(predictions: Value, targets: Value, k: Value) -> Value:
    """False where the target is out of range, or a prediction is not finite."""
    predictions, targets = ir.with_rank(predictions, 2), ir.int64(ir.with_rank(targets, 1))
    rows = size_along(predictions, 0), size_along(targets, 0)
    require_equal(*rows, message="{0} rows of predictions, but {1} targets")
    own = ir.gather_elements(predictions, targets[:, None], axis=1, out_of_range="zero")
    ahead = ir.reduce_sum(ir.int64(predictions > own), 1)
    finite = ir.reduce_min(ir.absolute(predictions) < math.inf, 1)
    return (targets >= 0) & (targets < ir.dim(predictions, 1)) & finite & (ahead < ir.int64(k))


@lowers("InTopK")
def in_top_k(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k_v2(predictions, targets, ir.constant(k))


def _bound(side: str) -> Callable[..., Value]:
    def lower(ordered: Value, queries: Value, *, out_type: np.dtype = ir.INT32) -> Value:
        ordered, queries = ir.with_rank(ordered, 2), ir.with_rank(queries, 2)
        if ordered.dim(0) == queries.dim(0) == 1:
            ordered = ir.squeeze(ordered, axes=[0])
        return ir.cast(ir.search_sorted(ordered, queries, side=side), out_type)

    return lower


lowers("LowerBound")(_bound("left"))
lowers("UpperBound")(_bound("right"))


@lowers("Bucketize")
def bucketize(x: Value, *, boundaries: tuple[float, ...] = ()) -> Value:
    """Integers are compared as float32. NaN goes in the last bucket."""
    dtype = ir.FLOAT64 if x.dtype == ir.FLOAT64 else ir.FLOAT32
    ordered = ir.constant(np.array(boundaries, ir.FLOAT32).astype(dtype))
    ir.require_sorted("the boundaries", ordered)
    return ir.cast(ir.search_sorted(ordered, ir.cast(x, dtype), side="right"), ir.INT32)


@lowers("BoostedTreesBucketize")
def boosted_trees_bucketize(*operands: Value, num_features: int) -> list[Value]:
    """A boundary closes its bucket, and the last bucket also takes all that lies beyond."""
    features, boundaries = operands[:num_features], operands[num_features:]
    return [
        ir.cast(ir.search_sorted(ir.flatten(ordered)[:-1], ir.flatten(x), side="left"), ir.INT32)
        for x, ordered in zip(features, boundaries, strict=True)
    ]
