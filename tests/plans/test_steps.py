"""Each native step gives the bits of its evaluator, or the same error."""

import os
import zlib

import numpy as np
import pytest

from jax_kernels import native
from tests.plans import (
    column_draws,
    message_draws,
    numeric_draws,
    record_draws,
    string_draws,
    tokenizer_draws,
)
from tests.plans.differential import compare

DRAWS = numeric_draws.DRAWS | column_draws.DRAWS | string_draws.DRAWS | record_draws.DRAWS
DRAWS |= message_draws.DRAWS | tokenizer_draws.DRAWS
CASES = int(os.environ.get("PLAN_CASES", "120"))  # `make fuzz` asks for more


def test_every_step_is_drawn():
    assert set(native.module("text").OPS) == {*DRAWS, "if", "while"}


@pytest.mark.parametrize("op", DRAWS)
def test_step(op):
    tally = compare(op, DRAWS[op], np.random.default_rng(zlib.crc32(op.encode())), CASES)
    assert tally["native"] > max(CASES / 4, 4 * tally["python"]), tally
