"""Reductions and running sums."""

import functools
from collections.abc import Callable, Sequence

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import integers, wide
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site
from sparsejit.converter.passes.rewriting import made_by

Axes = Sequence[int] | None
Reduction = Callable[[Value, Axes, bool], Value]


def _in_floats(reduction: Reduction) -> Reduction:
    def apply(x: Value, axes: Axes, keepdims: bool) -> Value:
        real = wide(x) if ir.is_float(x.dtype) else ir.cast(x, ir.FLOAT64)
        return ir.cast(reduction(real, axes, keepdims), x.dtype)

    return apply


def log_sum_exp_parts(x: Value, axes: Axes) -> tuple[Value, Value]:
    """The largest element, and what the others add to it. The reduced axes are kept.

    The largest term is 1, and is left to log1p, or a sum such as 1 + 1e-8 would lose the rest.
    """
    highest = ir.reduce_max(x, axes, True)
    is_top = ir.equal(x, highest)
    others = ir.select(is_top, 0, ir.exp(ir.select(is_top, 0, x - highest)))
    ties = ir.reduce_sum(ir.cast(is_top, x.dtype), axes, True) - 1
    return highest, ir.log1p(ir.reduce_sum(others, axes, True) + ties)


def _log_sum_exp(x: Value, axes: Axes, keepdims: bool) -> Value:
    total = ir.add(*log_sum_exp_parts(x, axes))
    return total if keepdims else ir.squeeze(total, axes=axes)


@lowers("Log")
def log(x: Value) -> Value:
    """Exporters spell log-softmax as Exp, ReduceSum and Log, which rounds small results to 0."""
    total = made_by(x, "reduce")
    terms = made_by(total.inputs[0], "exp") if total and total.attrs["kind"] == "sum" else None
    if total is None or terms is None:
        return ir.log(x)
    axes, keepdims = total.attrs["axes"], total.attrs["keepdims"]
    return _REDUCTIONS["ReduceLogSumExp"](terms.inputs[0], axes, keepdims)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": ir.reduce_sum,
    "ReduceProd": ir.reduce_prod,
    "ReduceMax": ir.reduce_max,
    "ReduceMin": ir.reduce_min,
    # The standard leaves the mean of nothing open. PyTorch's empty bags rely on this 0.
    "ReduceMean": functools.partial(ir.reduce_mean, or_zero=True),
    "ReduceL1": lambda x, *how: ir.reduce_sum(ir.absolute(x), *how),
    "ReduceSumSquare": lambda x, *how: ir.cast(ir.reduce_sum(wide(x) * wide(x), *how), x.dtype),
    "ReduceL2": _in_floats(lambda x, *how: ir.sqrt(ir.reduce_sum(x * x, *how))),
    "ReduceLogSum": _in_floats(lambda x, *how: ir.log(ir.reduce_sum(x, *how))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


@lowers(*_REDUCTIONS)
def reduce(
    site: Site,
    x: Value,
    listed: Value | None = None,
    *,
    axes: tuple[int, ...] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = integers(listed, axes) or ([] if noop_with_empty_axes else None)
    return _REDUCTIONS[site.node.op](x, chosen, bool(keepdims))


@lowers("CumSum", "CumProd")
def cumulative(site: Site, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    kind = site.node.op[3:].lower()
    return ir.scan(x, kind, axis.static().item(), bool(exclusive), bool(reverse))


def occupied(x: Value, axes: range) -> range:
    """The axes of an op that, in onnxruntime, needs an element along each."""
    for axis in axes:
        if not x.dim(axis):
            ir.check(ir.dim(x, axis) > 0, message=f"axis {axis} is empty")
    return axes


def _space(x: Value) -> range:
    return occupied(x, range(2, x.rank))


@lowers("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ir.reduce_mean(x, _space(x), True)


@lowers("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ir.reduce_max(x, _space(x), True)


@lowers("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    total = ir.reduce_sum(ir.power(ir.absolute(wide(x)), p), _space(x), True)
    return ir.cast(ir.power(total, 1 / p), x.dtype)
