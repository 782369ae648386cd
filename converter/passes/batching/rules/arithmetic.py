"""Elementwise ops, reductions and products."""

import string
from collections.abc import Sequence
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.sizes import Token
from sparsejit.converter.passes.batching.forms import (
    Form,
    Layout,
    aligned,
    combine,
    need,
    pick,
    sizes_from,
    stacked,
)
from sparsejit.converter.passes.batching.rules.entries import on_one_layout
from sparsejit.converter.passes.batching.turns import Turns, rule

_DIVISIONS = ("divide", "floor_divide", "floor_mod", "truncate_mod")
SCATTERED = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def need_broadcast(shapes: Sequence[Sequence[Token | None]]) -> None:
    """None stands for a ragged axis."""
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {dims[axis] for dims in shapes if len(dims) >= -axis} - {1}
        need(len(sizes) < 2, "shapes may not broadcast")


def broadcastable(turns: Turns, operands: Sequence[Form]) -> list[Form]:
    rank = max(x.rank for x in operands)
    need(all(x.rank == rank for x in operands if x.layout), "a ragged axis would not be the first")
    need_broadcast([(None, *turns.dims(x)[1:]) if x.layout else turns.dims(x) for x in operands])
    return on_one_layout(turns, operands, broadcasts=True)


@rule(*ir.ELEMENTWISE, "select", "cast")
def elementwise(turns: Turns, *operands: Form, **attrs: Any) -> Form:
    op, forms = turns.node.op, broadcastable(turns, operands)
    if op in (*_DIVISIONS, "power") and ir.is_integer(forms[1].data.dtype):
        x, y = forms
        valid = combine(ir.less_equal, 0, y) if op == "power" else combine(ir.not_equal, y, 0)
        if valid.data.constant is None or not valid.data.constant.all():
            negative = "an integer cannot be raised to a negative power"
            # Where there is nothing to divide, nothing is refused.
            each = combine(lambda ok, x: ok | ir.not_equal(x, x), valid, x)
            turns.require(each, negative if op == "power" else "integer division by zero")
            forms[1] = combine(ir.select, valid, y, 1)
    return combine(turns.emit, *forms)


def by_turn(x: Value, layout: Layout, kind: str) -> Value:
    """Reduce the entries of each turn."""
    dtype = ir.accumulator(x.dtype)
    identity = ir.constant(ir.identity_of(kind, dtype))
    base = ir.broadcast_to(identity, ir.vector(layout.count, *sizes_from(x, 1)))
    total = ir.scatter_nd(base, layout.rows[:, None], ir.cast(x, dtype), reduction=SCATTERED[kind])
    return ir.cast(total, x.dtype)


@rule("reduce")
def reduce(turns: Turns, x: Form, *, kind: str, axes: Any, keepdims: bool) -> Form:
    listed = range(x.rank) if axes is None else axes
    inner = sorted({x.axis(axis) for axis in listed if not x.is_ragged_on(axis)})
    if x.layout is None or not any(map(x.is_ragged_on, listed)):
        return x.like(turns.emit(x.data, axes=inner) if inner else x.data)
    data = (
        turns.emit(ir.cast(x.data, ir.accumulator(x.data.dtype)), axes=inner) if inner else x.data
    )
    total = ir.cast(by_turn(data, x.layout, kind), x.data.dtype)
    return stacked(total[:, None] if keepdims else total)


@rule("cumulative")
def cumulative(turns: Turns, x: Form, *, axis: int, kind: str) -> Form:
    exact = kind == "sum" and ir.is_integer(x.data.dtype)
    if x.layout is not None and x.is_ragged_on(axis) and exact:
        running = turns.emit(x.data)
        return x.like(running - x.layout.spread(pick(running, x.layout.starts - 1)))
    return x.like(turns.emit(x.data, axis=x.axis(axis)))


