"""Random tables for `tree_ensemble`."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir.ops.trees import level_starts, order_keys

EDGES_OF_SPLITS = np.float32([np.nan, -np.inf, -1, -1e-45, -0.0, 0, 1e-45, 0.5, 1, 2, np.inf])


def tables(groups, width, features=3, trees=5, splits=30, dtype=np.float32, seed=0):
    """The splits, roots and leaves, and the depth. Trees share splits, and some are one leaf."""
    rng = np.random.default_rng(seed)
    places = 2 * splits + 1
    low, high = np.sort(rng.choice(order_keys(EDGES_OF_SPLITS), (2, splits)), axis=0)
    children = rng.integers(np.arange(splits) + 1, places, (2, splits))
    table = np.uint32([rng.integers(0, features, splits), low, high - low, *children]).T.copy()
    roots = rng.integers(0, splits + 1, (groups, trees)).astype(np.uint32)
    leaves = rng.standard_normal((places - splits, width)).astype(dtype)
    return table, roots, leaves, len(level_starts(table)) - 1


def forest_on(x, groups, width, aggregate="sum", features=3):
    *operands, depth = tables(groups, width, features)
    return ir.trees.tree_ensemble(x, *operands, features=features, depth=depth, aggregate=aggregate)
