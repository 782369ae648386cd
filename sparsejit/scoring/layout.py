"""What a row is for one model, and how rows become a request.

A row is a serialized tf.Example, or a mapping from the names of fields to their values.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.runtime import Session
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Spec
from sparsejit.scoring import examples
from sparsejit.scoring.encoding import encode
from sparsejit.scoring.fields import Field, Names, Note, scalars
from sparsejit.scoring.sparse_rows import join_sparse

Row = bytes | Mapping[str, Any]


class NotByRow(ModelError):
    """The model's inputs or outputs do not come one for each row."""


class Layout:
    def __init__(self, session: Session, note: Note) -> None:
        needed = {name: spec for name, spec in session.inputs.items() if spec.default is None}
        # A model that takes only scalars, such as one tf.Example, is called once for each row.
        self.batched = not needed or any(spec.shape != () for spec in needed.values())
        self.inputs = {name: spec for name, spec in session.inputs.items() if self._by_row(spec)}
        for name in needed:
            if name not in self.inputs:
                raise NotByRow(
                    f"input '{name}' ({needed[name]}) has no axis for the rows of a file: "
                    "give this model a request, as .json or .npz"
                )
        if not self.inputs:
            raise NotByRow("the model has no input for the rows of a file")
        self.single = not self.batched or any(
            spec.shape and spec.shape[0] == 1 for spec in self.inputs.values()
        )
        self.lone = next(iter(needed)) if len(needed) == 1 else None
        self._features = {}
        if any(spec.dtype == ir.STRING for spec in self.inputs.values()):
            found = examples.expected_features(examples.graph_for_rows(session), session.inputs)
            self._features = {name: found[name] for name in self.inputs if name in found}
        if len(self._features) > 1:  # a row could not say which record a feature is for
            self._features = {}
        self._plain = {n: self._field(n, s) for n, s in self.inputs.items()}
        parsed = (examples.field_of(f) for features in self._features.values() for f in features)
        self.fields = {field.name: field for field in parsed} | {
            name: field for name, field in self._plain.items() if name not in self._features
        }
        # An input that is parsed may also be given whole, under its own name.
        self._known = dict.fromkeys([*self.fields, *self._features])
        self.names = Names(self._known, note)

    def _by_row(self, spec: Spec) -> bool:
        if not self.batched:
            return spec.shape == ()
        return spec.shape is None or spec.shape[:1] in ((None,), (1,))

    def _field(self, name: str, spec: Spec) -> Field:
        if spec.sparse:
            return Field(name, spec.dtype, (None,) * (len(spec.shape or (0, 0)) - 1), False)
        shape = None if spec.shape is None else spec.shape[1:]
        return Field(name, spec.dtype, shape, spec.default is None)

    @property
    def parses(self) -> bool:
        """Whether the model takes tf.Example."""
        return bool(self._features)

    def request(self, rows: Sequence[Row]) -> dict[str, Any]:
        if all(isinstance(row, bytes) for row in rows):
            columns = dict.fromkeys(self._features, rows) or self._decoder(rows)
        else:
            columns = self._columns([self._named(row) for row in rows])
        return {name: self._joined(name, column) for name, column in columns.items()}

    @functools.cached_property
    def _decoder(self) -> examples.Decoder:
        needed = (name for name, spec in self.inputs.items() if spec.default is None)
        return examples.Decoder([self._plain[name] for name in needed])

    def _named(self, row: Row) -> Mapping[str, Any]:
        if not isinstance(row, dict | Mapping):
            raise InputError(
                "a row must be a serialized tf.Example or a mapping from names to values, "
                f"not {type(row).__name__} ({row!r:.40})"
            )
        if row.keys() <= self._known.keys():
            return row
        names = self.names.match(tuple(row))
        return {name: value for name, value in zip(names, row.values(), strict=True) if name}

    def _columns(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, spec in self.inputs.items():
            column = [row.get(name) for row in rows]
            absent = sum(value is None for value in column)
            if name in self._features and (absent == len(rows) or name in self.fields):
                columns[name] = encode(self._features[name], rows)
            elif name in self._features and any(row.keys() - self.inputs.keys() for row in rows):
                raise InputError(f"give either the record '{name}' or its features, not both")
            elif spec.sparse or not absent:
                columns[name] = column
            elif spec.default is None or absent < len(rows):
                raise InputError(f"there is no value for '{name}'")
        return columns

    def _joined(self, name: str, column: Any) -> Any:
        spec, field = self.inputs[name], self._plain[name]
        if spec.sparse:
            return join_sparse(name, spec, column)
        if not self.batched:
            return column[0]
        if isinstance(column, np.ndarray) or field.shape is None or field.is_list:
            return column
        # One value may come with or without the brackets of its axes of length 1.
        if any(isinstance(value, list | tuple | np.ndarray) for value in column):
            column = [_only(name, value) for value in column]
        for _ in field.shape:
            column = [[value] for value in column]
        return column


def _only(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = scalars(value)
    while isinstance(value, list | tuple):
        if len(value) != 1:
            raise InputError(f"'{name}' takes one value for each row, not {len(value)}")
        [value] = value
    return value
