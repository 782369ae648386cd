"""Rows as serialized tf.Example or tf.SequenceExample records, a batch at a time."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.runtime.calling.conversion import as_array
from sparsejit.converter import ir
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.converter.protos.examples import Records, kind_of
from sparsejit.scoring.examples import name_of
from sparsejit.scoring.fields import as_list, scalars


def encode(features: Sequence[Feature], rows: Sequence[Mapping[str, Any]]) -> list[bytes]:
    """Each value takes its feature's type, so 30 may stand for 30.0. None is a missing feature."""
    records = Records(len(rows))
    for feature in features:
        name, kind = name_of(feature), kind_of(feature.dtype)
        present = [i for i, row in enumerate(rows) if row.get(name) is not None]
        if feature.in_list:
            for i in present:
                steps = _typed(feature, as_list(rows[i][name]))
                records.add_steps(feature.name, i, [(kind, values) for values in steps])
        else:
            lists = _typed(feature, [rows[i][name] for i in present])
            records.add_feature(feature.name, kind, present, lists)
    return records.serialized()


def _typed(feature: Feature, values: Sequence[Any]) -> list[list[Any]]:
    """A flat list for each value. All are converted at once, which is far quicker."""
    flat: list[Any] = []
    ends = [0]
    for value in values:
        _flatten(value, flat)
        ends.append(len(flat))
    flat = as_array(name_of(feature), flat, ir.TensorType(feature.dtype, (None,))).tolist()
    return [flat[start:end] for start, end in itertools.pairwise(ends)]


def _flatten(value: Any, flat: list[Any]) -> None:
    if isinstance(value, list | tuple):
        for item in value:
            _flatten(item, flat)
    elif isinstance(value, np.ndarray):
        flat += scalars(value)
    else:
        flat.append(value)
