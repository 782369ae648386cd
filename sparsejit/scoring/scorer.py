"""Running a model on rows: finding the bad ones, and making sure that results line up."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_kernels import SparseTensor
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.model import Model
from sparsejit.scoring.fields import Note
from sparsejit.scoring.layout import Layout, NotByRow, Row
from sparsejit.scoring.sparse_rows import split_sparse

_SMALL_BATCH = 64
# The parser counts within the batch, which would mislead beside the record's true number.
_PLACE_IN_BATCH = re.compile(r"\brecord 0(:)? ")


class Scored(NamedTuple):
    """The results of consecutive rows. Each output has one entry per row on its first axis."""

    rows: int
    outputs: Mapping[str, Any]


class Scorer:
    """Safe to call from many threads."""

    def __init__(self, model: Model, note: Note) -> None:
        self.model, self.note = model, note
        self.layout = Layout(model._session, note)
        self._probed = False

    def score(self, rows: Sequence[Row]) -> Iterator[Scored | InputError]:
        """In order: the results of each run of good rows, and an error for each bad row."""
        if self.layout.single and len(rows) > 1:
            for row in rows:
                yield from self.score([row])
            return
        try:
            outputs = self._run(rows)
        except InputError as error:
            failure = str(error)
        else:
            if not self._probed and len(rows) > 1:
                self._probe(rows, outputs)
            yield Scored(len(rows), outputs)
            return
        if len(rows) == 1:
            yield InputError(_PLACE_IN_BATCH.sub(lambda m: "" if m[1] else "it ", failure, 1))
            return
        half = 1 << (len(rows) - 1).bit_length() - 1  # powers of two share their programs
        yield from self.score(rows[:half])
        yield from self.score(rows[half:])

    def _run(self, rows: Sequence[Row]) -> dict[str, Any]:
        try:
            request = self.layout.request(rows)
        except RecursionError:
            raise InputError("its values nest too deep") from None
        outputs = self.model(request)
        if not self.layout.batched:
            return {name: _as_one_row(output) for name, output in outputs.items()}
        for name, output in outputs.items():
            if shape_of(output)[:1] != [len(rows)]:
                raise NotByRow(
                    f"output '{name}' is not one per row: {len(rows)} rows gave it the shape "
                    f"{shape_of(output)}. Choose other outputs, or give the model a request"
                )
        return outputs

    def _probe(self, rows: Sequence[Row], outputs: Mapping[str, Any]) -> None:
        """Lengths can agree by chance, so run the rows once more, in another number and order."""
        if len(rows) <= _SMALL_BATCH:
            fullest = max(range(len(rows)), key=lambda i: len(repr(rows[i])))
            picks = [fullest] * (len(rows) + 1)
        else:
            picks = [i // 2 * 2 for i in reversed(range(len(rows) - 1))]
        try:
            again = self._run([rows[i] for i in picks])
        except InputError:
            return
        self._probed = True
        for name, output in outputs.items():
            if isinstance(output, np.ndarray) and _differ(output[picks], again[name]):
                self.note(
                    f"a row's '{name}' depends on the other rows of its batch, and so on the "
                    "batch size"
                )


def _differ(a: ir.Array, b: ir.Array) -> bool:
    """Far beyond rounding. Labels are let be, since rounding alone can break a tie."""
    if a.shape != b.shape or not ir.is_float(a.dtype):
        return False
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return not np.allclose(a, b, rtol=0, atol=0.02 * scale + 1e-6, equal_nan=True)


def shape_of(output: Any) -> list[int]:
    shape = output.dense_shape if isinstance(output, SparseTensor) else output.shape
    return [int(dim) for dim in shape]


def _as_one_row(output: Any) -> Any:
    if not isinstance(output, SparseTensor):
        return output[None]
    indices = np.insert(output.indices, 0, 0, axis=1)
    return SparseTensor(indices, output.values, np.insert(output.dense_shape, 0, 1))


def by_row(name: str, output: Any) -> Sequence[Any]:
    """An output's value for each row."""
    return split_sparse(name, output) if isinstance(output, SparseTensor) else output
