"""TensorFlow 1's conditionals, while frames and TensorArrays against live TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import InputError, UnsupportedOpError
from sparsejit.converter.tf.files import parse_graph_def
from sparsejit.converter.tf.importer import TfFrontEnd
from tests.tf.harness import array, assert_runs_match, batch_specs

v1, raw = tf.compat.v1, tf.raw_ops
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def old_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def build(function, specs):
    """A function that runs the graph in TensorFlow, and the lowered graph."""
    with tf.Graph().as_default() as source:
        inputs = [v1.placeholder(spec.dtype, spec.shape) for spec in specs]
        outputs = [tf.identity(x) for x in tf.nest.flatten(function(*inputs))]
    graph_def = source.as_graph_def()
    assert not graph_def.library.function
    model = parse_graph_def(graph_def.SerializeToString())
    module = TfFrontEnd(model, outputs=[x.name for x in outputs], bind=bind_host_op).lower({})
    assert list(module.inputs) == [x.name for x in inputs]
    graph = passes.optimize(module.graph)
    ir.validate(graph)
    session = v1.Session(graph=source)
    return lambda case: session.run(outputs, dict(zip(inputs, case, strict=True))), graph


def assert_matches(function, *cases, specs=None):
    cases = [[array(x) for x in case] for case in cases]
    oracle, graph = build(function, specs or batch_specs(cases[0]))
    assert_runs_match(oracle, graph, cases)
    return [node.op for node in graph.walk()]


def test_nested_conditionals_and_case():
    def function(x, n):
        def positive():
            return v1.cond(n > 5, lambda: (x[1:], n), lambda: (x * 2, tf.constant(7)))

        cases = [(tf.equal(n, i), lambda i=i: x + float(i)) for i in range(3)]
        return v1.cond(n > 0, positive, lambda: (-x, n * 2)), v1.case(cases, lambda: x)

    assert_matches(function, *[(floats(3, 2), np.int32(n)) for n in (-1, 0, 2, 9)])


def test_the_results_of_one_conditional_share_their_work():
    def function(x, flag):
        def both(y):
            shared = tf.exp(y)
            return shared + 1, shared * y

        a, b = v1.cond(flag, lambda: both(x), lambda: (x, -x))
        return v1.cond(flag, lambda: both(a), lambda: (b, a)), b

    ops = assert_matches(function, (floats(3), True), (floats(2), False))
    assert ops.count("exp") == 2


def test_one_predicate_nested_in_itself():
    def function(x, flag):
        inner = lambda: v1.cond(flag, lambda: x + 1, lambda: x + 2)  # noqa: E731
        return v1.cond(flag, inner, lambda: inner() * 3)

    assert_matches(function, (floats(3), True), (floats(2), False))


def test_a_constant_predicate_lowers_one_side():
    def function(x):
        training_only = v1.py_func(print, [x], tf.float32)
        return v1.cond(tf.constant(False), lambda: training_only, lambda: x * 2)

    assert "if" not in assert_matches(function, (floats(3),))


def test_only_what_runs_can_raise():
    def function(x, i):
        def guarded():
            with tf.control_dependencies([v1.Assert(i < 0, ["never wanted"])]):
                return x[i], tf.identity(x)

        def lookup():
            found = tf.gather(x, i)
            return found, guarded()[1] + found

        with tf.control_dependencies([v1.Assert(i > -5, ["too low:", i, x])]):
            return v1.cond(i < 10, lookup, lambda: (0.0, x))[0]

    assert_matches(function, *[(floats(3), np.int32(i)) for i in (1, 5, 20, -9)])


def test_bare_switches_and_merges():
    def function(x, p, q):
        low, high = raw.Switch(data=x, pred=p)
        middle, top = raw.Switch(data=high, pred=q)
        return raw.Merge(inputs=[low - 1, middle, top + 1])

    flags = [False, True]
    assert_matches(function, *[(floats(2), p, q) for p in flags for q in flags])


def test_a_dead_tensor_cannot_be_fetched():
    def function(x, flag):
        return raw.Switch(data=x, pred=flag)[1] + 1

    assert_matches(function, (floats(2), True), (floats(2), False))
    graph = build(function, [tf.TensorSpec([]), tf.TensorSpec([], tf.bool)])[1]
    with pytest.raises(InputError, match="conditional that was not taken"):
        ir.interpreter.Interpreter(graph)([array(1.0), array(False)])


def test_nested_loops_with_conditionals_inside_and_around():
    def function(x, n):
        def outer(i, total):
            def inner(j, t):
                with tf.control_dependencies([v1.Assert(j < 4, [j, x])]):
                    return j + 1, v1.cond(j % 2 > 0, lambda: t + x, lambda: t * 0.5)

            return i + 1, v1.while_loop(lambda j, t: j < i, inner, (0, total))[1]

        def loop():
            return v1.while_loop(lambda i, t: i < n, outer, (0, x))

        return v1.cond(n > -1, loop, lambda: (n, -x))

    assert_matches(function, *[(floats(3), np.int32(n)) for n in (-2, 0, 1, 5, 6)])


def test_tensor_arrays():
    def function(x):
        def body(i, grown):
            return i + 1, grown.write(i, x[i:][:1] * 2)

        start = 0, tf.TensorArray(tf.float32, 0, dynamic_size=True)
        grown = v1.while_loop(lambda i, _: i < tf.shape(x)[0], body, start)[1]
        halves = tf.TensorArray(tf.float32, 2).split(tf.concat([x, -x], 0), [tf.shape(x)[0]] * 2)
        return (
            v1.map_fn(lambda row: v1.map_fn(lambda e: e * row, row), x),
            v1.scan(lambda a, b: a * 0.5 + b, x),
            (grown.concat(), grown.size(), halves.read(1)),
        )

    cases = [(floats(*shape),) for shape in [(3, 2), (1, 4), (0, 2)]]
    assert_matches(function, *cases, specs=[tf.TensorSpec([None, None])])


def test_dynamic_rnn_with_sequence_lengths():
    kernel = floats(5, 3)

    class Cell:
        state_size = output_size = 3

        def get_initial_state(self, inputs, batch_size, dtype):
            return tf.zeros([batch_size, 3])

        def __call__(self, x, state):
            return (tf.tanh(tf.concat([x, state], 1) @ kernel),) * 2

    def function(x, lengths):
        return v1.nn.bidirectional_dynamic_rnn(Cell(), Cell(), x, lengths, dtype=tf.float32)

    specs = [tf.TensorSpec([None, None, 2]), tf.TensorSpec([None], tf.int32)]
    cases = (floats(3, 4, 2), np.int32([4, 0, 2])), (floats(1, 2, 2), np.int32([1]))
    assert_matches(function, *cases, specs=specs)


def test_unsupported_ops_are_found_on_both_sides_and_in_loops():
    def function(x, flag):
        def loop():
            return v1.while_loop(lambda y: flag, lambda y: raw.MatrixSquareRoot(input=y), [x])

        return v1.cond(flag, loop, lambda: v1.py_func(print, [x], x.dtype))

    with pytest.raises(UnsupportedOpError) as raised:
        build(function, [tf.TensorSpec([2, 2]), tf.TensorSpec([], tf.bool)])
    assert raised.value.ops == {
        "MatrixSquareRoot": ["cond/while/MatrixSquareRoot"],
        "PyFunc": ["cond/PyFunc"],
    }


def test_a_write_that_only_a_control_edge_orders_is_refused():
    def function(x):
        items = tf.TensorArray(tf.float32, 1, element_shape=[])
        with tf.control_dependencies([items.write(0, x).flow]):
            return items.read(0)

    with pytest.raises(UnsupportedOpError, match="nothing takes its flow"):
        build(function, [tf.TensorSpec([])])
