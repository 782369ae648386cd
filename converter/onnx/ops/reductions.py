"""Reductions and running sums."""

from collections.abc import Callable, Sequence

from converter import ir
from converter.ir import Value
from converter.onnx.operands import integers, wide
from converter.onnx.registry import lowers
from converter.onnx.scope import Site

Axes = Sequence[int] | None
Reduction = Callable[[Value, Axes, bool], Value]


def _in_floats(reduction: Reduction) -> Reduction:
    def apply(x: Value, axes: Axes, keepdims: bool) -> Value:
        real = wide(x) if ir.is_float(x.dtype) else ir.cast(x, ir.FLOAT64)
        return ir.cast(reduction(real, axes, keepdims), x.dtype)

    return apply


def _log_sum_exp(x: Value, axes: Axes, keepdims: bool) -> Value:
    def shift(keepdims: bool) -> Value:
        highest = ir.reduce_max(x, axes, keepdims)
        return ir.select(ir.is_inf(highest), 0, highest)

    return ir.log(ir.reduce_sum(ir.exp(x - shift(True)), axes, keepdims)) + shift(keepdims)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": ir.reduce_sum,
    "ReduceProd": ir.reduce_prod,
    "ReduceMax": ir.reduce_max,
    "ReduceMin": ir.reduce_min,
    "ReduceMean": ir.reduce_mean,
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


@lowers("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ir.reduce_mean(x, range(2, x.rank), True)


@lowers("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ir.reduce_max(x, range(2, x.rank), True)


@lowers("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    total = ir.reduce_sum(ir.power(ir.absolute(wide(x)), p), range(2, x.rank), True)
    return ir.cast(ir.power(total, 1 / p), x.dtype)
