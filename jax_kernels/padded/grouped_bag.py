"""Many embedding bags in one call, written side by side into one matrix."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, platforms, repeatable
from jax_kernels.padded.grouped_tangent import grouped_tangent
from jax_kernels.padded.operands import (
    Count,
    clamp,
    index_array,
    lengths,
    only,
    prefix,
    require,
    require_choice,
    shaped,
)
from jax_kernels.padded.small_tables import wide_shape, widened
from jax_kernels.padded.status import Code, first_entry, status_type

# The C++ kernel takes a combiner as its place in this tuple.
_COMBINERS = ("sum", "mean", "sqrtn", "take")

Layout = tuple[tuple[int, str], ...]


def grouped_bag(
    tables: Sequence[ArrayLike],
    layout: Sequence[tuple[int, str]],
    ids: ArrayLike,
    rows: ArrayLike,
    slots: ArrayLike,
    row_capacity: int,
    count: Count = None,
    *,
    num_rows: Count = None,
    weights: ArrayLike | None = None,
    widen: bool = False,
) -> tuple[Array, Array]:
    """An `embedding_bag` for each slot, as [rows, the sum of their widths], and a status.

    `layout` has each slot's table, as its place in `tables`, and its combiner. "take" is a sum that
    starts from -0, and so copies a single entry exactly. Entries may come in any order. One with a
    bad slot, id or row adds nothing. With `widen`, `small_tables` may stand among float32 ones.
    """
    matrices, layout = tuple(map(jnp.asarray, tables)), tuple(map(tuple, layout))  # type: ignore[arg-type]
    require(len(layout) > 0, "there must be at least one slot")
    for number, combiner in layout:
        require(0 <= number < len(matrices), f"there is no table {number}")
        require_choice("combiner", combiner, _COMBINERS)
    dtype = np.dtype(np.float32) if widen else matrices[0].dtype
    require(dtype in (np.float32, np.float64), f"tables must be float32 or float64, not {dtype}")
    for table in matrices:
        fits = table.dtype == dtype or (widen and len(wide_shape(table)) == 2)
        require(fits, f"the tables must all be {dtype}, not {table.dtype}")
        require(table.ndim == 2 and table.size > 0, f"a table cannot have shape {table.shape}")
    require(row_capacity >= 0, f"the number of rows cannot be negative, as {row_capacity} is")
    ids = index_array("ids", ids, 1)
    rows = shaped("rows", index_array("rows", rows, 1), ids.shape)
    slots = shaped("slots", index_array("slots", slots, 1), ids.shape)
    if weights is not None:
        weights = shaped("weights", weights, ids.shape)
        require(weights.dtype == dtype, f"weights must be {dtype}, not {weights.dtype}")
    index_type = jnp.result_type(ids, rows, slots)
    entries = tuple(x.astype(index_type) for x in (ids, rows, slots))
    operands = matrices, entries, lengths((count, num_rows), (len(ids), row_capacity)), weights
    return dispatch.run(_portable, _native, *operands, capacity=int(row_capacity), layout=layout)


def _result_dtype(tables: Sequence[Array]) -> np.dtype:
    return np.dtype(np.float64 if tables[0].dtype == np.float64 else np.float32)


def _native(
    tables: tuple[Array, ...],
    entries: tuple[Array, Array, Array],
    sizes: tuple[Array, Array],
    weights: Array | None,
    *,
    capacity: int,
    layout: Layout,
) -> tuple[Array, ...]:
    width = sum(wide_shape(tables[number])[1] for number, _ in layout)
    results = [jax.ShapeDtypeStruct((capacity, width), _result_dtype(tables)), status_type()]
    coded = np.array([(number, _COMBINERS.index(name)) for number, name in layout], np.int32)
    optional = [] if weights is None else [weights]
    mode = 2 * len(tables) + len(optional)
    return dispatch.call(
        "grouped_bag", results, coded, *entries, *sizes, *tables, *optional, mode=mode
    )


def _tangent(results: Any, operands: Any, tangents: Any, **options: Any) -> Any:
    operands, tangents = (
        (jax.tree.map(widened, tables), *rest) for tables, *rest in (operands, tangents)
    )
    return grouped_tangent(results, operands, tangents, **options)


@dispatch.differentiated_by(_tangent)
def _portable(
    tables: tuple[Array, ...],
    entries: tuple[Array, Array, Array],
    sizes: tuple[Array, Array],
    weights: Array | None,
    *,
    capacity: int,
    layout: Layout,
) -> tuple[Array, ...]:
    ids, rows, slots = entries
    count, num_rows = map(clamp, sizes, (len(ids), capacity))
    table_rows = np.array([len(tables[number]) for number, _ in layout])
    limits = jnp.take(table_rows, slots, mode="clip")
    good_slot, good_id = (slots >= 0) & (slots < len(layout)), (ids >= 0) & (ids < limits)
    present = prefix(count, len(ids))
    usable = present & good_slot & good_id & (rows >= 0) & (rows < num_rows)

    def by_fault(of_slot: Any, of_id: Any, of_row: Any) -> Array:
        return jnp.where(good_slot, jnp.where(good_id, of_row, of_id), of_slot)

    status = first_entry(
        present & ~usable,
        by_fault(int(Code.SLOT), int(Code.INDEX), int(Code.ROW)),
        by_fault(slots, ids, rows),
        by_fault(len(layout), limits, num_rows),
    )
    scales = None if weights is None else only(usable, weights)
    bags = _Bags(tables, layout, ids, jnp.where(usable, rows, -1), slots, scales, capacity)
    if capacity == 0:
        return jnp.zeros((0, bags.widths.sum()), bags.dtype), status
    return platforms.chosen(bags.width_by_width, bags.at_once, bags.width_by_width), status


class _Bags:
    """Checked entries. One that is absent has -1 for its row."""

    def __init__(
        self,
        tables: Sequence[Array],
        layout: Layout,
        ids: Array,
        rows: Array,
        slots: Array,
        scales: Array | None,
        capacity: int,
    ) -> None:
        self._tables, self._capacity, self.dtype = tables, capacity, _result_dtype(tables)
        self._ids, self._rows, self._slots, self._scales = ids, rows, slots, scales
        self._table_of, combiners = (np.array(part) for part in zip(*layout, strict=True))
        self.widths = np.array([wide_shape(table)[1] for table in tables])[self._table_of]
        self._starts = np.where(combiners == "take", -0.0, 0.0).astype(self.dtype)
        self._roots, self._divides = combiners == "sqrtn", np.isin(combiners, ("mean", "sqrtn"))

    def width_by_width(self) -> Array:
        """A scatter of whole rows for each width, however many slots have it."""
        totals = jnp.zeros((self._capacity, len(self.widths)), self.dtype)
        totals = repeatable.add_at(totals, (self._rows, self._slots), self._shares())
        blocks, cells = [], []
        for width in dict.fromkeys(self.widths.tolist()):
            own = self.widths == width
            sums = jnp.broadcast_to(self._starts[own, None], (self._capacity, own.sum(), width))
            places = jnp.where(self._of_entries(own), self._rows, -1)
            ranks = self._of_entries(own.cumsum() - 1)
            sums = repeatable.add_at(sums, (places, ranks), self._terms(own, width))
            slots = np.flatnonzero(own)[:, None]
            blocks.append(self._divided(sums, totals[:, slots], slots).reshape(self._capacity, -1))
            cells.append(np.flatnonzero(own.repeat(self.widths)))
        out, order = jnp.concatenate(blocks, 1), np.concatenate(cells).argsort()
        return out if (np.diff(order) == 1).all() else jnp.take(out, order, 1, mode="clip")

    def at_once(self) -> Array:
        """One scatter of single numbers, which a GPU does as fast as rows, in fewer launches.

        Each slot that divides has a cell for its total, after those of the result.
        """
        widths, widest, width = self.widths, int(self.widths.max()), int(self.widths.sum())
        terms = self._terms(widths > 0, widest)
        lanes = jnp.arange(widest + self._divides.any(), dtype=np.int32)
        cells = self._of_entries(widths.cumsum() - widths)[:, None] + lanes
        present = lanes < self._of_entries(widths)[:, None]
        total_cells = width + self._divides.cumsum() - 1
        if self._divides.any():
            last = lanes == widest
            terms = jnp.where(last, self._shares()[:, None], jnp.pad(terms, ((0, 0), (0, 1))))
            cells = jnp.where(last, self._of_entries(total_cells)[:, None], cells)
            present |= last & self._of_entries(self._divides)[:, None]
        starts = np.pad(self._starts.repeat(widths), (0, self._divides.sum()))
        places = jnp.where(present, self._rows[:, None], -1).ravel(), cells.ravel()
        base = jnp.broadcast_to(starts, (self._capacity, len(starts)))
        sums, slots = repeatable.add_at(base, places, terms.ravel()), np.arange(len(widths))
        totals = jnp.take(sums, total_cells.repeat(widths).astype(np.int32), 1, mode="clip")
        return self._divided(sums[:, :width], totals, slots.repeat(widths))

    def _of_entries(self, per_slot: np.ndarray) -> Array:
        narrow = per_slot if per_slot.dtype == bool else per_slot.astype(np.int32)
        return jnp.take(narrow, self._slots, mode="clip")

    def _terms(self, own: np.ndarray, width: int) -> Array:
        """For the entries of these slots: their weighted rows, with zeros up to `width`."""
        terms, numbers = (
            jnp.zeros((len(self._ids), width), self.dtype),
            self._of_entries(self._table_of),
        )
        for number in np.unique(self._table_of[own]).tolist():
            mine = (self._rows >= 0) & (numbers == number)
            found = self._tables[number].at[only(mine, self._ids)].get(mode="promise_in_bounds")
            found = widened(found)
            found = jnp.pad(found, ((0, 0), (0, width - found.shape[1])))
            terms = jnp.where(mine[:, None], found, terms)
        return terms if self._scales is None else terms * self._scales[:, None]

    def _shares(self) -> Array:
        """What each entry adds to the total by which its bag is divided."""
        if self._scales is None:
            return jnp.ones(len(self._ids), self.dtype)
        return jnp.where(self._of_entries(self._roots), self._scales * self._scales, self._scales)

    def _divided(self, sums: Array, totals: Array, slots: np.ndarray) -> Array:
        """`slots` and `totals` broadcast against the sums."""
        if not self._divides[slots].any():
            return sums
        divisors = jnp.where(self._roots[slots], jnp.sqrt(totals), totals)
        divisors = jnp.where(self._divides[slots], divisors, 1)
        return jnp.where(divisors == 0, 0, sums) / jnp.where(divisors == 0, 1, divisors)
