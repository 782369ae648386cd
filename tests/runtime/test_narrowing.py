"""Holding int64 in 32 bits changes no bit of any result, whatever lies at the edge of a bound."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.compiling.building import lowered_for
from jax_kernels.runtime.narrowing.inputs import LARGEST_NARROW
from jax_kernels.runtime.narrowing.intervals import bounded, exact_results
from jax_kernels.runtime.narrowing.rewriting import narrowed, within
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from tests.runtime.graphs import build, floats, i64

EDGE = 1 << 31
INTERVALS = [
    (0, 0),
    (0, 31),
    (3, 70),
    (-9, -1),
    (-5, 6),
    (0, 50_000),
    (0, EDGE - 1),
    (-EDGE, 0),
    (-EDGE - 1, EDGE),
    (-(1 << 63), (1 << 63) - 1),
]
CELLS = 49


def scatter(combine):
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lambda a, b: combine(a, np.zeros((CELLS, 1), np.int64), b, numbers)


def gather(mode, **options):
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))
    return lambda a, b: lax.gather(a, b[:, None], numbers, (1,), mode=mode, **options)


FUNCTIONS = {
    **{
        name: getattr(lax, name)
        for name in [
            *("add", "sub", "mul", "div", "rem", "min", "max", "lt", "eq"),
            *("bitwise_and", "bitwise_or", "bitwise_xor"),
            *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
        ]
    },
    "unary": lambda a, b: (-a, lax.abs(a), lax.sign(a), lax.cummax(a), lax.cumsum(a)),
    "reduce": lambda a, b: (a.sum(), a.max(), a.argmin(), jnp.arange(CELLS)),
    "empty": lambda a, b: lax.reduce_max(a[:0], (0,)),
    "clamp": lambda a, b: (lax.clamp(b, a, b[::-1]), lax.clamp(np.int64(0), a, b)),
    "convert": lambda a, b: [a.astype(t).astype(np.int64) for t in "?BhIQ"],
    "through_float": lambda a, b: (a.astype(np.float32) / np.float32(1e-3)).astype(np.int64),
    "move": lambda a, b: (jnp.stack([a, b]).T, lax.pad(a, b[-1], [(1, 1, 1)])),
    "select": lambda a, b: lax.select(a < b, a, b),
    "sort": lambda a, b: lax.sort((b, a)),
    "slices": lambda a, b: (
        lax.dynamic_slice(a, [b[-1]], [3]),
        lax.dynamic_update_slice(a, b[-3:], [b[0]]),
    ),
    "gather_clip": gather("clip"),
    "gather_fill": gather("fill"),
    "gather_fill_small": gather("fill", fill_value=-77),
    "scatter": lambda a, b: a.at[np.arange(3)].set(b[-3:]),
    "scatter_apply": lambda a, b: a.at[np.arange(CELLS)].apply(lambda x: x * x + 1),
    "scatter_add": scatter(lax.scatter_add),
    "scatter_max": scatter(lax.scatter_max),
    "scatter_min": scatter(lax.scatter_min),
}
LOOPS = {
    "cond": lambda a, b: lax.cond(a[0] < b[-1], lambda: a + 1, lambda: b * 2) + a,
    "while": lambda a, b: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * a + b), (0, a)
    ),
    "scan": lambda a, b: lax.scan(lambda c, x: (c * b[-1] + x, c), a[0], a),
    "scan of cells": lambda a, b: lax.scan(lambda c, x: (c + x * x, x * b), b, a),
}


def samples(first, second):
    """Every pair of the values where something changes."""

    def edges(low, high):
        return [min(max(x, low), high) for x in (low, low + 1, -1, 0, 1, high - 1, high)]

    return np.array(list(itertools.product(edges(*first), edges(*second))), np.int64).T


@pytest.fixture(autouse=True)
def sixty_four_bits():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_lie_within_their_bounds(name):
    closed = jax.make_jaxpr(FUNCTIONS[name])(*samples((0, 1), (0, 1)))
    equations = closed.jaxpr.eqns
    made = [result for equation in equations for result in equation.outvars]
    every = closed.replace(jaxpr=closed.jaxpr.replace(outvars=made))
    run = jax.jit(jax.extend.core.jaxpr_as_fun(every))
    for pair in itertools.product(INTERVALS, repeat=2):
        known = dict(zip(closed.jaxpr.invars, pair, strict=True))
        for variable, x in zip(closed.jaxpr.constvars, closed.consts, strict=True):
            known[variable] = int(x.min()), int(x.max())
        for equation in equations:
            operands = [
                bounded((int(x.val),) * 2, x.aval.dtype) if hasattr(x, "val") else known[x]
                for x in equation.invars
            ]
            bounds = exact_results(equation, operands) or itertools.repeat(None)
            for result, interval in zip(equation.outvars, bounds, strict=False):
                known[result] = bounded(interval, result.aval.dtype)
        for variable, array in zip(made, map(np.asarray, run(*samples(*pair))), strict=True):
            low, high = known[variable]
            if array.dtype.kind != "f":
                assert all(low <= x <= high for x in array.ravel().tolist()), pair


@pytest.mark.parametrize("name", FUNCTIONS | LOOPS)
def test_narrowing_changes_no_result(name):
    function = (FUNCTIONS | LOOPS)[name]
    pairs = [(2, 1), (4, 4), (5, 5), (6, 2), (7, 3), (8, 4), (4, 9)]
    pairs = [(INTERVALS[i], INTERVALS[j]) for i, j in pairs]

    def promised(*arrays):
        return [
            leaf
            for (a, b), (first, second) in zip(arrays, pairs, strict=True)
            for leaf in jax.tree.leaves(function(within(a, *first), within(b, *second)))
        ]

    arrays = [samples(*pair) for pair in pairs]
    got = jax.jit(lambda *arrays: narrowed(promised, *arrays))(*arrays)
    plain = jax.jit(function)
    wanted = [leaf for pair in arrays for leaf in jax.tree.leaves(plain(*pair))]
    for x, y in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(x), np.asarray(y), strict=True)


def test_a_scan_narrows_its_constants_and_slices_but_not_its_carry():
    def function(start, scales, rows):
        start, scales, rows = (within(x, 0, 9) for x in (start, scales, rows))
        return lax.scan(lambda c, x: (c + (x * scales).max(), None), start, rows)[:1]

    arrays = np.int64(0), np.arange(3), np.ones((5, 3), np.int64)
    text = str(jax.make_jaxpr(lambda *arrays: narrowed(function, *arrays))(*arrays))
    assert re.findall(r":(\w+)\[\d*\] = (mul|add)", text) == [("i32", "mul"), ("i64", "add")]


def lookup(kernels="portable"):
    table = floats(100, 4)
    graph = build(lambda ids, tags: [ir.gather(table, ids + 1), tags * 3], i64(None), i64(None))
    return table, Pipeline(graph, Options(kernels=kernels, narrow=True, smallest_bucket=8))


def test_a_lookup_does_no_arithmetic_in_64_bits():
    graph = build(lambda ids: ir.gather(floats(100, 4), ids + 1), i64(None))
    run = Pipeline(graph, Options(kernels="portable", smallest_bucket=8))
    run([np.arange(3)])
    (pool,) = run.stages
    text = lowered_for(["tpu"], pool.graph, pool.programs[0].plan, run.weights, run.options)["tpu"]
    wide = set(re.findall(r"stablehlo\.(\w+).*i64> loc", text))
    assert "stablehlo.gather" in text
    assert wide and wide <= {"convert", "slice"}


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_only_an_input_that_is_too_large_gets_64_bits(kernels):
    table, run = lookup(kernels)
    ids = np.array([0, 98])
    for tag, compilations in [
        (LARGEST_NARROW, 1),
        (-LARGEST_NARROW, 1),
        (LARGEST_NARROW + 1, 2),
        (-LARGEST_NARROW - 1, 2),
        ((1 << 32) + 5, 2),
        (-(1 << 61), 2),
        (7, 2),
    ]:
        rows, tripled = run([ids, np.array([tag, 1])])
        np.testing.assert_array_equal(rows, table[ids + 1])
        assert (tripled.tolist(), tripled.dtype) == ([3 * tag, 3], np.int64)
        assert run.compilations == compilations
    assert {program.narrow_inputs for program in run.stages[0].programs} == {(0, 1), (0,)}


def test_an_id_that_would_wrap_into_range_is_an_error():
    _, run = lookup()
    run([np.array([1]), np.array([1])])
    with pytest.raises(InputError, match=str((1 << 32) + 6)):
        run([np.array([(1 << 32) + 5]), np.array([1])])


@pytest.mark.parametrize("mode", ["wait", "background"])
def test_a_warmed_program_turns_away_a_large_value(mode):
    graph = build(lambda x: x * 3, i64(None))
    run = Pipeline(graph, Options(compile=mode, narrow=True, smallest_bucket=8))
    run.warm_up([[np.arange(8)]], 8)
    for large in (1 << 40, 5, -(1 << 31)):
        assert run([np.array([large, 1])])[0].tolist() == [3 * large, 3]
        run.compiler.wait()
    assert {program.narrow_inputs for program in run.stages[0].programs} == {(0,), ()}


def test_a_token_passes_through():
    def function(x):
        lax.after_all(lax.create_token(), jax.jit(lax.create_token)())
        return [x + 3]

    assert jax.jit(lambda x: narrowed(function, x))(np.int32(0)) == [3]
