"""A sparse tensor, and its rows.

On the way in, a row is a list of values, which take the places 0, 1, 2..., or a mapping of
`indices` and `values`, and optionally `dense_shape`. On the way out it is such a mapping.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.runtime.calling.conversion import as_array
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Array, Spec
from sparsejit.converter.ir.graph import SPARSE_PARTS
from sparsejit.scoring.fields import as_list

_Entries = tuple[Array, Sequence[Any], Sequence[int]]  # indices, values and extent of one row


def join_sparse(name: str, spec: Spec, rows: Sequence[Any]) -> dict[str, Any]:
    """An axis of unknown size gets that of the longest row, as when TensorFlow parses records."""
    inner = (spec.shape or (None, None))[1:]
    if not inner:
        raise InputError(f"input '{name}' ({spec}) has no axis for a row's values")
    if len(inner) == 1 and not any(isinstance(row, Mapping) for row in rows):
        lists = [() if row is None else as_list(row) for row in rows]
        counts = np.array([len(values) for values in lists])
        places = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts))[:, None]
        extent = [counts.max()]
    else:
        indices, lists, extents = map(list, zip(*(_entries(name, r, len(inner)) for r in rows)))  # noqa: B905
        counts = np.array([len(values) for values in lists])
        places, extent = np.concatenate(indices), np.max(extents, axis=0)
    if any(dim is not None and size > dim for size, dim in zip(extent, inner, strict=True)):
        raise InputError(
            f"input '{name}' is {spec}, too small for a row of shape {list(map(int, extent))}"
        )
    sizes = (int(size) if dim is None else dim for size, dim in zip(extent, inner, strict=True))
    return {
        "indices": np.column_stack([np.repeat(np.arange(len(rows)), counts), places]),
        "values": list(itertools.chain.from_iterable(lists)),
        "dense_shape": [len(rows), *sizes],
    }


def _entries(name: str, row: Any, rank: int) -> _Entries:
    if isinstance(row, Mapping):
        return _stated_entries(name, row, rank)
    level: list[tuple[tuple[int, ...], Any]] = [((), [] if row is None else row)]
    extent = []
    for _ in range(rank):
        lists = [(place, as_list(value)) for place, value in level]
        extent.append(max((len(items) for _, items in lists), default=0))
        level = [((*place, i), item) for place, items in lists for i, item in enumerate(items)]
    indices = np.array([place for place, _ in level], np.int64).reshape(-1, rank)
    return indices, [value for _, value in level], extent


def _stated_entries(name: str, row: Mapping[str, Any], rank: int) -> _Entries:
    if not {"indices", "values"} <= row.keys() <= set(SPARSE_PARTS):
        raise InputError(f'a row of \'{name}\' must be a list, or have "indices" and "values"')
    values = as_list(row["values"])
    indices = as_array(f"{name}/indices", row["indices"], ir.TensorType(ir.INT64, None))
    if indices.shape != (len(values), rank) and not (
        indices.shape == (len(values),) and (rank == 1 or not values)
    ):
        raise InputError(
            f"a row of '{name}' has {len(values)} values, so its indices must have shape "
            f"{[len(values), rank]}, not {list(indices.shape)}"
        )
    indices = indices.reshape(len(values), rank)
    extent = indices.max(axis=0, initial=-1) + 1
    if "dense_shape" in row:
        shape_type = ir.TensorType(ir.INT64, (rank,))
        extent = as_array(f"{name}/dense_shape", row["dense_shape"], shape_type)
    if (indices < 0).any() or (indices >= extent).any():
        raise InputError(f"a row of '{name}' has an index outside its shape {extent.tolist()}")
    return indices, values, extent.tolist()


def split_sparse(name: str, tensor: Any) -> list[dict[str, Array]]:
    """Each row's `indices`, without the first axis, and `values`."""
    indices, values = np.asarray(tensor.indices), np.asarray(tensor.values)
    count = int(tensor.dense_shape[0])
    order = np.argsort(indices[:, 0], kind="stable")
    indices, values = indices[order], values[order]
    ends = np.searchsorted(indices[:, 0], np.arange(count + 1)).tolist()
    if ends[0] > 0 or ends[-1] < len(values):
        raise InputError(f"output '{name}' has entries outside its {count} rows")
    return [
        {"indices": indices[start:end, 1:], "values": values[start:end]}
        for start, end in itertools.pairwise(ends)
    ]
