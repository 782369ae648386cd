"""Seeded random programs of nested branches, loops and lists, in both of TensorFlow's forms."""

import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

from sparsejit.converter import ir, passes
from sparsejit.converter.tf.files import parse_graph_def
from sparsejit.converter.tf.importer import TfFrontEnd
from tests.tf.harness import assert_runs_match

v1 = tf.compat.v1


def program(seed, values, flags, count, depth):
    """Two vectors, computed from some of those in scope."""
    choose = random.Random(seed)
    values = list(values)

    def inner(extra=(), more_flags=(), seed=None):
        return program(seed, [*values, *extra], [*flags, *more_flags], count, depth - 1)

    def branch(a, b, seeds):
        flag = choose.choice([*flags, tf.reduce_sum(a) > 0, tf.constant(seeds[0] < 0.5)])
        return v1.cond(flag, lambda: inner(seed=seeds[0]), lambda: inner(seed=seeds[1]))

    def loop(a, b, seeds):
        def body(i, p, q):
            return i + 1, *map(tf.tanh, inner([p, q, p, q], [i > 0], seeds[0]))

        turns, shapes = choose.choice([count, 2]), [tf.TensorShape(s) for s in ([], [None], [None])]
        return v1.while_loop(lambda i, p, q: i < turns, body, [0, a, b], shapes)[1:]

    def collect(a, b, seeds):
        def body(i, items):
            return i + 1, items.write(i, inner([a], [i > 0], seeds[0])[0])

        start = 0, tf.TensorArray(tf.float32, count + 1, dynamic_size=seeds[1] < 0.5)
        items = v1.while_loop(lambda i, _: i <= count, body, start)[1]
        return [tf.reduce_mean(items.stack(), 0)]

    def arithmetic(a, b, seeds):
        return [tf.sin(a) + b * seeds[0], a * 0 + seeds[1]]

    for _ in range(2):
        step = choose.choice([arithmetic, branch, branch, loop, collect] if depth else [arithmetic])
        values += step(*choose.choices(values, k=2), [choose.random(), choose.random()])
    return [tf.ensure_shape(x, [None]) for x in (values[-1], choose.choice(values))]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, functional, request):
    if not functional:
        v1.disable_control_flow_v2()
        request.addfinalizer(v1.enable_control_flow_v2)
    with tf.Graph().as_default() as source:
        inputs = [
            v1.placeholder(*spec) for spec in [("float32", [None]), ("bool", []), ("int32", [])]
        ]
        x, flag, count = inputs
        results = program(seed, [x, -x], [flag, ~flag], count, depth=2)
        outputs = [tf.identity(y) for y in (*results, *inputs)]
    model = parse_graph_def(source.as_graph_def().SerializeToString())
    graph = passes.optimize(TfFrontEnd(model, outputs=[y.name for y in outputs]).lower({}).graph)
    ir.validate(graph)
    vectors = [np.float32([1, -2, 3]), np.float32([-0.5])]
    cases = itertools.product(vectors, np.array([False, True]), np.int32([0, 3]))
    with v1.Session(graph=source) as session:
        run = session.make_callable(outputs, inputs)
        assert_runs_match(
            lambda case: run(*case), graph, [[*map(np.array, c)] for c in cases], jit=False
        )
