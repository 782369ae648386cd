"""What a row is for one model, and how rows become a request.

A row is a serialized tf.Example, or a mapping from the names of fields to their values. Rows come
in a list, or by column in a Table. A column that is not plain is read as the rows' values are.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from jax_kernels.runtime import Session
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Node, Spec
from sparsejit.scoring import examples, features
from sparsejit.scoring.composites import join_parts, other_names
from sparsejit.scoring.features import Features
from sparsejit.scoring.fields import Field, Names, Note, scalars
from sparsejit.scoring.lists import Lists, unnest
from sparsejit.scoring.sparse_rows import join_sparse, sparse_of_lists

if TYPE_CHECKING:
    from sparsejit.scoring.tables import Table

Row = bytes | Mapping[str, Any]
Rows: TypeAlias = "list[Any] | Table"


class NotByRow(ModelError):
    """The model's inputs or outputs do not come one for each row."""


class _Columns(Protocol):
    def __len__(self) -> int: ...
    def values(self, name: str) -> list[Any]: ...
    def lists(self, name: str, dtype: np.dtype, in_place: bool = False) -> Lists | None: ...


class _Mappings(list[Mapping[str, Any]]):
    def values(self, name: str) -> list[Any]:
        return [row.get(name) for row in self]

    def lists(self, name: str, dtype: np.dtype, in_place: bool = False) -> None:
        return None


