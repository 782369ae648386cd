"""Parsing tf.Example and tf.SequenceExample. Six ops spell their features in six ways.

Record names serve only TensorFlow's error messages; ours give the record's number instead.
"""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Shape, Value
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.converter.tf.registry import lowers

Types = tuple[np.dtype, ...]
Shapes = tuple[Shape, ...]
Keys = Sequence[bytes]

# These repeat the lengths of the lists of types and shapes.
_COUNTS = (
    "Nsparse",
    "Ndense",
    "num_sparse",
    "Ncontext_sparse",
    "Ncontext_dense",
    "Nfeature_list_sparse",
    "Nfeature_list_dense",
)


def _keys(*operands: Value) -> list[bytes]:
    return [key for operand in operands for key in operand.static().ravel().tolist()]


def _cut(operands: Sequence[Value], *counts: int) -> list[Sequence[Value]]:
    if sum(counts) != len(operands):
        raise ModelError("its keys, types, shapes and defaults differ in number")
    remaining = iter(operands)
    return [list(itertools.islice(remaining, count)) for count in counts]


def _lists(layout: str, keys: Keys, types: Types, in_list: bool = False) -> list[Feature]:
    pairs = zip(keys, types, strict=True)
    return [Feature(key, dtype, layout, in_list=in_list) for key, dtype in pairs]


def _known(key: bytes, shape: Shape) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise ModelError(f"the shape of feature {key!r} is not known in full")
    return tuple(dim for dim in shape if dim is not None)


def _dense(keys: Keys, shapes: Shapes, defaults: Sequence[Value]) -> list[Feature]:
    features = []
    for key, shape, operand in zip(keys, shapes, defaults, strict=True):
        default = operand.static()
        if shape and shape[0] is None:
            feature = Feature(key, default.dtype, "padded", _known(key, shape[1:]), default=default)
        elif default.size and default.shape != shape:
            raise ModelError(f"the default of feature {key!r} does not have its shape")
        else:
            given = default if default.size else None
            feature = Feature(key, default.dtype, "fixed", _known(key, shape), default=given)
        features.append(feature)
    return features


def _dense_lists(
    keys: Keys, types: Types, shapes: Shapes, optional: Collection[bytes]
) -> list[Feature]:
    features = []
    for key, dtype, shape in zip(keys, types, shapes, strict=True):
        padding = ir.zero(dtype).static() if key in optional else None
        features.append(Feature(key, dtype, "padded", _known(key, shape), True, padding))
    return features


def _parse(
    records: Value, *groups: list[Feature], sequence: bool = False, split_types: Types = ()
) -> list[Value]:
    """The results in TensorFlow's order: within a group, all first results, then all second ones.

    `split_types` has an entry for each ragged feature.
    """
    features = [feature for group in groups for feature in group]
    results = ir.records.parse(records, features, sequence)
    ragged = [i for i, feature in enumerate(features) if feature.layout == "ragged"]
    for i, dtype in zip(ragged, split_types, strict=True):
        values, *splits = results[i]
        results[i] = (values, *(ir.cast(level, dtype) for level in splits))
    remaining = iter(results)
    by_group = [list(itertools.islice(remaining, len(group))) for group in groups]
    return [x for group in by_group for nth in zip(*group, strict=True) for x in nth]


@lowers("ParseExample", ignore=_COUNTS)
def parse_example(
    records: Value, names: Value, *rest: Value, sparse_types: Types, dense_shapes: Shapes
) -> list[Value]:
    sparse, dense, defaults = _cut(rest, len(sparse_types), len(dense_shapes), len(dense_shapes))
    return _parse(
        ir.with_rank(records, 1),
        _lists("sparse", _keys(*sparse), sparse_types),
        _dense(_keys(*dense), dense_shapes, defaults),
    )


@lowers("ParseExampleV2", ignore=_COUNTS)
def parse_example_v2(
    records: Value,
    names: Value,
    sparse_keys: Value,
    dense_keys: Value,
    ragged_keys: Value,
    *defaults: Value,
    sparse_types: Types,
    dense_shapes: Shapes,
    ragged_value_types: Types,
    ragged_split_types: Types,
) -> list[Value]:
    return _parse(
        records,
        _lists("sparse", _keys(sparse_keys), sparse_types),
        _dense(_keys(dense_keys), dense_shapes, defaults),
        _lists("ragged", _keys(ragged_keys), ragged_value_types),
        split_types=ragged_split_types,
    )


