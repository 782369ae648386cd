"""The ops that parse serialized records. They run on the host.

Lowerings emit `parse_records` through `parse`, and `features_of` reads a node's features back.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsejit.converter import limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.builder import constant
from sparsejit.converter.ir.graph import Node, Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.sizes import NewSize, Symbols, Tracker
from sparsejit.converter.ir.sizes.rules import (
    Dims,
)
from sparsejit.converter.ir.types import (
    FLOAT32,
    INT64,
    STRING,
    Array,
    Shape,
    TensorType,
    dtype_name,
    product,
)


class Feature(NamedTuple):
    """One feature of a tf.Example, or of a tf.SequenceExample's context or feature lists.

    | layout | results | as a feature list (`in_list`) |
    |---|---|---|
    | fixed | [batch, *shape] | |
    | padded | [batch, longest, *shape] | the same, then each record's number of steps |
    | sparse | indices, values, shape | the same, with an axis for the step |
    | ragged | values, row splits | values, splits by record, splits by step |

    `default` is the value of a missing fixed feature, or the one value that fills out a padded one.
    Without it, those two are required.
    """

    name: bytes
    dtype: np.dtype
    layout: str
    shape: tuple[int, ...] = ()
    in_list: bool = False
    default: Array | None = None


@core_op()
def parse_records(
    records: Value, *defaults: Value, features: tuple[tuple[Any, ...], ...], sequence: bool
) -> tuple[TensorType, ...]:
    """The results of each feature in turn. A scalar record gives them no batch axis.

    `features` holds the fields of each Feature, with a flag in place of the default. Those flagged
    take the constants in `defaults`, in order. With `sequence`, records are SequenceExamples.
    """
    shared_dtype("parse_records", records, kinds="s")
    batch = records.shape if records.shape is not None and len(records.shape) <= 1 else None
    return tuple(t for f in _described(features, defaults) for t in _result_types(f, batch))


@parse_records.dims_rule
def _(symbols: Symbols, records: Value, *defaults: Value, features: Any, **_: Any) -> list[Dims]:
    batch, splits = symbols.dims(records) or (), NewSize()
    found: list[Dims] = []
    for feature in _described(features, defaults):
        if feature.layout == "sparse":
            entries = NewSize()
            found += [(entries, None), (entries,), None]
        elif feature.layout == "ragged":
            found += [None, (splits,), *[None] * feature.in_list]
        else:
            steps = [None] * (feature.layout == "padded")
            found += [(*batch, *steps, *feature.shape), *[batch] * feature.in_list]
    return found


@parse_records.elements_rule
def _(tracker: Tracker, records: Value, *defaults: Value, features: Any, **_: Any) -> list[Dims]:
    """The dense shape of a sparse feature starts with the batch."""
    batch = tracker.dims(records) or ()
    found: list[Dims] = []
    for feature in _described(features, defaults):
        if feature.layout == "sparse":
            found += [None, None, (*batch, *[None] * (1 + feature.in_list))]
        else:
            found += [None] * len(_result_types(feature, None))
    return found


@core_op()
def split_csv(
    records: Value, *, columns: tuple[int, ...], delimiter: bytes, quotes: bool, exact: bool
) -> tuple[TensorType, ...]:
    """The text of these columns, in every record. With `exact`, no field may follow them."""
    shared_dtype("split_csv", records, kinds="s")
    if (
        not columns
        or list(columns) != sorted(set(columns))
        or not 0 <= columns[0] <= columns[-1] < 2**31
    ):
        raise ModelError("the columns to read from CSV must ascend")
    if len(delimiter) != 1 or delimiter in b'"\r\n':
        raise ModelError(f"{delimiter!r} cannot separate the fields of CSV")
    return (TensorType(STRING, records.shape),) * len(columns)


@split_csv.dims_rule
def _(symbols: Symbols, records: Value, *, columns: Sequence[int], **_: Any) -> list[Dims]:
    return [symbols.dims(records)] * len(columns)


def parse(
    records: Value, features: Sequence[Feature], sequence: bool = False
) -> list[tuple[Value, ...]]:
    """Emit `parse_records`, and group its results by feature."""
    results = iter(
        parse_records(
            records,
            *(constant(f.default) for f in features if f.default is not None),
            features=[(*f[:-1], f.default is not None) for f in features],
            sequence=sequence,
        )
    )
    return [tuple(next(results) for _ in _result_types(f, None)) for f in features]


def features_of(node: Node) -> list[Feature]:
    """The features that a `parse_records` node reads."""
    return _described(node.attrs["features"], node.inputs[1:])


def origins(node: Node) -> list[tuple[Feature, int]]:
    """For each result of a `parse_records` node: its feature, and its place among that one's."""
    return [(f, i) for f in features_of(node) for i in range(len(_result_types(f, None)))]


def _described(features: Sequence[tuple[Any, ...]], defaults: Sequence[Value]) -> list[Feature]:
    if sum(fields[-1] for fields in features) != len(defaults):
        raise ModelError("the features to parse and their defaults differ in number")
    values = (default.static() for default in defaults)
    return [Feature._make((*f[:-1], next(values) if f[-1] else None)) for f in features]


def _validate(feature: Feature) -> None:
    if not isinstance(feature.name, bytes):
        raise ModelError(f"a feature's key must be a string, not {feature.name!r}")
    label = f"feature {feature.name.decode(errors='replace')!r}"
    if feature.dtype not in (STRING, FLOAT32, INT64):
        raise ModelError(f"{label} cannot be parsed as {feature.dtype}")
    if feature.layout not in ("padded", "sparse", "ragged", *["fixed"] * (not feature.in_list)):
        raise ModelError(f"{label} cannot have the layout {feature.layout!r}")
    limits.check_allocation(feature.shape, feature.dtype.itemsize, ModelError)
    if feature.layout == "padded" and 0 in feature.shape:
        raise ModelError(f"{label} has steps of the empty shape {list(feature.shape)}")
    default, size = feature.default, math.prod(feature.shape) if feature.layout == "fixed" else 1
    if default is not None and (default.size, default.dtype) != (size, feature.dtype):
        raise ModelError(f"{label} needs a default of {size} {dtype_name(feature.dtype)} values")


def _result_types(feature: Feature, batch: Shape) -> list[TensorType]:
    _validate(feature)
    values = TensorType(feature.dtype, (None,))
    if feature.layout == "sparse":
        rank = None if batch is None else len(batch) + 1 + feature.in_list
        return [TensorType(INT64, (None, rank)), values, TensorType(INT64, (rank,))]
    if feature.layout == "ragged":
        rows = None if batch is None else product(batch)
        splits = None if rows is None else rows + 1
        by_step = [TensorType(INT64, (None,))] * feature.in_list
        return [values, TensorType(INT64, (splits,)), *by_step]
    steps = (None,) * (feature.layout == "padded")
    dense = TensorType(feature.dtype, None if batch is None else (*batch, *steps, *feature.shape))
    return [dense, *[TensorType(INT64, batch)] * feature.in_list]