class Layout:
    def __init__(self, session: Session, note: Note, others: Collection[str] = ()) -> None:
        """`others` are inputs that do not come from the rows."""
        self._session = session
        specs, self.ragged = join_parts(session.inputs)
        specs = {name: spec for name, spec in specs.items() if name not in others}
        needed = {name: spec for name, spec in specs.items() if spec.default is None}
        # A model that takes only scalars, such as one tf.Example, is called once for each row.
        self.batched = not needed or any(spec.shape != () for spec in needed.values())
        self.inputs = {name: spec for name, spec in specs.items() if self._by_row(spec)}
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
        self._features, self._messages = {}, []
        if any(spec.dtype == ir.STRING for spec in self.inputs.values()):
            graph = examples.graph_for_rows(session)
            self._messages = [x for x in examples.message_inputs(graph, specs) if x == self.lone]
            found = examples.expected_features(graph, session.inputs)
            dense = (name for name in self.inputs if name not in self.ragged)
            self._features = {name: found[name] for name in dense if name in found}
        if len(self._features) > 1:  # a row could not say which record a feature is for
            self._features = {}
        self._plain = {n: self._field(n, s) for n, s in self.inputs.items()}
        parsed = (examples.field_of(f) for features in self._features.values() for f in features)
        self.fields = {field.name: field for field in parsed} | {
            name: field for name, field in self._plain.items() if name not in self._features
        }
        # An input that is parsed may also be given whole, under its own name.
        self.records = next(iter(self._features), None)
        self._known = dict.fromkeys([*self.fields, *self._features])
        self.names = Names(self._known, note, other_names(session.inputs, self.ragged))

    def _by_row(self, spec: Spec) -> bool:
        if not self.batched:
            return spec.shape == ()
        return spec.shape is None or spec.shape[:1] in ((None,), (1,))

    def _field(self, name: str, spec: Spec) -> Field:
        if spec.sparse:
            return Field(name, spec.dtype, (None,) * (len(spec.shape or (0, 0)) - 1), False)
        shape = None if spec.shape is None else spec.shape[1:]
        return Field(name, spec.dtype, shape, spec.default is None and name not in self.ragged)

    @property
    def parses(self) -> bool:
        """Whether the model takes tf.Example."""
        return bool(self._features)

    def request(self, rows: Rows) -> dict[str, Any]:
        """One that the model itself takes."""
        return self._encoded(self._request(rows))

    def answer(self, rows: Rows, others: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Features go past the model's parser where they can."""
        request, name = self._request(rows), self.records or ""
        if not isinstance(request.get(name), Features) or self._parsers is None:
            return self._session.answer(self._encoded(request), others or {})
        known = features.parsed(self._parsers, request[name])
        request[name] = self._dense(name, np.full(len(rows), b"", object))
        return self._session.answer(request, others or {}, known)

    @functools.cached_property
    def _parsers(self) -> list[Node] | None:
        name = self.records or ""
        if not self._session.has_single_graph or self._plain[name].is_list:
            return None
        graph = examples.graph_for_rows(self._session)
        place = ir.part_names(self._session.inputs).index(name)
        return features.parsers_to_bypass(graph, graph.inputs[place])

    def _encoded(self, request: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._dense(name, features.encode(self._features[name], x))
            if isinstance(x, Features)
            else x
            for name, x in request.items()
        }

    def _request(self, rows: Rows) -> dict[str, Any]:
        if not isinstance(rows, list):
            return self._from_columns(rows, rows.columns)
        if not all(isinstance(row, bytes) for row in rows):
            named = _Mappings(map(self._named, rows))
            return self._from_columns(named, set().union(*named) if self.records else ())
        columns = dict.fromkeys(self._messages or self._features, rows) or self._decoder(rows)
        return {k: x for name, rows in columns.items() for k, x in self._parts(name, rows).items()}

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

    def _from_columns(self, rows: _Columns, given: Collection[str]) -> dict[str, Any]:
        request: dict[str, Any] = {}
        for name, spec in self.inputs.items():
            if name == self.records:
                whole = rows.values(name) if name in given and name not in self.fields else ()
                if all(record is None for record in whole) and (len(rows) or name not in given):
                    request[name] = Features(len(rows), functools.partial(_feature, rows))
                    continue
                if set(given) - self.inputs.keys():
                    raise InputError(f"give either the record '{name}' or its features, not both")
            lists = rows.lists(name, spec.dtype)
            parts = self._parts_of_lists(name, lists) if lists else None
            request |= self._parts(name, rows.values(name)) if parts is None else parts
        return request

    def _parts_of_lists(self, name: str, lists: Lists) -> dict[str, Any] | None:
        spec, field, depth = self.inputs[name], self._plain[name], len(lists.lengths)
        if spec.sparse or name in self.ragged:
            if depth > 1 or field.shape != (None,):
                return None
            if spec.sparse:
                return {name: sparse_of_lists(name, spec, lists.at_depth(1))}
            return self.ragged[name].parts(lists.at_depth(1))
        if not (self.batched and lists.present.all()):
            return None
        if not len(lists.present):
            return {name: lists.values.reshape(0, *(dim or 0 for dim in field.shape or ()))}
        if any((level != level[:1]).any() for level in lists.lengths):
            raise InputError(f"input '{name}' is not rectangular: its lists differ in length")
        shape: Any = [int(level.max(initial=0)) for level in lists.lengths]
        if field.shape is not None and not field.is_list:
            if set(shape) - {1}:
                return None
            shape = field.shape
        return {name: lists.values.reshape(len(lists.present), *shape)}

    def _parts(self, name: str, column: Any) -> dict[str, Any]:
        spec = self.inputs[name]
        if spec.sparse:
            return {name: join_sparse(name, spec, column)}
        if ragged := self.ragged.get(name):
            return ragged.parts(unnest(column, len(ragged.splits)))
        absent = sum(value is None for value in column) if isinstance(column, list) else 0
        if absent and (spec.default is None or absent < len(column)):
            raise InputError(f"there is no value for '{name}'")
        return {} if absent else {name: self._dense(name, column)}

    def _dense(self, name: str, column: Any) -> Any:
        field = self._plain[name]
        if not self.batched:
            return column[0]
        if field.shape is None or field.is_list:
            return column
        if isinstance(column, np.ndarray):
            return column.reshape(len(column), *field.shape)
        # One value may come with or without the brackets of its axes of length 1.
        if any(isinstance(value, list | tuple | np.ndarray) for value in column):
            column = [_only(name, value) for value in column]
        for _ in field.shape:
            column = [[value] for value in column]
        return column


def _feature(rows: _Columns, name: str, dtype: np.dtype, depth: int) -> Lists:
    lists = rows.lists(name, dtype, in_place=True)
    return lists.at_depth(depth) if lists else unnest(rows.values(name), depth, flatten=True)


def _only(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = scalars(value)
    while isinstance(value, list | tuple):
        if len(value) != 1:
            raise InputError(f"'{name}' takes one value for each row, not {len(value)}")
        [value] = value
    return value


def take(rows: Rows, places: Sequence[int]) -> Rows:
    return [rows[place] for place in places] if isinstance(rows, list) else rows.take(places)
