"""Looking up constant keys, for the front ends' tables."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Value

# Integer keys that fill at least this share of their range index an array; the rest are searched.
_DENSE_ENOUGH = 1 / 8


def last_of_each(keys: Array) -> tuple[Array, Array]:
    """The last position of each distinct key, and that position for each key."""
    if keys.dtype == ir.STRING:
        last = {key: position for position, key in enumerate(keys.tolist())}
        winner = np.array([last[key] for key in keys.tolist()], ir.INT64)
        return np.array(list(last.values()), ir.INT64), winner
    _, first, inverse = np.unique(keys[::-1], return_index=True, return_inverse=True)
    kept = len(keys) - 1 - first
    return kept, kept[inverse[::-1]]


def key_positions(keys: Value, queries: Value) -> Value:
    """The position of each query among distinct keys, or -1. Integer keys must be sorted."""
    search = ir.text.string_index if keys.dtype == ir.STRING else _integer_index
    positions: Value = search(keys, queries)
    return positions


def _integer_index(keys: Value, queries: Value) -> Value:
    ir.shared_dtype("a table lookup", keys, queries)
    ordered, queries = keys.static().astype(ir.INT64), ir.int64(queries)
    if not len(ordered):
        return ir.full_like(queries, -1)
    low, high = int(ordered[0]), int(ordered[-1])
    if len(ordered) >= (high - low + 1) * _DENSE_ENOUGH:
        slots = np.zeros(high - low + 1, ir.INT64)
        slots[ordered - low] = np.arange(1, len(ordered) + 1)
        return ir.gather(slots, queries - low, out_of_range="zero") - 1
    nearest = ir.minimum(ir.search_sorted(ordered, queries, side="left"), len(ordered) - 1)
    found = ir.equal(ir.gather(ordered, nearest, out_of_range="zero"), queries)
    return ir.select(found, nearest, -1)
