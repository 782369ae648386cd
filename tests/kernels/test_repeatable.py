"""The forms that a GPU gets, run on the CPU: no order of the entries changes a bit of a sum."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_kernels as jk
from jax_kernels import native, padded
from jax_kernels.padded import reorder, repeatable
from jax_kernels.runtime.staging.tensor import take_clipped
from tests.kernels import subjects
from tests.kernels.support import compiled, quickly

SUBJECTS = subjects.SUBJECTS | {"unique": subjects.subject(jk.unique, subjects.values)}


def exported(function, *operands):
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=anywhere)
    return export(*operands)


def as_on_a_gpu(function, *operands):
    return compiled(exported(function, *operands).call, *operands)


def bits(x):
    return np.asarray(x).tobytes()


def adding(base, rows, terms):
    return repeatable.add_at(base, (rows,), terms)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_are_rounded_once_whatever_their_order_and_scale(x64, dtype):
    rng, facts = np.random.default_rng(0), np.finfo(dtype)
    rows = rng.integers(-1, 40, 3000)
    scales = 2.0 ** np.linspace(facts.minexp + 50, facts.maxexp - 10, 40)
    terms = rng.normal(size=3000) * 2.0 ** rng.integers(-20, 1, 3000) * scales[rows]
    terms, base = terms.astype(dtype), np.zeros(41, dtype)
    add = as_on_a_gpu(adding, base, rows, terms)
    sums, order = add(base, rows, terms), rng.permutation(3000)
    assert bits(sums) == bits(add(base, rows[order], terms[order]))
    exact = np.array([math.fsum(terms[rows == row]) for row in range(41)], dtype)
    np.testing.assert_array_max_ulp(np.asarray(sums), exact, 1)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("room", [0, 1 << 20])
def test_special_values_stay_in_their_own_cells(request, dtype, room):
    if dtype == np.float64:  # the others run as for a 32-bit caller
        request.getfixturevalue("x64")
    most, least, inf, nan = jnp.finfo(dtype).max, jnp.finfo(dtype).tiny, np.inf, np.nan
    cells = [
        (0.0, [], 0.0),
        (-0.0, [], -0.0),
        (0.0, [-0.0], 0.0),
        (-0.0, [-0.0, -0.0], -0.0),
        (-0.0, [-0.0, 0.0], 0.0),
        (-0.0, [-3, 3], 0.0),
        (1, [inf, -2, inf], inf),
        (1, [-inf, most], -inf),
        (1, [inf, -inf], nan),
        (1, [2, -nan, inf], nan),
        (nan, [1], nan),
        (0, [most, most], inf),
        (0, [most, most, -most], most),
        (0, [least, least], 2 * least),
        (0, [most, least], most),
        (0, [1024, 2**-14, -1024], 2**-14),
        (-0.0, [-1 / 3], -1 / 3),
        (0.5, [1, 2], 3.5),
    ]
    base, expected = (np.pad(np.array([x[i] for x in cells], dtype), (0, room)) for i in (0, 2))
    rows = np.array([-1, -1] + [row for row, cell in enumerate(cells) for _ in cell[1]])
    terms = np.array([nan, inf] + [term for cell in cells for term in cell[1]], dtype)
    sums = np.asarray(as_on_a_gpu(adding, base, rows, terms)(base, rows, terms))
    known = ~np.isnan(expected)
    assert bits(sums[known]) == bits(expected[known]) and np.isnan(sums[~known]).all()


def test_a_long_sum_does_not_stall():
    terms = np.full(1 << 18, 0.1, np.float32)
    operands = np.zeros(1, np.float32), np.zeros(len(terms), np.int32), terms
    assert as_on_a_gpu(adding, *operands)(*operands)[0] == terms[0] * np.float32(1 << 18)


@pytest.mark.parametrize("reduction", ["replace", "add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_scatters_with_repeats_match_the_cpu(reduction, dtype):
    rng = np.random.default_rng(0)
    base, updates = (rng.uniform(0.5, 2, (*n, 2)).astype(dtype) for n in [(4, 3), (50,)])
    updates *= 1 + 0.1j if dtype == np.complex64 else 1
    operands = base, rng.integers(-1, 4, (50, 2)), updates

    def scatter(*operands):
        return padded.scatter_nd(*operands, reduction=reduction, out_of_range="skip")[0]

    found = as_on_a_gpu(scatter, *operands)(*operands)
    np.testing.assert_allclose(found, quickly(scatter)(*operands), 1e-5)


@pytest.mark.parametrize("size", [50, reorder._FEWEST_FOR_RADIX])
def test_a_gpu_sorts_stably_with_no_branch(size):
    rng = np.random.default_rng(0)
    keys, valid = rng.choice([-(2**31), -1, 0, 2**31 - 1], (size, 2)), rng.random(size) < 0.8
    order = as_on_a_gpu(reorder.sorting_order, keys, valid)(keys, valid)
    np.testing.assert_array_equal(order, np.lexsort((*keys.T[::-1], ~valid)))


def with_gradient(name):
    rng = np.random.default_rng(0)
    operands = [draw(rng) for draw in SUBJECTS[name].operands]

    def loss(*operands):
        results = jax.tree.leaves(SUBJECTS[name].call(*operands))
        return sum(jnp.sin(jnp.asarray(x, float)).sum() for x in results)

    varying = [place for place, x in enumerate(operands) if np.asarray(x).dtype.kind == "f"]
    return jax.value_and_grad(loss, varying), operands


def unordered_float_scatters(module):
    scatters = re.findall(r'"stablehlo\.scatter".*?stablehlo\.return[^\n]*', module, re.DOTALL)
    arithmetic = r"stablehlo\.(add|multiply) [^\n]*tensor<(b?f|complex)"
    return [x for x in scatters if re.search(arithmetic, x) and "unique_indices = true" not in x]


def test_a_plain_scatter_would_be_caught():
    module = exported(lambda x, i: x.at[i].add(1), np.zeros(3), np.arange(2)).mlir_module()
    assert unordered_float_scatters(module)


@pytest.mark.parametrize("name", SUBJECTS)
def test_no_kernel_or_gradient_adds_floats_in_any_order_or_branches(name):
    function, operands = with_gradient(name)
    module = jax.jit(function).trace(*operands).lower(lowering_platforms=("cuda",)).as_text()
    assert not unordered_float_scatters(module)
    # What is left of a choice by platform is a branch between constants, on a constant.
    second_arm = r"\}, \{\n(?!\s*%c\w* = stablehlo.constant.*\n\s*stablehlo.return)"
    assert not re.search(second_arm, module)
    assert "stablehlo.while" not in module or name == "sparse_sparse_matmul"


@pytest.mark.parametrize("name", ["embedding_bag", "grouped_bag", "sparse_softmax"])
def test_values_and_gradients_match_the_cpu(name):
    function, operands = with_gradient(name)
    found, expected = as_on_a_gpu(function, *operands)(*operands), quickly(function)(*operands)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), found, expected)


def test_a_gradient_by_a_large_table_needs_no_scratch_of_its_size():
    table, ids = jax.ShapeDtypeStruct((1 << 16, 64), np.float32), np.arange(100, dtype=np.int32)

    def loss(table, ids):
        return jnp.sin(jk.embedding_bag(table, ids, ids % 7, 7)).sum()

    with native.using("portable"):
        memory = as_on_a_gpu(jax.grad(loss), table, ids).memory_analysis()
    assert memory.temp_size_in_bytes < memory.output_size_in_bytes / 8


@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_a_models_gather_repeats(axis):
    table, ids = np.arange(20, dtype=np.float32).reshape(4, 5), np.int32([[3, 1, 3], [9, -1, 1]])

    def loss(table, ids, take=take_clipped):
        found = take(table, ids, axis)
        return jnp.sin(found.ravel() * jnp.arange(found.size)).sum()

    expected = jax.grad(loss)(table, ids, functools.partial(jnp.take, mode="clip"))
    assert not unordered_float_scatters(exported(jax.grad(loss), table, ids).mlir_module())
    found = as_on_a_gpu(jax.grad(loss), table, ids)(table, ids)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-4)
    if axis == 0:
        by_rows = quickly(jk.row_sparse_grad(loss))(table, ids)
        dense = jnp.zeros_like(table).at[by_rows.indices].add(by_rows.values)
        np.testing.assert_allclose(dense, expected, 1e-4, 1e-4)
