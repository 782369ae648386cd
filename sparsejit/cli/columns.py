"""Plain text in columns, which reads the same on a terminal and in a pipe."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

_INDENT = "  "
_GLUE = "\0"  # stands for a space where a line must not break


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(_INDENT + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def flowed(items: Iterable[str], indent: str = _INDENT) -> list[str]:
    """Separated by commas, and wrapped between items."""
    text = ", ".join(item.replace(" ", _GLUE) for item in items)
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]
