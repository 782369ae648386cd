"""From an input file, through a model, to an output file."""

import itertools
from collections.abc import Callable, Iterator

from converter import ir
from converter.errors import InputError
from sparsejit.model import Model
from sparsejit.scoring.fields import Note
from sparsejit.scoring.formats import InputFormat
from sparsejit.scoring.layout import NotByRow
from sparsejit.scoring.npz import Npz
from sparsejit.scoring.records import Record, bad_record
from sparsejit.scoring.scorer import Scored, Scorer
from sparsejit.scoring.sources import Source
from sparsejit.scoring.writers import Sink

Advance = Callable[[int, float | None], None]  # records done, and what share that is if known


def score_file(
    model: Model, source: Source, sink: Sink, batch_size: int, note: Note, advance: Advance
) -> None:
    if source.format == InputFormat.NPZ:
        _score_npz(model, source, sink, batch_size, note, advance)
        return
    scorer = Scorer(model, note)
    records = source.records(scorer.layout, note)
    results = _score(
        scorer, records, source.name, batch_size, lambda n: advance(n, source.fraction_read())
    )
    sink.write_rows(results, model.outputs)


def _score_npz(
    model: Model, source: Source, sink: Sink, batch_size: int, note: Note, advance: Advance
) -> None:
    """Arrays of one length are rows. Anything else is one request."""
    lone = next(iter(model.inputs)) if len(model.inputs) == 1 else None
    npz = Npz(source.file, source.name, lone)
    scorer = _scorer_for(npz, model, note)
    if scorer is None or not (rows := npz.rows):
        sink.write_response(model(npz.arrays()))
        return
    results = _score(
        scorer, npz.records(batch_size), source.name, batch_size, lambda n: advance(n, n / rows)
    )
    if rows <= batch_size:
        try:
            results = iter(list(results))
        except NotByRow:
            sink.write_response(model(npz.arrays()))
            return
    sink.write_rows(results, model.outputs)


def _scorer_for(npz: Npz, model: Model, note: Note) -> Scorer | None:
    if not npz.rows:
        return None
    try:
        scorer = Scorer(model, note)
    except NotByRow:
        return None
    aliases = (alias for spec in model.inputs.values() if spec.sparse for alias in spec.aliases[1:])
    whole = {*ir.part_names(model.inputs), *aliases} - scorer.layout.inputs.keys()
    return None if whole & {*npz.names, *(f"{name}:0" for name in npz.names)} else scorer


def _score(
    scorer: Scorer,
    records: Iterator[Record],
    source: str,
    batch_size: int,
    advance: Callable[[int], None],
) -> Iterator[Scored]:
    done = 0
    while batch := list(itertools.islice(records, batch_size)):
        first = done
        for result in scorer.score([record.row for record in batch]):
            if isinstance(result, InputError):
                raise bad_record(source, done + 1, batch[done - first].line, result)
            yield result
            done += result.rows
        advance(done)
