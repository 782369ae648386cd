"""A row, and where in its file it came from."""

from typing import Any, NamedTuple

from sparsejit.converter.errors import InputError

LONGEST_LINE = 1 << 28  # characters


class Record(NamedTuple):
    row: Any
    line: int | None = None


def bad_record(source: str, number: int, line: int | None, cause: object) -> InputError:
    """Records and lines count from 1."""
    place = f" (line {line})" if line not in (None, number) else ""
    return InputError(f"record {number}{place} of {source}: {cause}")
