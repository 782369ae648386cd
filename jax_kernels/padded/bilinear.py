"""Two bilinear primitives, in which the derivatives of bags and gathers are written.

    product(ids, rows, table, weights)    out[rows[i]] += weights[i] * table[ids[i]]
    dots(ids, rows, left, right)          out[i] = left[ids[i]] @ right[rows[i]]

Each one's transposes are one of the two again, so derivatives of any order stay among them, and
none holds a row for every entry. An absent entry has -1 for both its id and its row, and all others
are in range. Tables are matrices. Results have the dtype in which their sums are made.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad, batching, mlir

from jax_kernels import padded
from jax_kernels.padded import dispatch, platforms, primitives, repeatable
from jax_kernels.padded.operands import accumulator, only, require, widest_int
from jax_kernels.padded.primitives import Settings

_NATIVE = (np.float32, np.float64)
_BLOCK = 1 << 20  # elements: the most that a portable form gathers at once
_GPU_BLOCK = 1 << 26  # there each turn costs launches

product_p = primitives.define("product")
_dots_p = primitives.define("dots")


def places(usable: Array, numbers: Array, limit: int) -> Array:
    """Ids or rows as the primitives take them, given that the usable ones are below `limit`."""
    return jnp.where(usable, numbers.astype(_index_type(limit)), -1)


def product(ids: Array, rows: Array, table: Array, weights: Array | None, num_rows: int) -> Array:
    optional = [] if weights is None else [weights.astype(accumulator(table.dtype))]
    operands = primitives.varying_like((ids, rows, table, *optional))
    out: Array = product_p.bind(*operands, num_rows=num_rows, settings=Settings.current())
    return out


def dots(ids: Array, rows: Array, left: Array, right: Array) -> Array:
    operands = primitives.varying_like((ids, rows, left, right))
    out: Array = _dots_p.bind(*operands, settings=Settings.current())
    return out


def _index_type(limit: int) -> np.dtype:
    require(
        limit <= np.iinfo(widest_int()).max,
        f"{widest_int()} cannot number {limit} rows: trace under jax.enable_x64(True)",
    )
    return np.dtype(np.int32 if limit < 1 << 31 else np.int64)


def _product(
    ids: Array, rows: Array, table: Array, weights: Array | None = None, *, num_rows: int
) -> Array:
    if 0 in (len(ids), table.size, num_rows):
        return jnp.zeros((num_rows, table.shape[1]), accumulator(table.dtype))
    on_cpu = _native_product if table.dtype in _NATIVE else None
    out: Array = dispatch.run(_portable_product, on_cpu, ids, rows, table, weights, size=num_rows)
    return out


def _dots(ids: Array, rows: Array, left: Array, right: Array) -> Array:
    if 0 in (len(ids), left.size, right.size):
        return jnp.zeros(len(ids), accumulator(left.dtype))
    on_cpu = _native_dots if left.dtype == right.dtype and left.dtype in _NATIVE else None
    out: Array = dispatch.run(_portable_dots, on_cpu, ids, rows, left, right)
    return out


def _native_product(
    ids: Array, rows: Array, table: Array, weights: Array | None, *, size: int
) -> Array:
    if table.shape[1] > 1:
        return padded.embedding_bag(table, ids, rows, size, weights=weights)[0]
    # Single numbers are cheaper to scatter than to group by row.
    terms = padded.gather_nd(table, ids[:, None], out_of_range="zero")[0]
    terms = terms if weights is None else terms * weights[:, None]
    zeros = jnp.zeros((size, 1), table.dtype)
    return padded.scatter_nd(zeros, rows[:, None], terms, reduction="add", out_of_range="skip")[0]


def _native_dots(ids: Array, rows: Array, left: Array, right: Array) -> Array:
    out, index = jax.ShapeDtypeStruct(ids.shape, left.dtype), jnp.result_type(ids, rows)
    operands = ids.astype(index), rows.astype(index), left, right
    return dispatch.call("sampled_dots", [out], *operands)[0]


def _portable_product(
    ids: Array, rows: Array, table: Array, weights: Array | None, *, size: int
) -> Array:
    def add(out: Array, block: Any) -> tuple[Array, None]:
        ids, rows, weights = block
        terms = _taken(table, ids) if weights is None else _taken(table, ids) * weights[:, None]
        return repeatable.add_at(out, (rows,), terms), None

    zeros = jnp.zeros((size, table.shape[1]), accumulator(table.dtype))
    return scan_blocks(add, zeros, (ids, rows, weights), table.shape[1])[0]


def _portable_dots(ids: Array, rows: Array, left: Array, right: Array) -> Array:
    def multiply(_: None, block: Any) -> tuple[None, Array]:
        return None, (_taken(left, block[0]) * _taken(right, block[1])).sum(axis=1)

    return only(ids >= 0, scan_blocks(multiply, None, (ids, rows), left.shape[1])[1])


def _taken(table: Array, ids: Array) -> Array:
    rows = table.at[ids].get(mode="clip", wrap_negative_indices=False)
    return rows.astype(accumulator(table.dtype))


def scan_blocks(step: Callable[[Any, Any], Any], start: Any, vectors: Any, width: int) -> Any:
    """`lax.scan` over blocks of entries, whose rows of `width` fit a bounded buffer.

    The last block is filled up with -1. What `step` gives for each entry comes back as one vector.
    """
    size = len(jax.tree.leaves(vectors)[0])
    if size * width <= _BLOCK:
        return step(start, vectors)
    start = primitives.varying_like(start, vectors)

    def in_blocks(most: int) -> Any:
        if (blocks := min(-(-size * width // most), size)) <= 1:
            return step(start, vectors)

        def split(vector: Array) -> Array:
            return jnp.pad(vector, (0, -size % blocks), constant_values=-1).reshape(blocks, -1)

        end, found = lax.scan(step, start, jax.tree.map(split, vectors))
        return end, jax.tree.map(lambda each: each.ravel()[:size], found)

    small, large = (functools.partial(in_blocks, most) for most in (_BLOCK, _GPU_BLOCK))
    return platforms.chosen(small, large, small)


def _transpose_product(
    cotangent: Array, ids: Array, rows: Array, table: Any, weights: Any = None, *, num_rows: int
) -> list[Array | None]:
    if not ad.is_undefined_primal(table):
        return [None, None, None, dots(ids, rows, table, cotangent)]
    by_table = product(rows, ids, cotangent, weights, table.aval.shape[0])
    return [None, None, by_table.astype(table.aval.dtype), *[None] * (weights is not None)]


def _transpose_dots(
    cotangent: Array, ids: Array, rows: Array, left: Any, right: Any
) -> list[Array | None]:
    if ad.is_undefined_primal(left):
        by_left = product(rows, ids, right, cotangent, left.aval.shape[0])
        return [None, None, by_left.astype(left.aval.dtype), None]
    by_right = product(ids, rows, left, cotangent, right.aval.shape[0])
    return [None, None, None, by_right.astype(right.aval.dtype)]


class _Members:
    """A `vmap` as one larger call: its members' entries end to end, and their tables stacked."""

    def __init__(self, operands: Sequence[Array], axes: Sequence[int | None]) -> None:
        self._given = list(zip(operands, axes, strict=True))
        self.size = next(x.shape[axis] for x, axis in self._given if axis is not None)
        self.entries = self._mapped(0).shape[1]

    def _mapped(self, place: int) -> Array:
        x, axis = self._given[place]
        return lax.broadcast(x, [self.size]) if axis is None else jnp.moveaxis(x, axis, 0)

    def vector(self, place: int) -> Array:
        return self._mapped(place).ravel()

    def shifted(self, place: int, stride: int) -> Array:
        numbers = self._mapped(place).astype(_index_type(self.size * stride))
        starts = jnp.arange(self.size, dtype=numbers.dtype) * stride
        return jnp.where(numbers < 0, -1, numbers + starts[:, None]).ravel()

    def lookup(self, place: int, table_place: int) -> tuple[Array, Array]:
        """Ids and their table. One that is shared is not copied."""
        table, axis = self._given[table_place]
        if axis is None:
            return self.vector(place), table
        tables = self._mapped(table_place)
        return self.shifted(place, tables.shape[1]), lax.collapse(tables, 0, 2)