@lowers("ParseSingleExample", ignore=_COUNTS)
def parse_single_example(
    record: Value,
    *defaults: Value,
    sparse_keys: Keys,
    dense_keys: Keys,
    sparse_types: Types,
    dense_shapes: Shapes,
) -> list[Value]:
    return _parse(
        ir.with_rank(record, 0),
        _lists("sparse", sparse_keys, sparse_types),
        _dense(dense_keys, dense_shapes, defaults),
    )


@lowers("ParseSequenceExample", ignore=_COUNTS)
def parse_sequence_example(
    records: Value,
    names: Value,
    *defaults: Value,
    context_sparse_keys: Keys,
    context_dense_keys: Keys,
    feature_list_sparse_keys: Keys,
    feature_list_dense_keys: Keys,
    feature_list_dense_missing_assumed_empty: Keys,
    context_sparse_types: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Value]:
    optional = feature_list_dense_missing_assumed_empty
    return _parse(
        ir.with_rank(records, 1),
        _lists("sparse", context_sparse_keys, context_sparse_types),
        _dense(context_dense_keys, context_dense_shapes, defaults),
        _lists("sparse", feature_list_sparse_keys, feature_list_sparse_types, in_list=True),
        _dense_lists(
            feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes, optional
        ),
        sequence=True,
    )


@lowers("ParseSequenceExampleV2", ignore=_COUNTS)
def parse_sequence_example_v2(
    records: Value,
    names: Value,
    sparse_keys: Value,
    dense_keys: Value,
    ragged_keys: Value,
    sparse_list_keys: Value,
    dense_list_keys: Value,
    ragged_list_keys: Value,
    may_be_missing: Value,
    *defaults: Value,
    context_sparse_types: Types = (),
    context_dense_shapes: Shapes = (),
    context_ragged_value_types: Types = (),
    context_ragged_split_types: Types = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
    feature_list_ragged_value_types: Types = (),
    feature_list_ragged_split_types: Types = (),
) -> list[Value]:
    list_keys = _keys(dense_list_keys)
    flags = zip(list_keys, may_be_missing.static().ravel(), strict=True)
    optional = [key for key, flag in flags if flag]
    return _parse(
        records,
        _lists("sparse", _keys(sparse_keys), context_sparse_types),
        _dense(_keys(dense_keys), context_dense_shapes, defaults),
        _lists("ragged", _keys(ragged_keys), context_ragged_value_types),
        _lists("sparse", _keys(sparse_list_keys), feature_list_sparse_types, in_list=True),
        _dense_lists(list_keys, feature_list_dense_types, feature_list_dense_shapes, optional),
        _lists("ragged", _keys(ragged_list_keys), feature_list_ragged_value_types, in_list=True),
        sequence=True,
        split_types=context_ragged_split_types + feature_list_ragged_split_types,
    )


@lowers("ParseSingleSequenceExample", ignore=_COUNTS)
def parse_single_sequence_example(
    record: Value,
    optional: Value,
    *rest: Value,
    context_sparse_types: Types = (),
    context_dense_shapes: Shapes = (),
    feature_list_sparse_types: Types = (),
    feature_list_dense_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Value]:
    sparse, dense, sparse_lists, dense_lists, defaults, _name = _cut(
        rest,
        len(context_sparse_types),
        len(context_dense_shapes),
        len(feature_list_sparse_types),
        len(feature_list_dense_types),
        len(context_dense_shapes),
        1,
    )
    results = _parse(
        ir.with_rank(record, 0),
        _lists("sparse", _keys(*sparse), context_sparse_types),
        _dense(_keys(*dense), context_dense_shapes, defaults),
        _lists("sparse", _keys(*sparse_lists), feature_list_sparse_types, in_list=True),
        _dense_lists(
            _keys(*dense_lists),
            feature_list_dense_types,
            feature_list_dense_shapes,
            _keys(optional),
        ),
        sequence=True,
    )
    return results[: len(results) - len(dense_lists)]  # This form gives no lengths.
