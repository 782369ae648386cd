"""Random ops. They give fresh numbers of the right distribution on every call, whatever the seed."""

from typing import Any

from converter import ir
from converter.ir import Value
from converter.tf.registry import lowers

_SEEDS = ["seed", "seed2"]


@lowers("RandomUniform", ignore=_SEEDS)
def random_uniform(shape: Value, *, dtype: Any) -> Value:
    return ir.random(ir.int64(shape), dtype=dtype, distribution="uniform")
