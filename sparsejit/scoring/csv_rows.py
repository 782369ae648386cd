"""CSV as people save it. The header is the line that names the most fields."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sparsejit.converter.errors import InputError
from sparsejit.scoring.cells import Cells
from sparsejit.scoring.fields import Note, did_you_mean, listed
from sparsejit.scoring.formats import TextOptions
from sparsejit.scoring.layout import Layout
from sparsejit.scoring.records import LONGEST_LINE, Record, bad_record

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines that are not blank


def read_csv(
    lines: Iterator[str], source: str, layout: Layout, options: TextOptions, note: Note
) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_LINE)
    head = _head(lines)
    above, delimiter = _find_header(head, source, layout)
    spaced = _split(head[above], delimiter, padded=False)
    padded = len(spaced) > 1 and all(cell.startswith(" ") for cell in spaced[1:] if cell)
    header = [cell.strip() for cell in _split(head[above], delimiter)]
    while not header[-1]:
        header.pop()
    cells = Cells(options, padded, note)
    readers = [
        (place, name, cells.reader(layout.fields[name]))
        for name, place in _places(header, source, layout, note).items()
    ]
    body = itertools.chain(head[above + 1 :], lines)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=padded, strict=True)
    count = empty = 0
    while True:
        line = above + reader.line_num + 2
        try:
            texts = next(reader, None)
            if texts is None:
                break
            if not "".join(texts).strip() and (len(header) > 1 or texts != [""]):
                empty += len(texts) > 1
                continue
            if (
                len(header) > 1
                and texts[0].lstrip("\ufeff") == header[0]
                and texts[1:] == spaced[1:]
            ):
                continue  # files that were joined repeat their header
            if len(texts) != len(header) and (
                len(texts) < len(header) or "".join(texts[len(header) :]).strip()
            ):
                raise InputError(f"the header has {len(header)} cells, but it has {len(texts)}")
            row = _row(texts, readers)
        except csv.Error as error:
            raise bad_record(source, count + 1, line, f"a quote is misplaced ({error})") from None
        except InputError as error:
            raise bad_record(source, count + 1, line, error) from None
        count += 1
        yield Record(row, line)
    if empty:
        note(f"skipped {empty} row{'s' * (empty > 1)} with every cell empty")


def _row(texts: Sequence[str], readers: Iterable[tuple[int, str, Any]]) -> dict[str, Any]:
    row = {}
    for place, name, read in readers:
        try:
            row[name] = read(texts[place])
        except InputError as error:
            raise InputError(f"column {name!r}: {error}") from None
    return row


def _head(lines: Iterator[str]) -> list[str]:
    head, filled = [], 0
    for line in itertools.islice(lines, 100 * _HEADER_WITHIN):
        head.append(line)
        filled += bool(line.strip())
        if filled == _HEADER_WITHIN:
            break
    return head


def _split(line: str, delimiter: str, padded: bool = True) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=padded), [])
    except csv.Error:
        return []


def _find_header(head: Sequence[str], source: str, layout: Layout) -> tuple[int, str]:
    """How many lines are above it, and its delimiter."""

    def fields_named(candidate: tuple[int, str]) -> int:
        cells = _split(head[candidate[0]], candidate[1])
        return len(layout.fields.keys() & set(map(layout.names.find, cells)))

    first = next((line.strip() for line in head if line.strip()), None)
    if first is None:
        raise InputError(f"{source} is empty")
    best = max(itertools.product(range(len(head)), _DELIMITERS), key=fields_named)
    if not fields_named(best):
        raise InputError(
            f"{source} has no header that names what the model reads: {listed(layout.fields)}. "
            f"Its first line is {first!r:.100}"
        )
    return best


def _places(header: Sequence[str], source: str, layout: Layout, note: Note) -> dict[str, int]:
    """The column of each field."""
    try:
        found = layout.names.match(tuple(header))
    except InputError as error:
        raise InputError(f"the header of {source}: {error}") from None
    places = {name: place for place, name in enumerate(found) if name in layout.fields}
    absent = [field for name, field in layout.fields.items() if name not in places]
    unused = [name for name, field in zip(header, found, strict=True) if not field]
    if required := [field.name for field in absent if field.required]:
        described = ", ".join(f"{name!r}{did_you_mean(name, unused)}" for name in required)
        raise InputError(f"{source} has no column {described}")
    if absent:
        note(f"there is no column for {listed(field.name for field in absent)}: taken as missing")
    return places
