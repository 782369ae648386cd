"""Which programs real traffic gets, and what happens at the extremes."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.calling.recurrence import Recurrence
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import (
    assert_same_runs,
    build,
    coo_batch,
    f32,
    floats,
    history_graph,
    i64,
    ints,
    lookup_graph,
)

GRAPH = lookup_graph(floats(100, 8))
HISTORY = history_graph()


def rooms(run):
    return [list(program.plan.capacities.values()) for program in run.stages[0].programs]


def last_used(run):
    return max(run.stages[0].seats.in_order, key=lambda seat: seat.last_used).program


def padded_cells(run):
    """Of the history graph's [batch, longest] tensors, in the program that ran last."""
    program = last_used(run)
    return program.plan.capacities[0] * min(guess.capacity for guess in program.guesses.values())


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
    run.warm_up([coo_batch(rng, 8, 3, 100)], max_batch=40)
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
    for size in (1, 2, 4, 2, 8, 1):
        assert run([floats(size)])[0].shape == (size,)
    assert (rooms(run), run.compilations) == ([[2], [8]], 4)


def test_a_size_from_the_data_grows_and_an_outlier_slows_no_other():
    run = Pipeline(build(lambda ids: ir.iota(ir.reduce_max(ids)), i64(None)))
    for size in (3, 100, 5, 1 << 20, 7):
        np.testing.assert_array_equal(run([ints([size])])[0], np.arange(size))
    assert max(last_used(run).plan.capacities.values()) <= 1024


def test_a_ragged_width_does_not_grow_with_the_batch():
    run = Pipeline(build(lambda n: ir.iota(ir.reduce_max(n)) < n[:, None], i64(None)))
    for batch in (4, 5000, 5000):
        assert run([np.arange(batch) % 11 + 7])[0].shape == (batch, min(batch + 6, 17))
    assert min(last_used(run).plan.capacities.values()) <= 128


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
    first, second = (seat.runner for seat in run.stages[0].seats.in_order)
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


def test_a_larger_program_serves_a_smaller_request():
    run, rng = Pipeline(GRAPH), np.random.default_rng(5)
    cases = [coo_batch(rng, batch, 3, 100) for batch in (200, 20, 1, 77)]
    assert_same_runs(run, Interpreter(GRAPH), cases)
    assert run.compilations == 1


def test_the_longest_row_is_read_and_not_guessed():
    run = Pipeline(HISTORY)
    assert_same_runs(run, Interpreter(HISTORY), [[ints([3, 500, 7])]])
    assert run.compilations == 1


@pytest.mark.parametrize("readable", [True, False])
def test_a_long_row_slows_no_other_request(readable):
    run = Pipeline(history_graph(readable))
    ordinary = [np.full(64, 5)]
    run(ordinary)
    before = last_used(run)
    run([ints([5] * 63 + [4000])])
    run(ordinary)
    assert last_used(run) is before
    run([np.full(256, 5)])
    assert padded_cells(run) <= 256 * 64


def test_a_request_does_not_run_on_a_vast_program_that_happens_to_fit():
    run = Pipeline(HISTORY)
    run([ints([5] * 255 + [3000])])
    run([np.full(100, 5)])
    assert padded_cells(run) <= 128 * 64


@pytest.mark.parametrize("readable", [True, False])
def test_sizes_that_keep_coming_get_a_tight_program(readable):
    graph, rng = history_graph(readable), np.random.default_rng(6)
    run, cases = Pipeline(graph), [[rng.integers(1, 38, 130)] for _ in range(60)]
    assert_same_runs(run, Interpreter(graph), cases)
    assert padded_cells(run) <= 1.1 * 130 * 37
    assert run.compilations == (2 if readable else 3)


