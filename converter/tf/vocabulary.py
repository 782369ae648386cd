"""Vocabulary files, read as TensorFlow's table initialiser reads them."""

from collections.abc import Sequence

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import STRING, Array, is_integer

_LINE_NUMBER, _WHOLE_LINE = -1, -2


def read_vocabulary(
    text: bytes, columns: Sequence[tuple[int, np.dtype]], size: int, delimiter: bytes, offset: int
) -> list[Array]:
    """One array for each (column, dtype). `size` is how many lines to take, or -1 for all."""
    lines = [line.removesuffix(b"\r") for line in text.split(b"\n")]
    if not lines[-1]:
        lines.pop()
    if size > len(lines):
        raise ModelError(f"a vocabulary file has {len(lines)} lines, but should have {size}")
    lines = lines if size < 0 else lines[:size]
    if b"" in lines:
        raise ModelError(f"line {lines.index(b'') + 1} of a vocabulary file is empty")
    return [_column(lines, column, dtype, delimiter, offset) for column, dtype in columns]


def _column(
    lines: list[bytes], column: int, dtype: np.dtype, delimiter: bytes, offset: int
) -> Array:
    if column == _LINE_NUMBER:
        return (np.arange(len(lines)) + offset).astype(dtype)
    try:
        fields = lines if column == _WHOLE_LINE else [x.split(delimiter)[column] for x in lines]
        if dtype == STRING:
            return np.array(fields, STRING)
        if grouped := next((x for x in fields if b"_" in x), None):  # which Python would accept
            raise ValueError(f"{grouped!r} is not a number")
        if is_integer(dtype):
            # TensorFlow shifts the int32 numbers that it parses, but not the int64 ones.
            return np.array([int(x) + offset * (dtype == np.int32) for x in fields], dtype)
        return np.array([float(x) for x in fields], dtype)
    except (IndexError, ValueError, OverflowError) as error:
        raise ModelError(f"column {column} of a vocabulary file is unreadable: {error}") from None
