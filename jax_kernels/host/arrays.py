"""String tensors and row splits."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sparsejit.converter.errors import InputError

Array = np.ndarray
Routine = Callable[..., Array]
TupleRoutine = Callable[..., tuple[Array, ...]]


def elements(strings: Array) -> list[bytes]:
    """The strings of a tensor, in row-major order."""
    return np.asarray(strings, object).ravel().tolist()


def tensor(values: Iterable[Any], shape: Sequence[int] = (-1,), dtype: Any = object) -> Array:
    """A tensor of these scalars. Unlike `np.array`, it keeps the trailing NULs of strings."""
    return np.fromiter(values, dtype).reshape(shape)


def map_strings(function: Callable[[bytes], Any], dtype: Any, strings: Array) -> Array:
    """Apply a Python function to every string."""
    strings = np.asarray(strings, object)
    return tensor(map(function, elements(strings)), strings.shape, dtype)


def decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"the string {text[:80]!r} is not UTF-8 at byte {error.start}") from None


def splits_of(lengths: Array | Sequence[int]) -> Array:
    """The row splits of rows of these lengths."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:], dtype=np.int64)
    return splits


def row_lengths(splits: Array, size: int) -> Array:
    """The length of each row of a ragged tensor with `size` values, whose splits are validated."""
    splits = np.asarray(splits, np.int64)
    spans_values = splits.ndim == 1 and splits.size and splits[0] == 0 and splits[-1] == size
    if not spans_values or (splits[1:] < splits[:-1]).any():
        raise InputError(f"row splits must rise from 0 to the number of values, {size}")
    return np.diff(splits)


def sparse_indices(lengths: Array) -> Array:
    """The [row, place in the row] of every value, for rows of these lengths."""
    rows = np.arange(len(lengths), dtype=np.int64).repeat(lengths)
    indices = np.empty((len(rows), 2), np.int64)
    indices[:, 0] = rows
    np.subtract(np.arange(len(rows)), splits_of(lengths).take(rows), out=indices[:, 1])
    return indices


def sparse_matrix(lengths: Array, values: Array) -> tuple[Array, Array, Array]:
    """The indices, values and dense shape of the sparse matrix with rows of these lengths."""
    shape = np.array([len(lengths), lengths.max(initial=0)], np.int64)
    return sparse_indices(lengths), values, shape