@rule("softmax")
def softmax(turns: Turns, x: Form, *, axis: int, log: bool) -> Form:
    if x.layout is None or not x.is_ragged_on(axis):
        return x.like(turns.emit(x.data, axis=x.axis(axis)))
    wide = ir.cast(x.data, ir.accumulator(x.data.dtype))
    shifted = wide - x.layout.spread(by_turn(wide, x.layout, "max"))
    total = x.layout.spread(by_turn(ir.exp(shifted), x.layout, "sum"))
    result = shifted - ir.log(total) if log else ir.exp(shifted) / total
    return x.like(ir.cast(result, x.data.dtype))


def _has_at_least(turns: Turns, x: Form, axis: int, count: Token) -> bool:
    sizes = turns.sizes
    return (sizes.linear_size(turns.dims(x)[axis]) - sizes.linear_size(count)).is_natural


@rule("arg_reduce")
def arg_reduce(turns: Turns, x: Form, *, axis: int, **_: Any) -> Form:
    along = x.axis(axis)
    need(_has_at_least(turns, x, axis, 1), "an axis may be empty")
    return x.like(turns.emit(x.data, axis=along))


@rule("top_k")
def top_k(turns: Turns, x: Form, k: Form, **_: Any) -> list[Form]:
    x.axis(-1)
    counts = turns.tokens(k)
    need(len(counts) == 1 and _has_at_least(turns, x, -1, counts[0]), "k may be too large")
    return [x.like(result) for result in turns.emit(x.data, turns.fixed_size(counts[0]))]


@rule("search_sorted")
def search_sorted(turns: Turns, ordered: Form, queries: Form, **_: Any) -> Form:
    need(not ordered.varies and ordered.rank == 1, "what is searched differs by turn")
    return queries.like(turns.emit(ordered.data, queries.data))


@rule("matmul")
def matmul(turns: Turns, a: Form, b: Form, *, transpose_a: bool, transpose_b: bool) -> Form:
    left, right = turns.dims(a), turns.dims(b)
    need(min(a.rank, b.rank) >= 2 and b.layout is None, "a product of ragged operands")
    need(left[-2 if transpose_a else -1] == right[-1 if transpose_b else -2], "shapes may not fit")
    if a.layout is not None:
        a.axis(-2 if transpose_a else -1)
        need(not b.varies and b.rank == 2, "a ragged operand meets one that differs by turn")
        return a.like(turns.emit(a.data, b.data))
    need_broadcast([left[:-2], right[:-2]])
    rank = max(a.rank, b.rank)
    if a.stacked and not b.varies and rank == 2 and left[0] == 1 and not transpose_a:
        return stacked(turns.emit(ir.squeeze(a.data, axes=(1,)), b.data)[:, None])
    return Form(turns.emit(aligned(a, rank), aligned(b, rank)), a.stacked or b.stacked)


@rule("einsum")
def einsum(turns: Turns, *operands: Form, equation: str) -> Form:
    inputs, result = equation.split("->")
    pairs = list(zip(inputs.split(","), operands, strict=True))
    need(not any(x.layout for x in operands), "an operand is ragged")
    labelled = {pair for term, x in pairs for pair in zip(term, turns.dims(x), strict=True)}
    need(len(labelled) == len(dict(labelled)), "shapes may not fit")
    spare = [letter for letter in string.ascii_letters if letter not in equation]
    need(spare, "no letter is left")
    varies = any(x.stacked for x in operands)
    terms = ",".join(spare[0] * x.stacked + term for term, x in pairs)
    data = turns.emit(*(x.data for x in operands), equation=f"{terms}->{spare[0] * varies}{result}")
    return Form(data, varies)


@rule("tree_ensemble")
def tree_ensemble(turns: Turns, x: Form, *tables: Form, features: int, **_: Any) -> Form:
    x.axis(-1)
    need(turns.dims(x)[-1] == features, "the features may not fit")
    return x.like(turns.emit(x.data, *(table.data for table in tables)))
