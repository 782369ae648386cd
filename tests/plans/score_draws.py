"""Draws for the steps that score a row with trees."""

import numpy as np

from sparsejit.converter import ir
from tests.ir.forests import EDGES_OF_SPLITS, tables
from tests.plans.numeric_draws import FLOATS, dims, pick, rarely


def tree_ensemble(rng):
    groups, width, trees = pick(rng, [1, 3]), pick(rng, [1, 4]), pick(rng, [1, 5, 700])
    *operands, depth = tables(
        groups, width, 3, trees, pick(rng, [0, 30]), pick(rng, FLOATS), rng.integers(99)
    )
    x = rng.choice(EDGES_OF_SPLITS, [*pick(rng, [[], [0], [1], [2, 3], [70]]), 3 + rarely(rng)])
    attrs = {"features": 3, "depth": depth, "aggregate": pick(rng, ["sum", "min", "max"])}
    return [x, *map(ir.constant, operands)], attrs


def arg_reduce(rng):
    x = rng.integers(-3, 3, dims(rng, 1)).astype(pick(rng, FLOATS))
    x = np.where(x == 0, np.nan, x) if rarely(rng) else x
    return [x], {"kind": pick(rng, ["min", "max"]), "axis": 0 if rarely(rng) else -1}


DRAWS = {"tree_ensemble": tree_ensemble, "arg_reduce": arg_reduce}
