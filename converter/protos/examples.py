"""Serialize tf.Example and tf.SequenceExample records."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sparsejit.converter.errors import InputError
from sparsejit.converter.protos.messages import Proto, message_class

Name = str | bytes
Kind = str | None  # the list that a feature holds. A parser takes one with none as missing.

_BYTES, _FLOAT, _INT64 = "bytes_list", "float_list", "int64_list"


def kind_of(dtype: np.dtype) -> str:
    return _FLOAT if dtype.kind == "f" else _INT64 if dtype.kind in "biu" else _BYTES


class Records:
    """A batch that is written a feature at a time, from flat lists that suit their kind."""

    def __init__(self, count: int) -> None:
        # Without feature lists, a SequenceExample has the bytes of an Example.
        new = message_class("SequenceExample")
        self._records = [new() for _ in range(count)]
        self._adders = [record.context.feature.add for record in self._records]

    def add_feature(
        self, name: bytes, kind: Kind, rows: Iterable[int], lists: Iterable[Sequence[Any]]
    ) -> None:
        """Give each of these rows its list."""
        for row, values in zip(rows, lists, strict=True):
            _fill(self._adders[row](key=name).value, kind, values)

    def add_steps(self, name: bytes, row: int, steps: Iterable[tuple[Kind, Sequence[Any]]]) -> None:
        """Give one row a feature list."""
        feature_list = self._records[row].feature_lists.feature_list.add(key=name).value
        feature_list.SetInParent()
        for kind, values in steps:
            _fill(feature_list.feature.add(), kind, values)

    def serialized(self) -> list[bytes]:
        return [record.SerializeToString() for record in self._records]


def _fill(feature: Proto, kind: Kind, values: Sequence[Any]) -> None:
    if kind is None:
        feature.SetInParent()
    elif values:
        getattr(feature, kind).value.extend(values)
    else:
        getattr(feature, kind).SetInParent()


def encode_example(features: Mapping[Any, Any]) -> bytes:
    """A tf.Example, from each feature's name and its scalar, nested list or array.

    The values decide the kind of list. Where there are none, an array's dtype does.
    """
    return encode_sequence_example(features, {})


def encode_sequence_example(
    context: Mapping[Any, Any], feature_lists: Mapping[Any, Iterable[Any]]
) -> bytes:
    """A tf.SequenceExample. A feature list has one set of values for each step."""
    records = Records(1)
    for name, source in context.items():
        kind, values = _typed(name, source)
        records.add_feature(_bytes(name), kind, [0], [values])
    for name, steps in feature_lists.items():
        records.add_steps(_bytes(name), 0, [_typed(name, step) for step in steps])
    return records.serialized()[0]


def _typed(name: Name, source: Any) -> tuple[Kind, list[Any]]:
    values = np.asarray(source, object).ravel().tolist()
    if not values:
        return kind_of(source.dtype) if isinstance(source, np.ndarray) else None, []
    if all(isinstance(value, bytes | str) for value in values):
        return _BYTES, [_bytes(value) for value in values]
    try:
        if all(isinstance(value, numbers.Integral | np.bool_) for value in values):
            return _INT64, np.array([int(value) for value in values], np.int64).tolist()
        if all(isinstance(value, numbers.Real) for value in values):
            with np.errstate(over="raise"):
                return _FLOAT, np.array(values, np.float32).tolist()
    except (OverflowError, FloatingPointError):
        raise InputError(f"feature {name!r} has a value too large for int64 or float32") from None
    raise InputError(f"feature {name!r} must hold only strings or only real numbers")


def _bytes(text: Name) -> bytes:
    try:
        return text.encode() if isinstance(text, str) else bytes(text)
    except UnicodeEncodeError:
        raise InputError(f"{text!r} cannot be written as UTF-8") from None
