"""Bounds on the integer results of JAX's primitives, from bounds on their operands.

A rule gives the bounds in unlimited precision. If they pass the result's dtype, the result may have
wrapped, and nothing is known of it. Nothing is known either after a primitive that has no rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

Interval = tuple[int, int]
Rule = Callable[..., Interval | list[Interval] | None]
_Rule = TypeVar("_Rule", bound=Rule)

_RULES: dict[str, Rule] = {}
_NO_BOUNDS = -(1 << 64), 1 << 64  # of what is no integer


def range_of(dtype: Any) -> Interval:
    if dtype == np.bool_:
        return 0, 1
    if isinstance(dtype, np.dtype) and dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return _NO_BOUNDS


def bounded(interval: Interval | None, dtype: Any) -> Interval:
    """What is known of a value of this dtype, given a rule's bounds."""
    whole = range_of(dtype)
    return interval if interval and whole != _NO_BOUNDS and lies_in(interval, whole) else whole


def interval_of(array: np.ndarray) -> Interval:
    if array.dtype.kind not in "biu":
        return _NO_BOUNDS
    return (int(array.min()), int(array.max())) if array.size else (0, 0)


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def lies_in(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def exact_results(equation: JaxprEqn, operands: Sequence[Interval]) -> list[Interval] | None:
    """None unless the primitive is known to give the same results in any dtype that holds them."""
    rule = _RULES.get(equation.primitive.name)
    results = rule(equation, *operands) if rule else None
    return [results] * len(equation.outvars) if isinstance(results, tuple) else results


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _shape(equation: JaxprEqn, operand: int = 0) -> tuple[int, ...]:
    aval: Any = equation.invars[operand].aval
    return tuple(aval.shape)


def _reduced(equation: JaxprEqn) -> int:
    """How many elements go into each result."""
    axes = equation.params.get("axes", [equation.params.get("axis")])
    return math.prod(_shape(equation)[axis] for axis in axes)


# Moving elements


@_rule("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice")
@_rule("tile", "split", "unstack", "copy", "stop_gradient", "convert_element_type")
@_rule("cummax", "cummin")
def _of_first(equation: JaxprEqn, x: Interval, *indices: Interval) -> Interval:
    return x


@_rule("concatenate", "stack", "pad")
def _of_all(equation: JaxprEqn, *operands: Interval) -> Interval:
    return hull(*operands)


@_rule("sort", "optimization_barrier")
def _each(equation: JaxprEqn, *operands: Interval) -> list[Interval]:
    return list(operands)


@_rule("select_n")
def _select(equation: JaxprEqn, which: Interval, *cases: Interval) -> Interval:
    return hull(*cases)


@_rule("dynamic_update_slice")
def _update(equation: JaxprEqn, x: Interval, update: Interval, *starts: Interval) -> Interval:
    return hull(x, update)


@_rule("gather")
def _gather(equation: JaxprEqn, x: Interval, indices: Interval) -> Interval | None:
    if not math.prod(_shape(equation)):
        return None
    mode, modes = equation.params["mode"], lax.GatherScatterMode
    if mode in (modes.CLIP, modes.PROMISE_IN_BOUNDS) or x == _NO_BOUNDS:
        return x
    return (
        hull(x, (int(equation.params["fill_value"]),) * 2) if mode == modes.FILL_OR_DROP else None
    )


@_rule("scatter-min", "scatter-max")
def _choose(equation: JaxprEqn, x: Interval, indices: Interval, updates: Interval) -> Interval:
    return hull(x, updates)


@_rule("scatter")
def _scatter(equation: JaxprEqn, *operands: Interval) -> Interval | None:
    # `x.at[i].apply(f)` is a scatter too, and `f` may give anything.
    return _choose(equation, *operands) if equation.params["update_jaxpr"] is None else None


@_rule("scatter-add")
def _scatter_add(equation: JaxprEqn, x: Interval, indices: Interval, updates: Interval) -> Interval:
    count = math.prod(_shape(equation, 1)[:-1])
    return _add(equation, x, _multiples(updates, count))


@_rule("iota")
def _iota(equation: JaxprEqn) -> Interval:
    return 0, equation.params["shape"][equation.params["dimension"]]


# Reductions


@_rule("argmax", "argmin")
def _position(equation: JaxprEqn, x: Interval) -> Interval:
    return 0, _reduced(equation)


@_rule("reduce_max", "reduce_min")
def _extreme(equation: JaxprEqn, x: Interval) -> Interval | None:
    return x if _reduced(equation) else None


@_rule("reduce_sum", "cumsum")
def _sum(equation: JaxprEqn, x: Interval) -> Interval:
    return _multiples(x, _reduced(equation))


def _multiples(x: Interval, count: int) -> Interval:
    return hull((0, 0), (x[0] * count, x[1] * count))


# Arithmetic


@_rule("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
def _comparison(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    return 0, 1


@_rule("add")
def _add(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


@_rule("sub")
def _subtract(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    return a[0] - b[1], a[1] - b[0]


@_rule("mul")
def _multiply(equation: JaxprEqn, a: Interval, b: Interval) -> Interval | None:
    if equation.params.get("out_dtype") is not None:
        return None
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


@_rule("neg")
def _negate(equation: JaxprEqn, x: Interval) -> Interval:
    return -x[1], -x[0]


@_rule("abs")
def _absolute(equation: JaxprEqn, x: Interval) -> Interval:
    return 0, max(map(abs, x))


@_rule("sign")
def _sign(equation: JaxprEqn, x: Interval) -> Interval:
    return -(x[0] < 0), 1


@_rule("min")
def _minimum(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), min(a[1], b[1])


@_rule("max")
def _maximum(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


@_rule("clamp")
def _clamp(equation: JaxprEqn, low: Interval, x: Interval, high: Interval) -> Interval:
    return _minimum(equation, _maximum(equation, low, x), high)


@_rule("div")
def _divide(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    if b[0] > 0:
        return min(a[0], 0) // b[0], max(a[1], 0) // b[0]
    largest = max(*map(abs, a), 1)  # XLA's quotient by zero has all bits set
    return -largest, largest


@_rule("rem")
def _remainder(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    low, high = hull(a, (0, 0))
    if b[0] <= 0 <= b[1]:  # XLA's remainder by zero is the dividend
        return low, high
    largest = max(map(abs, b)) - 1
    return max(low, -largest), min(high, largest)


# Bits


@_rule("or", "xor")
def _either(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    low, high = hull(a, b)
    power = 1 << max(high, ~low, 0).bit_length()
    return -power if low < 0 else 0, power - 1


@_rule("and")
def _both(equation: JaxprEqn, a: Interval, b: Interval) -> Interval:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _either(equation, a, b)


@_rule("shift_left")
def _shift_left(equation: JaxprEqn, x: Interval, bits: Interval) -> Interval | None:
    return _multiples(x, 1 << bits[1]) if lies_in(bits, (0, 31)) else None


@_rule("shift_right_arithmetic", "shift_right_logical")
def _shift_right(equation: JaxprEqn, x: Interval, bits: Interval) -> Interval | None:
    return (0, x[1] >> bits[0]) if x[0] >= 0 and bits[0] >= 0 else None