def _batch_product(operands: Sequence[Array], axes: Any, *, num_rows: int) -> tuple[Array, int]:
    members = _Members(operands, axes)
    ids, table = members.lookup(0, 2)
    weights = members.vector(3) if len(operands) > 3 else None
    out = product(ids, members.shifted(1, num_rows), table, weights, members.size * num_rows)
    return out.reshape(members.size, num_rows, table.shape[1]), 0


def _batch_dots(operands: Sequence[Array], axes: Any) -> tuple[Array, int]:
    members = _Members(operands, axes)
    (ids, left), (rows, right) = members.lookup(0, 2), members.lookup(1, 3)
    return dots(ids, rows, left, right).reshape(members.size, members.entries), 0


def register(primitive: Any, forward: Any, transpose: Any, batch: Any) -> None:
    """The rules of a primitive that is linear in each of its float operands."""

    def in_settings(rule: Callable[..., Any]) -> Callable[..., Any]:
        def applied(*arguments: Any, settings: Settings, **params: Any) -> Any:
            with settings.entered():
                return rule(*arguments, **params)

        return applied

    def push_forward(operands: Any, tangents: Any, **params: Any) -> Any:
        out = primitive.bind(*operands, **params)
        terms = [
            primitive.bind(*operands[:place], tangent, *operands[place + 1 :], **params)
            for place, tangent in enumerate(tangents)
            if type(tangent) is not ad.Zero and tangent.dtype != jax.float0
        ]
        return out, functools.reduce(lax.add, terms) if terms else primitives.zero_tangent(out)

    def pull_back(cotangent: Any, *operands: Any, **params: Any) -> Any:
        if type(cotangent) is ad.Zero:
            return [None] * len(operands)
        return transpose(cotangent, *operands, **params)

    mlir.register_lowering(primitive, in_settings(mlir.lower_fun(forward, multiple_results=False)))
    ad.primitive_jvps[primitive] = push_forward
    ad.primitive_transposes[primitive] = in_settings(pull_back)
    batching.primitive_batchers[primitive] = in_settings(batch)


@product_p.def_abstract_eval
def _product_type(ids: Any, rows: Any, table: Any, *_: Any, num_rows: int, settings: Any) -> Any:
    return primitives.result_type(table, (num_rows, table.shape[1]), accumulator(table.dtype))


@_dots_p.def_abstract_eval
def _dots_type(ids: Any, rows: Any, left: Any, right: Any, *, settings: Any) -> Any:
    return primitives.result_type(left, ids.shape, accumulator(left.dtype))


register(product_p, _product, _transpose_product, _batch_product)
register(_dots_p, _dots, _transpose_dots, _batch_dots)
