"""What the size rules tell of particular graphs."""

import pickle

import numpy as np

from sparsejit.converter import ir, passes
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.converter.ir.sizes import Symbol, Symbols, size_origin, size_values
from tests.runtime.graphs import assert_jit_agrees, build, f32, floats, i64

STRINGS = ir.TensorType(ir.STRING, (None,))
BINARY = {"add", "subtract", "multiply", "divide", "floor_divide", "floor_mod", "truncate_mod"}
BINARY |= {"maximum", "minimum", "equal", "not_equal", "less", "less_equal"}


def first_length(graph):
    return Symbol(graph.inputs[0], 0, True)


def test_known_elements_survive_moves_and_arithmetic():
    def model(x):
        dims = ir.cast(ir.shape(x), ir.INT32)
        return [dims[::-1] * 2, dims * 2**30, ir.gather(dims, [0, 1, 5], out_of_range="zero")]

    known = [y.known_elements() for y in build(model, f32(None, 6)).outputs]
    assert known == [(12, None), (None, -(2**31)), (None, 6, 0)]


def test_a_size_is_followed_to_its_axis_however_far_and_only_while_it_is_unchanged():
    with ir.Builder().active() as builder:
        x, given = builder.input(f32(None, None)), builder.input(i64())
        dims = ir.shape(x)
        sizes = ir.vector(dims[1], dims[0] * 1, dims[0] - 1, given, 4)
        for _ in range(600):  # deeper than Python recurses
            sizes = sizes[::-1]
    found = [size_origin(sizes, index) for index in range(6)]
    assert found == [(x, 1), (x, 0), None, None, None, None]


def test_a_division_that_may_raise_is_not_followed():
    graph = build(lambda x: (12 // ir.shape(x))[1], f32(None, 6))
    assert graph.outputs[0].constant is None


def test_the_features_of_a_record_share_its_batch_and_their_splits():
    layouts = ["fixed", "padded", "sparse", "ragged", "ragged"]
    features = [Feature(b"f%d" % i, ir.INT64, layout) for i, layout in enumerate(layouts)]
    graph = build(lambda records: sum(ir.records.parse(records, features), ()), STRINGS)
    fixed, padded, indices, values, shape, a, a_splits, b, b_splits = graph.outputs
    symbols, batch = Symbols(), first_length(graph)
    assert symbols.length(fixed) == symbols.length(padded) == symbols.tokens(shape)[0] == batch
    assert symbols.length(indices) == symbols.length(values)
    assert symbols.length(a_splits) == symbols.length(b_splits)
    assert len({*map(symbols.length, (fixed, values, a, b, a_splits))}) == 5


def test_split_text_keeps_its_batch_and_its_number_of_tokens():
    def model(x):
        lowered = ir.text.string_transform(x, function="lower")
        indices, tokens, shape = ir.text.split_at_any(lowered, delimiters=b" ", skip_empty=True)
        return indices, ir.text.string_length(tokens), shape

    graph, symbols = build(model, STRINGS), Symbols()
    indices, lengths, shape = graph.outputs
    assert symbols.length(indices) == symbols.length(lengths) != first_length(graph)
    assert symbols.tokens(shape) == (first_length(graph), Symbol(shape, 1, False))


def test_lengths_that_meet_in_a_broadcast_are_not_taken_to_be_equal():
    graph = build(lambda a, b: [a + b, a + ir.exp(a)], f32(None), f32(None))
    mixed, same = map(Symbols().length, graph.outputs)
    assert (mixed.value, same) == (graph.outputs[0], first_length(graph))


def test_a_size_inferred_beside_a_zero_is_not_the_one_left_over():
    graph = build(lambda x: ir.shape(ir.reshape(x, [ir.dim(x, 0), -1])), f32(None, None))
    run = Interpreter(passes.optimize(graph))
    assert [run([floats(*dims)])[0].tolist() for dims in [(0, 0), (2, 3)]] == [[0, 1], [2, 3]]


def test_a_loop_is_not_made_to_measure_strings():
    def model(x):
        lengths = ir.text.string_length(x)
        return ir.loop(lambda i: i < ir.dim(lengths, 0), lambda i: [i + 1], [0])

    loop = passes.optimize(build(model, STRINGS)).nodes[-1]
    assert loop.op == "while" and ir.STRING not in [x.dtype for x in loop.inputs]


def test_size_values_go_back_through_arithmetic_but_not_into_long_vectors():
    def model(x, count, pair, ids, other):
        return ir.broadcast_to(x, [count + 1, pair[0], ir.reduce_max(ids)]), other * 2

    graph = build(model, f32(), i64(), i64(2), i64(None), i64())
    assert [x in size_values(graph) for x in graph.inputs] == [False, True, True, False, False]


def test_polynomials_compute_what_numpy_does():
    def model(x):
        a = ir.shape(x) - ir.constant([0, 2])
        natural, positive, small = ir.shape(x), ir.shape(x)[::-1] + 1, a < 2
        return [
            *(op(a, positive) for op in ir.ELEMENTWISE.values() if op.name in BINARY),
            *(op(natural, positive) for op in (ir.divide, ir.truncate_mod)),
            *(ir.reduce(a, kind=kind) for kind in ("sum", "prod", "max", "min")),
            *(-a, ir.absolute(a), ~a, a & 5, ~small, small & (a > 0), small | (a > 4)),
            ir.select(small, a, positive),
            ir.cast(a, ir.BOOL),
            ir.cast(a, ir.INT32) * 2**30,
            ir.gather(a, [1, 7], out_of_range="zero"),
        ]

    cases = [[floats(*dims)] for dims in [(3, 5), (0, 1), (7, 0), (2, 2)]]
    assert_jit_agrees(build(model, f32(None, None)), cases)


def test_a_graph_with_known_elements_pickles():
    graph = build(lambda x: ir.reshape(x, [ir.dim(x, 0), 2, 3]), f32(None, 6))
    copy = pickle.loads(pickle.dumps(graph))
    assert str(copy) == str(graph)
    assert copy.nodes[-1].inputs[1].known_elements() == (None, 2, 3)
    assert np.shape(Interpreter(copy)([floats(4, 6)])[0]) == (4, 2, 3)
