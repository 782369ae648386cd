"""Parse batches of tf.Example and tf.SequenceExample records into tensors."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jax_kernels.host import wire
from jax_kernels.host.arrays import (
    Array,
    TupleRoutine,
    elements,
    sparse_indices,
    splits_of,
    tensor,
)
from sparsejit.converter.errors import InputError
from sparsejit.converter.limits import check_allocation

_DTYPES = (np.dtype(object), np.dtype(np.float32), np.dtype(np.int64))  # By kind.
_BITS = (np.dtype(object), np.dtype(np.uint32), np.dtype(np.uint64))


@dataclasses.dataclass(frozen=True, eq=False)
class Feature:
    """One feature to parse. `converter.ir.records.Feature` defines and validates these fields."""

    name: bytes
    dtype: np.dtype
    layout: str
    shape: tuple[int, ...] = ()
    in_list: bool = False
    default: Array | None = None

    @property
    def label(self) -> str:
        return f"feature{' list' * self.in_list} {self.name.decode(errors='replace')!r}"

    @property
    def kind(self) -> int:
        return _DTYPES.index(self.dtype)

    @property
    def stride(self) -> int:
        return math.prod(self.shape)


def parser(features: Iterable[Feature], sequence: bool = False) -> TupleRoutine:
    """records -> the tensors of each feature in turn. A scalar record gives no batch axis.

    Errors number the records from `first`, an optional second argument.
    """
    return _RecordParser(tuple(features), sequence).parse


class _BadFeatureError(Exception):
    pass


class _RecordParser:
    def __init__(self, features: tuple[Feature, ...], sequence: bool) -> None:
        self._features, self._sequence = features, sequence
        self._names = {feature.name for feature in features}

    def parse(self, records: Array, first: int = 0) -> tuple[Array, ...]:
        records = np.asarray(records, object)
        if records.ndim > 1:
            raise InputError(f"serialized records must have rank 0 or 1, not {records.ndim}")
        columns = [_Column(feature, self._sequence, records.shape) for feature in self._features]
        for number, record in enumerate(elements(records), first):
            try:
                found = self._scan(record)
            except wire.MalformedError:
                message = "tf.SequenceExample" if self._sequence else "tf.Example"
                raise InputError(f"record {number} is not a serialized {message}") from None
            for feature, column in zip(self._features, columns, strict=True):
                try:
                    column.append(found.get((feature.name, feature.in_list), []))
                except (wire.MalformedError, _BadFeatureError) as error:
                    problem = error if isinstance(error, _BadFeatureError) else "is malformed"
                    raise InputError(f"record {number}: {feature.label} {problem}") from None
        return tuple(array for column in columns for array in column.tensors())

    def _scan(self, record: bytes) -> dict[tuple[bytes, bool], list[bytes]]:
        """Every serialized value of each wanted name, among features and among feature lists."""
        found: dict[tuple[bytes, bool], list[bytes]] = {}
        reader = wire.Reader(record, self._sequence)
        while not reader.done:
            in_list = self._sequence and reader.accept(wire.delimited(2))
            if not in_list and not reader.accept(wire.delimited(1)):
                reader.skip_field()
                continue
            for name, value in reader.message().entries():
                if name in self._names:
                    if value and not self._sequence:
                        wire.kind_of(value)  # Checked even if a later entry replaces this one.
                    found.setdefault((name, in_list), []).append(value)
        return found


class _Column:
    """What the records so far hold of one feature. The rows of a feature list are its steps."""

    def __init__(self, feature: Feature, sequence: bool, batch: tuple[int, ...]) -> None:
        self._feature, self._sequence, self._batch = feature, sequence, batch
        self._kind, self._stride = feature.kind, feature.stride
        self._values: list[Any] = []
        self._row_lengths: list[int] = []
        self._steps: list[int] = []
        if feature.layout == "fixed":
            # Defaults let a batch of empty records claim a large tensor.
            check_allocation([math.prod(batch), self._stride], feature.dtype.itemsize)

    def append(self, entries: list[bytes]) -> None:
        """Add a record, given its entries of this name. The last one counts."""
        feature = self._feature
        dense = feature.layout in ("fixed", "padded")
        if (dense or not self._batch) and not self._sequence:
            entries = [entry for entry in entries if entry]  # Those with no kind count as absent.
        if dense and not entries and feature.default is None:
            raise _BadFeatureError("is required but missing")
        last = entries[-1] if entries else b""
        if feature.in_list:
            steps, before = wire.Reader(last, strict=True), len(self._row_lengths)
            while not steps.done:
                steps.expect(wire.delimited(1))
                self._append_row(steps.string(), exact=dense)
            self._steps.append(len(self._row_lengths) - before)
        elif feature.layout == "fixed" and not entries and feature.default is not None:
            self._values += feature.default.ravel().view(_BITS[self._kind]).tolist()
        else:
            self._append_row(last, exact=feature.layout == "fixed")

    def _append_row(self, serialized: bytes, exact: bool) -> None:
        values = self._read_values(serialized) if serialized else []
        if exact and len(values) != self._stride:
            raise _BadFeatureError(f"has {len(values)} values, not {self._stride}")
        if self._feature.layout == "padded" and len(values) % self._stride:
            raise _BadFeatureError(f"has {len(values)} values, not a multiple of {self._stride}")
        self._values += values
        self._row_lengths.append(len(values))

    def _read_values(self, serialized: bytes) -> list[Any]:
        kind = wire.kind_of(serialized)
        if kind != self._kind:
            names = wire.KIND_NAMES
            raise _BadFeatureError(f"holds {names[kind]} values, not {names[self._kind]}")
        reader = wire.Reader(serialized[1:], self._sequence)
        values = reader.message().read_list(kind)
        if self._sequence and not reader.done:
            raise wire.MalformedError
        return values

    def tensors(self) -> tuple[Array, ...]:
        feature = self._feature
        values = tensor(self._values, dtype=_BITS[self._kind]).view(feature.dtype)
        lengths, steps = np.array(self._row_lengths, np.int64), np.array(self._steps, np.int64)
        return tensors(feature, self._batch, values, lengths, steps)


def tensors(
    feature: Feature, batch: tuple[int, ...], values: Array, lengths: Array, steps: Array
) -> tuple[Array, ...]:
    """A feature's results, from its checked values and how many each row has.

    The rows of a feature list are its steps, and `steps` is how many each record has.
    """
    if feature.layout == "fixed":
        return (values.reshape(batch + feature.shape),)
    if feature.layout == "padded" and feature.in_list:
        return _padded(feature, batch, values, steps), steps.reshape(batch)
    if feature.layout == "padded":
        return (_padded(feature, batch, values, lengths // feature.stride),)
    levels = [steps, lengths] if feature.in_list else [lengths]
    if feature.layout == "ragged":
        return values, *map(splits_of, levels)
    indices = sparse_indices(lengths)
    if feature.in_list:
        indices = np.hstack([sparse_indices(steps)[indices[:, 0]], indices[:, 1:]])
    shape = np.array([*batch, *(level.max(initial=0) for level in levels)], np.int64)
    return np.ascontiguousarray(indices[:, -len(shape) :]), values, shape


def _padded(feature: Feature, batch: tuple[int, ...], values: Array, steps: Array) -> Array:
    longest = int(steps.max(initial=0))
    shape = (*batch, longest, *feature.shape)
    check_allocation(shape, feature.dtype.itemsize)
    result = np.empty((len(steps), longest, feature.stride), feature.dtype)
    if feature.default is not None:
        result[...] = feature.default.reshape(1)
    else:
        result.fill(b"" if feature.kind == wire.BYTES else 0)
    result[np.arange(longest) < steps[:, None]] = values.reshape(-1, feature.stride)
    return result.reshape(shape)