def test_a_job_that_ends_compiles_again_only_once_padding_has_wasted_as_much():
    graph, rng = history_graph(), np.random.default_rng(6)
    run = Pipeline(graph, Options(thrifty=True))
    cases = [[rng.integers(1, 38, 130)] for _ in range(60)]
    assert_same_runs(run, Interpreter(graph), cases)
    assert run.compilations == 1
    program = last_used(run)
    lengths = program.work.vector({key: n // 2 for key, n in program.plan.capacities.items()})
    recurrence = Recurrence(program.work, program.cost, 24, thrifty=True)
    calls = next(n for n in itertools.count(1) if recurrence.is_due() and recurrence.see(lengths))
    assert 2e8 < calls * (program.cost - program.work.time(lengths)) < 1e9


def test_a_width_that_no_longer_varies_becomes_static():
    graph = build(ir.exp, f32(None, None))
    run, cases = Pipeline(graph), [[floats(2, 9)], *[[floats(300, 270)]] * 30, [floats(300, 269)]]
    assert_same_runs(run, Interpreter(graph), cases)
    assert [300] in rooms(run)


def test_a_program_that_keeps_proving_too_small_is_tried_later():
    run = Pipeline(history_graph(readable=False))
    for longest in (10, *[20] * 4):
        run([np.full(4, longest)])
    roomy, small = run.stages[0].seats.in_order
    assert small.program.cost < roomy.program.cost


def test_varied_traffic_needs_few_programs_and_always_the_same():
    def traffic():
        run, rng = Pipeline(HISTORY), np.random.default_rng(7)
        for batch in np.exp(rng.uniform(0, np.log(257), 300)).astype(int):
            run([rng.integers(1, 60, batch)])
        return rooms(run)

    first = traffic()
    assert len(first) <= 12 and traffic() == first


def test_a_warmed_model_stays_on_its_programs():
    run, rng = Pipeline(HISTORY), np.random.default_rng(8)
    run.warm_up([[ints([30, 12])], [ints([9, 25, 2])]], max_batch=16)
    warm = run.compilations
    cases = [[rng.integers(1, 110, batch)] for batch in (1, 16, *[9] * 40)]
    assert_same_runs(run, Interpreter(HISTORY), cases)
    assert run.compilations == warm <= 8


def test_an_unlike_example_gets_programs_of_its_own():
    run = Pipeline(HISTORY)
    run.warm_up([[ints([3, 12])], [ints([9, 4000])]], max_batch=2)
    warm = run.compilations
    run([ints([3900])])
    run([ints([5, 5])])
    assert run.compilations == warm and padded_cells(run) <= 2 * 64


def test_odd_requests_do_not_push_out_warmed_programs(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_PROGRAMS", "3")
    run = Pipeline(build(ir.exp, f32(None)))
    run.warm_up([[floats(1)]], max_batch=1)
    for size in (64, 128, 256):
        run([floats(size)])
    assert rooms(run)[0] == [1] and len(rooms(run)) == 3


def test_the_memory_of_a_whole_program_is_bounded(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_PROGRAM_BYTES", str(3 << 20))
    run = Pipeline(build(lambda n: [ir.iota(n) + k for k in range(4)], i64()))
    with pytest.raises(InputError, match="SPARSEJIT_MAX_PROGRAM_BYTES") as refusal:
        run([ints(1 << 17)])
    assert refusal.type is InputError
    # This fits only with no spare room.
    assert [len(x) for x in run([ints(90_000)])] == [90_000] * 4


def test_a_vast_size_in_a_branch_refuses_only_the_request_that_takes_it():
    def model(taken, n):
        return ir.branch(taken > 0, lambda: [ir.iota(n)], lambda: [ir.iota(n % 2)])

    run = Pipeline(build(model, i64(), i64()))
    with pytest.raises(InputError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        run([ints(1), ints(2**31 - 1)])
    assert run([ints(0), ints(2**31 - 1)])[0].tolist() == [0]
    assert run([ints(1), ints(3)])[0].tolist() == [0, 1, 2]


def test_a_k_from_the_request_gets_little_room_and_a_bad_one_few_programs():
    graph = build(lambda x, k: list(ir.top_k(x, k)), f32(None, 5000), i64())
    run, cases = Pipeline(graph), [[floats(2, 5000), ints(k)] for k in (10, 10**9, 10**8, -1, 7)]
    assert_same_runs(run, Interpreter(graph), cases)
    assert run.compilations <= 3 and max(last_used(run).plan.capacities.values()) <= 128


def test_an_odd_program_is_no_precedent_even_if_it_is_the_cheapest():
    run = Pipeline(history_graph(readable=False))
    for lengths in (np.full(256, 5), ints([1500]), np.full(500, 5)):
        run([lengths])
    assert padded_cells(run) <= 512 * 32


def test_one_long_row_does_not_make_a_program_wary_but_many_do_for_a_while():
    run, ordinary, long = Pipeline(HISTORY), [np.full(128, 16)], [ints([40] + [1] * 127)]
    run(ordinary)
    [seat] = run.stages[0].seats.in_order
    for request, calls, wary in [(long, 1, False), (long, 1, True), (ordinary, 40, False)]:
        for _ in range(calls):
            run(request)
        assert seat.wary == wary


def test_a_model_that_always_broadcasts_soon_runs_one_tight_program():
    run = Pipeline(build(lambda x, y: ir.tanh(x * y), f32(None, 256), f32(None, 256)))
    for _ in range(60):
        run([floats(520, 256), floats(1, 256)])
    assert all(program.plan.general for program in run.stages[0].programs)
    assert last_used(run).plan.capacities[0] <= 560


def test_a_list_of_entries_is_not_taken_for_the_batch():
    def model(dense, ids, rows):
        return [ir.gather(dense, rows) * ir.gather(floats(9, 8), ids)]

    run = Pipeline(build(model, f32(None, 8), i64(None), i64(None)))
    assert run.batch_axis([floats(16, 8), np.zeros(70, int), np.zeros(70, int)]) == 16
    undeclared = Pipeline(GRAPH)
    assert undeclared.batch_axis([np.zeros((2, 2), int), ints([0, 0]), ints([30, 1])]) == 30


def test_exact_programs_pad_nothing():
    run = Pipeline(HISTORY, Options(exact=True))
    assert_same_runs(run, Interpreter(HISTORY), [[ints([3, 21, 7])]])
    assert rooms(run) == [[21]]
