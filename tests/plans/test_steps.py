"""Each native step gives the bits of its evaluator, or the same error."""

import os
import zlib

import numpy as np
import pytest

from jax_kernels import native
from sparsejit.converter import ir
from tests.plans import (
    column_draws,
    message_draws,
    numeric_draws,
    record_draws,
    score_draws,
    string_draws,
    tokenizer_draws,
)
from tests.plans.differential import WatchedPlan, compare, node_graph

DRAWS = numeric_draws.DRAWS | column_draws.DRAWS | string_draws.DRAWS | record_draws.DRAWS
DRAWS |= message_draws.DRAWS | tokenizer_draws.DRAWS | score_draws.DRAWS
ROUNDED = ("sigmoid", "softmax")
CASES = int(os.environ.get("PLAN_CASES", "120"))  # `make fuzz` asks for more


def test_every_step_is_drawn():
    assert set(native.module("text").OPS) == {*DRAWS, *ROUNDED, "if", "while"}


@pytest.mark.parametrize("op", DRAWS)
def test_step(op):
    tally = compare(op, DRAWS[op], np.random.default_rng(zlib.crc32(op.encode())), CASES)
    assert tally["native"] > max(CASES / 4, 4 * tally["python"]), tally


@pytest.mark.parametrize("op", ROUNDED)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_step_that_rounds_is_within_a_few_bits(op, dtype):
    x = (np.random.default_rng(0).standard_normal((50, 2, 7)) * 8).astype(dtype)
    plan = WatchedPlan(graph := node_graph(op, [x], {}))
    for given, in_python in [(x, []), (np.where(x > 9, -np.inf, x), [op] * (op == "softmax"))]:
        expected = ir.OPS[op].evaluate(given, **graph.nodes[0].attrs)
        np.testing.assert_allclose(plan.run([given])[0], expected, 8 * np.finfo(dtype).eps)
        assert plan.in_python == in_python
