"""Every kind of split as tests of ranges of keys, in the table that `tree_ensemble` takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsejit.converter.ir import Array
from sparsejit.converter.ir.ops.trees import CHILDREN, NAN_KEY, order_keys
from sparsejit.converter.onnx.trees.forest import Forest, Mode, levels

_LONGEST_CHAIN = 256  # each link copies the set so far
_Keys = range | frozenset[int]


class _Split(NamedTuple):
    feature: int
    keys: _Keys
    inside: int  # a split's number, or the complement of a leaf's
    outside: int


def split_table(forest: Forest, order: list[Array], leaves: Array) -> tuple[Array, Array]:
    """The table and the roots, for float32 thresholds. `leaves` has a row of bytes for each."""
    modes, keys = forest.modes, order_keys(forest.thresholds).astype(np.int64)
    negated = np.isin(modes, (Mode.GTE, Mode.GT, Mode.NEQ))
    low = np.where(forest.missing_is_true != negated, NAN_KEY, NAN_KEY + 1)
    high = keys - np.isin(modes, (Mode.LT, Mode.GTE))
    children = np.where(negated[:, None], forest.children[:, ::-1], forest.children)
    table, roots = np.column_stack([forest.features, low, high - low, children]), forest.roots
    if sets := _sets(forest, keys):
        table, roots = _searching(*_merged(table, sets, roots, order, leaves))
        order = levels(table[:, CHILDREN])
    # Level by level, so that the op can tell the depth, and a walk goes forward through memory.
    listed = np.concatenate([np.empty(0, int), *order])
    places = np.arange(len(table) + len(leaves))
    places[listed] = np.arange(len(table))
    table[:, CHILDREN] = places[table[:, CHILDREN]]
    return table[listed].astype(np.uint32), places[roots].astype(np.uint32)


def _sets(forest: Forest, keys: Array) -> dict[int, _Keys]:
    """The keys that lead to the first child, for the splits that do not test an order."""
    sets: dict[int, _Keys] = {}
    for i in np.flatnonzero((forest.modes >= Mode.EQ) | (keys == NAN_KEY)).tolist():
        mode, missing = forest.modes[i], forest.missing_is_true[i]
        members = order_keys(forest.members[i]).tolist() if i in forest.members else [int(keys[i])]
        found = frozenset(members) - {NAN_KEY}
        if mode in (Mode.GT, Mode.GTE):  # than NaN, and negated: any number goes to the first child
            sets[i] = range(NAN_KEY + int(missing), 1 << 32)
        else:
            sets[i] = found | {NAN_KEY} if missing and mode != Mode.NEQ else found
    return sets


def _merged(
    table: Array,
    sets: dict[int, _Keys],
    roots: Array,
    order: list[Array],
    leaves: Array,
) -> tuple[list[_Split], list[int]]:
    """The distinct splits, children first, with each chain of equalities as one set.

    Converters spell a categorical split as such a chain, with a copy of the subtree at each link.
    """
    first_like: dict[bytes, int] = {}
    numbers = [0] * len(table)
    numbers += [~first_like.setdefault(leaf.tobytes(), i) for i, leaf in enumerate(leaves)]
    distinct: list[_Split] = []
    known: dict[_Split, int] = {}
    for level in reversed(order):
        for i, row in zip(level.tolist(), table[level].tolist(), strict=True):
            feature, low, span, inside, outside = row
            keys = sets[i] if i in sets else range(low, low + span + 1)
            split = _Split(feature, keys, numbers[inside], numbers[outside])
            if isinstance(keys, frozenset) and split.outside >= 0:
                link = distinct[split.outside]
                chained = (link.feature, link.inside) == (feature, split.inside)
                if chained and isinstance(link.keys, frozenset) and len(link.keys) < _LONGEST_CHAIN:
                    split = link._replace(keys=keys | link.keys)
            numbers[i] = known.setdefault(split, len(distinct))
            if numbers[i] == len(distinct):
                distinct.append(split)
    return distinct, [numbers[root] for root in roots.tolist()]


def _searching(splits: Sequence[_Split], roots: Sequence[int]) -> tuple[Array, Array]:
    """A table of the splits that are in use, in which each set has become a binary search."""
    used = set(roots)
    for i in reversed(range(len(splits))):
        if i in used:
            used.update((splits[i].inside, splits[i].outside))
    rows: list[tuple[int, ...]] = []

    def add(*row: int) -> int:
        rows.append(row)
        return len(rows) - 1

    def search(feature: int, keys: Sequence[int], found: int, absent: int) -> int:
        if len(keys) < 2:
            return add(feature, keys[0], 0, found, absent) if keys else absent
        half = len(keys) // 2
        halves = [search(feature, part, found, absent) for part in (keys[:half], keys[half:])]
        return add(feature, 0, keys[half - 1], *halves)

    numbers: dict[int, int] = {}
    for i in sorted(i for i in used if i >= 0):
        feature, keys, *children = splits[i]
        inside, outside = (numbers.get(child, child) for child in children)
        if isinstance(keys, range):
            numbers[i] = add(feature, keys.start, len(keys) - 1, inside, outside)
        else:
            numbers[i] = search(feature, sorted(keys), inside, outside)

    def places(found: Array) -> Array:
        return np.where(found < 0, len(rows) + ~found, found)

    table = np.array(rows, np.int64).reshape(-1, 5)
    table[:, CHILDREN] = places(table[:, CHILDREN])
    return table, places(np.array([numbers.get(root, root) for root in roots]))
