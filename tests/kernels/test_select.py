"""Where, Unique and SparseFillEmptyRows."""

import numpy as np
import pytest

from jax_kernels import padded
from tests.kernels.support import FINE, counts, head, pad, same


def test_true_positions(kernels, x64):
    mask = np.random.default_rng(0).random(50) < 0.5
    for count, valid in counts(50):
        positions, found = padded.true_positions(pad(mask[:valid], 50), count)
        same(head(positions, found), np.flatnonzero(mask[:valid]))


@pytest.mark.parametrize(
    "choices",
    [
        np.array([7, 3, -1, 0, 2**63 - 1, -(2**63), 2**32 + 7]),
        np.arange(150, dtype=np.int32),
        np.array([np.nan, 0, -0.0, np.inf, 1, -1], np.float32),
        np.array([np.nan, 0, -0.0, 1, 1 + 2**-50]),
        np.array([np.nan, 0, -0.0, 1], np.float16),
    ],
    ids=lambda choices: str(choices.dtype),
)
def test_unique(kernels, x64, choices):
    x = np.random.default_rng(0).choice(choices, 200)
    for count, valid in counts(200):
        first_seen = {}  # Each NaN is a new object, and so a new key.
        leaders = [first_seen.setdefault(value, i) for i, value in enumerate(x[:valid].tolist())]
        positions, inverse, found = padded.unique(pad(x[:valid], 200), count)
        assert head(positions, found).tolist() == list(first_seen.values())
        assert head(positions, found)[head(inverse, valid)].tolist() == leaders


def fill(indices, num_rows, count=None, capacity=700):
    values = pad(np.arange(1.0, len(indices) + 1), capacity)
    count = len(indices) if count is None else count
    results = padded.fill_empty_rows(
        pad(indices, capacity), values, -1, 900, count, num_rows=num_rows
    )
    out, out_values, empty, moved_to, total, status = results
    lengths = total, total, num_rows, len(indices), 4
    return [
        head(*x).tolist()
        for x in zip((out, out_values, empty, moved_to, status), lengths, strict=True)
    ]


def test_fill_groups_by_row_without_sorting_columns(kernels, x64):
    assert fill(np.array([[2, 3], [0, 2], [2, 1], [0, 0]]), 4) == [
        [[0, 2], [0, 0], [1, 0], [2, 3], [2, 1], [3, 0]],
        [2, 4, -1, 1, 3, -1],
        [False, True, False, True],
        [3, 0, 4, 1],
        FINE,
    ]
    assert fill(np.zeros((0, 2), int), 0) == [[], [], [], [], FINE]


def test_fill_with_padding(kernels, x64):
    indices = np.random.default_rng(0).integers((0, -9), (800, 9), (700, 2))
    for count, valid in counts(700):
        entries = [(index, i + 1) for i, index in enumerate(indices[:valid].tolist())]
        empty = ~np.isin(np.arange(800), indices[:valid, 0])
        entries += [([row, 0], -1) for row in np.flatnonzero(empty)]
        entries.sort(key=lambda entry: entry[0][0])
        out, values = map(list, zip(*entries, strict=True))
        moved_to = [values.index(i + 1) for i in range(valid)]
        assert fill(indices[:valid], 800, count) == [out, values, empty.tolist(), moved_to, FINE]


@pytest.mark.parametrize("row", [-1, 2, 2**40])
def test_fill_drops_and_reports_a_bad_row(kernels, x64, row):
    out, values, _, moved_to, status = fill(np.array([[1, 5], [row, 0]]), 2)
    assert (out, values, moved_to) == ([[0, 0], [1, 5]], [-1, 1], [1, 0])
    assert padded.describe(status) == f"row {row} at position 1 is not in [0, 2)"
