"""How many programs real traffic needs, and what happens at the extremes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jax_kernels.runtime import Pipeline
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import (
    assert_same_runs,
    build,
    coo_batch,
    f32,
    floats,
    i64,
    ints,
    lookup_graph,
)

GRAPH = lookup_graph(floats(100, 8))


def test_forty_sparse_features_share_their_buckets():
    def model(*parts):
        bags = [
            ir.embedding_bag(floats(9), ids, indices[:, 0], shape[0])
            for indices, ids, shape in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        ]
        return sum(bags[1:], bags[0])

    graph, rng = build(model, *[i64(None, 2), i64(None), i64(2)] * 40), np.random.default_rng(0)
    run = Pipeline(graph)
    cases = [
        [x for _ in range(40) for x in coo_batch(rng, batch, 2, 9)]
        for batch in rng.integers(33, 65, 30)
    ]
    assert_same_runs(run, Interpreter(graph), cases)
    assert run.compilations <= 3


def test_after_warm_up_traffic_compiles_nothing():
    run, rng = Pipeline(GRAPH), np.random.default_rng(1)
    run.warm_up(coo_batch(rng, 8, 3, 100), max_batch=40)
    warm = run.compilations
    assert_same_runs(
        run, Interpreter(GRAPH), [coo_batch(rng, batch, 3, 100) for batch in range(1, 41)]
    )
    assert run.compilations == warm <= 9


def test_eight_threads_get_the_answers_of_one():
    rng = np.random.default_rng(2)
    cases = [coo_batch(rng, batch, rng.uniform(0, 6), 101) for batch in rng.integers(1, 17, 200)]

    def answer(run, case):
        try:
            return run(case)[0].tolist()
        except InputError as error:
            return str(error)

    shared, alone = Pipeline(GRAPH), Pipeline(GRAPH)
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda case: answer(shared, case), cases))
    assert {type(result) for result in together} == {list, str}
    for got, case in zip(together, cases, strict=True):
        want = answer(alone, case)
        assert got == want if isinstance(want, str) else np.allclose(got, want, atol=1e-6)


def test_the_cache_of_programs_is_bounded(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_PROGRAMS", "2")
    run = Pipeline(build(ir.exp, f32(None)))
    for size in (1, 2, 4, 8, 1):
        assert run([floats(size)])[0].shape == (size,)
    assert (len(run.stages[0].programs), run.compilations) == (2, 5)


def test_a_size_from_the_data_grows_and_an_outlier_slows_no_other():
    run = Pipeline(build(lambda ids: ir.iota(ir.reduce_max(ids)), i64(None)))
    for size in (3, 100, 5, 1 << 20, 7):
        np.testing.assert_array_equal(run([ints([size])])[0], np.arange(size))
    capacities = [
        max(program.plan.capacities.values()) for program in run.stages[0].programs.values()
    ]
    assert len(capacities) == 2 and min(capacities) <= 128


def test_a_ragged_width_does_not_grow_with_the_batch():
    run = Pipeline(build(lambda n: ir.iota(ir.reduce_max(n)) < n[:, None], i64(None)))
    for batch in (4, 5000, 5000):
        assert run([np.arange(batch) % 11 + 7])[0].shape == (batch, min(batch + 6, 17))
    assert sorted(list(run.stages[0].programs.values())[-1].plan.capacities.values())[0] <= 64


@pytest.mark.parametrize("rows", [10**12, 2**31 - 1, 2**62])
def test_a_huge_claimed_shape_is_refused_and_the_model_stays_usable(rows):
    run, (indices, ids, shape) = Pipeline(GRAPH), coo_batch(np.random.default_rng(3), 4, 2, 100)
    with pytest.raises(InputError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        run([indices, ids, ints([rows, 9])])
    assert run.compilations == 0
    assert run([indices, ids, shape])[0].shape == (4, 20)


def test_weights_are_arguments_placed_once():
    run, rng = Pipeline(GRAPH), np.random.default_rng(4)
    for batch in (1, 30):
        run(coo_batch(rng, batch, 2, 100))
    first, second = run.stages[0].programs.values()
    assert [x.shape for x in first.arguments] == [(100, 8), (8, 20)]
    assert all(a is b for a, b in zip(first.arguments, second.arguments, strict=True))


def test_outputs_belong_to_the_caller():
    run = Pipeline(build(lambda x: [x, ir.constant([1.0]), *[x + 1.0] * 2], f32(None)))
    given = np.zeros(2, np.float32)
    outputs = run([given])
    for output in outputs:
        output += 5
    assert [x.tolist() for x in outputs] == [[5, 5], [6], [6, 6], [6, 6]]
    assert not given.any() and run([given])[1] == 1
