"""Both forms of `tree_ensemble` give the bits of the core op's evaluator."""

import jax
import numpy as np
import pytest

from jax_kernels.padded import trees
from sparsejit.converter import ir
from tests.ir.forests import EDGES_OF_SPLITS, tables


def check(rows, valid, aggregate, *sizes, **options):
    *operands, depth = tables(*sizes, **options)
    x = np.random.default_rng(0).choice(EDGES_OF_SPLITS, (rows, 3))
    found = jax.jit(lambda n, *xs: trees.tree_ensemble(*xs, depth, aggregate, n))(
        valid, x, *operands
    )
    attrs = {"features": 3, "depth": depth, "aggregate": aggregate}
    expected = ir.trees.tree_ensemble.evaluate(x[:valid], *operands, **attrs)
    np.testing.assert_array_equal(np.asarray(found)[:valid], expected, strict=True)


@pytest.mark.parametrize(
    ("rows", "valid", "aggregate", "groups", "width", "count"),
    [
        (4, 1, "sum", 3, 1, 700),
        (300, 259, "sum", 2, 3, 45),
        (9, 9, "min", 1, 2, 5),
        (0, 0, "max", 1, 1, 1),
    ],
)
def test_scores(kernels, rows, valid, aggregate, groups, width, count):
    check(rows, valid, aggregate, groups, width, trees=count)


def test_leaves_in_doubles(kernels, x64):
    check(7, 6, "max", 2, 2, dtype=np.float64)


def test_rows_in_blocks(kernels, monkeypatch):
    monkeypatch.setattr(trees, "_WALKS_AT_ONCE", 50)
    check(23, 23, "sum", 2, 2)


@pytest.mark.parametrize("rows", [1, 200])
def test_any_tables_give_only_leaves(kernels, rows):
    rng = np.random.default_rng(rows)
    run = jax.jit(lambda *operands: trees.tree_ensemble(*operands, 9, "max"))
    for _ in range(20):
        splits, roots = (
            rng.choice(np.uint32([*range(12), 2**31 - 1, 2**31, 2**32 - 1]), shape)
            for shape in ((8, 5), (2, 40))
        )
        found = run(rng.choice(EDGES_OF_SPLITS, (rows, 3)), splits, roots, np.float32([[1], [2]]))
        assert set(np.unique(found)) <= {1, 2}
