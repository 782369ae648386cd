"""From input files, through a model, to an output file."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sparsejit.converter import ir, serving
from sparsejit.converter.errors import InputError
from sparsejit.model import Model
from sparsejit.scoring.composites import other_names
from sparsejit.scoring.documents import Document
from sparsejit.scoring.fields import Note
from sparsejit.scoring.formats import InputFormat
from sparsejit.scoring.layout import Layout, NotByRow, take
from sparsejit.scoring.records import Block, Reading, bad_record
from sparsejit.scoring.scorer import Scored, Scorer
from sparsejit.scoring.sources import Source
from sparsejit.scoring.writers import Sink

# Records scored, records set aside, and what share of all that is if known.
Advance = Callable[[int, int, float | None], None]

_BAD_ROW = ("file", "record", "line", "error", "row")


@dataclass
class Job:
    model: Model
    sink: Sink
    batch_size: int
    note: Note
    advance: Advance
    keep: Sequence[str] = ()
    bad_rows: Sink | None = None

    def __post_init__(self) -> None:
        self._scored = self._bad = 0
        for name in self.keep:
            if name in self.model.outputs or name in ir.part_names(self.model.outputs):
                raise InputError(f"{name!r} is an output too: leave that out with --outputs")

    def run(self, sources: Iterator[Source], count: int) -> None:
        """One file may be a request, which runs whole. Several are always rows."""
        first = next(sources)
        if self.bad_rows:
            self.bad_rows.begin({}, _BAD_ROW)
        may_be_request = count == 1 and not self.keep
        if not (may_be_request and self._ran_as_request(first)):
            self._write(self._score(itertools.chain([first], sources), count))
        if self.bad_rows:
            self.bad_rows.finish()

    def _write(self, results: Iterable[Scored]) -> None:
        self.sink.begin(self.model.outputs, self.keep)
        for scored in results:
            self.sink.write(scored)
        self.sink.finish()

    def _ran_as_request(self, source: Source) -> bool:
        model = self.model
        if source.format == InputFormat.JSON:
            document = source.document
            if document.is_list or self._has_rows(document):
                return False
            columns = document.request().inputs(model.inputs)
            self.sink.write_response(model(serving.with_unit_axes(columns, model.inputs)))
            return True
        if source.format != InputFormat.NPZ:
            return False
        # Arrays of one length are rows. Anything else is one request.
        npz = source.npz(next(iter(model.inputs)) if len(model.inputs) == 1 else None)
        layout = self._layout() if npz.rows else None
        if npz.rows and layout and not self._whole(layout) & {*npz.names}:
            if npz.rows > self.batch_size:
                return False
            try:
                results = list(self._score([source], 1))
            except NotByRow:
                pass
            else:
                self._write(results)
                return True
        self.sink.write_response(model(npz.arrays()))
        return True

    def _has_rows(self, document: Document) -> bool:
        """Instances are rows if TF Serving could not take them, or if some may be set aside."""
        layout = self._layout() if document.rows else None
        if layout is None:
            return False
        names = {name for row in document.rows or () if isinstance(row, dict) for name in row}
        if layout.parses and not names <= self.model.inputs.keys():
            return True
        has_lists = layout.ragged or any(spec.sparse for spec in layout.inputs.values())
        return bool(has_lists or self.bad_rows) and not names & self._whole(layout)

    def _layout(self) -> Layout | None:
        try:
            return Layout(self.model._session, self.note)
        except NotByRow:
            return None

    def _whole(self, layout: Layout) -> set[str]:
        """The names that only a whole request can give, such as the parts of a sparse input."""
        inputs = self.model.inputs
        aliases = (alias for spec in inputs.values() for alias in spec.aliases[spec.sparse :])
        earlier = {
            spec.aliases[0]: spec for spec in inputs.values() if spec.sparse and spec.aliases
        }
        parts = {*ir.part_names(inputs), *ir.part_names(earlier), *aliases}
        names = parts - layout.inputs.keys() - other_names(inputs, layout.ragged).keys()
        return names | {name.removesuffix(":0") for name in names}

    def _score(self, sources: Iterable[Source], count: int) -> Iterator[Scored]:
        layout = Layout(self.model._session, self.note)
        layout.names.expect(self.keep)
        scorer = Scorer(layout, self.note)
        reading = Reading(layout, self.note, self.batch_size, self.keep, bool(self.bad_rows))
        for number, source in enumerate(sources):
            done = 0
            for block in source.blocks(reading):
                for start in range(0, len(block.rows), self.batch_size):
                    yield from self._score_batch(scorer, source.name, block, start, done)
                done += len(block.rows)
                share = source.fraction_read()
                share = None if share is None and count == 1 else (number + (share or 0)) / count
                self.advance(self._scored, self._bad, share)
            if not done:
                self.note(f"{source.name} has no records")

    def _score_batch(
        self, scorer: Scorer, source: str, block: Block, start: int, before: int
    ) -> Iterator[Scored]:
        """`before` is the number of records in the file before this block."""
        rows = block.rows[start : start + self.batch_size]
        places: Sequence[int] = range(start, start + len(rows))
        failures: dict[int, InputError] = {}
        if isinstance(rows, list):
            failures = {i: x for i, x in enumerate(rows, start) if isinstance(x, InputError)}
        if failures:
            end = places[-1] + 1 if self.bad_rows else min(failures)
            places = [place for place in range(start, end) if place not in failures]
            rows = take(block.rows, places)
        done = 0
        for result in scorer.score(rows) if places else ():
            if isinstance(result, InputError):
                failures[places[done]] = result
                if not self.bad_rows:
                    break
                done += 1
                continue
            own = places[done : done + result.rows]
            yield result._replace(kept={name: _part(x, own) for name, x in block.kept.items()})
            done += result.rows
            self._scored += result.rows
        for place, error in sorted(failures.items()):
            line = block.lines[place] if block.lines else None
            cause = f"{error}{block.hint * (not place)}"
            if not self.bad_rows:
                raise bad_record(source, before + place + 1, line, cause)
            row = self.bad_rows.as_cell(block.original(place))
            facts = zip(_BAD_ROW, (source, before + place + 1, line, cause, row), strict=True)
            self.bad_rows.write(Scored(1, {}, {name: [fact] for name, fact in facts}))
            self._bad += 1


def _part(column: Any, places: Sequence[int]) -> Any:
    if places[-1] - places[0] + 1 == len(places):
        return column[places[0] : places[-1] + 1]
    return take(column, places)
