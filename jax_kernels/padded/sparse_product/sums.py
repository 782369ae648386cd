"""The values of a product whose cells are known, and their derivatives.

Each term joins a left entry, a right entry and a cell. Given values for two of those, one primitive
sums their products into the third. Its transposes are itself again, for another of the three.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jax_kernels.padded import bilinear, dispatch, platforms, primitives, repeatable
from jax_kernels.padded.operands import only, prefix
from jax_kernels.padded.primitives import Settings
from jax_kernels.padded.sparse_product.pairing import Pairing, fold_terms

_LEFT, _RIGHT, _CELLS = range(3)
_NATIVE = (np.int32, np.int64, np.float32, np.float64)
_sums_p = primitives.define("sparse_product_sums")


def of_cells(pairing: Pairing, offsets: Array, ranks: Array, left: Array, right: Array) -> Array:
    return _bind(*pairing, offsets, ranks, left, right, wanted=_CELLS)


def _bind(*operands: Array, wanted: int) -> Array:
    varying = primitives.varying_like(operands)
    out: Array = _sums_p.bind(*varying, wanted=wanted, settings=Settings.current())
    return out


def _shape(operands: Sequence[Any], wanted: int) -> tuple[int, ...]:
    heads, _, _, right_ranks, _, cell_ranks, _, _ = operands
    return tuple((heads, right_ranks, cell_ranks)[wanted].shape)


def _forward(*operands: Array, wanted: int) -> Array:
    if not operands[5].size:
        return jnp.zeros(_shape(operands, wanted), operands[-1].dtype)
    on_cpu = _native if operands[-1].dtype in _NATIVE else None
    out: Array = dispatch.run(_portable, on_cpu, *operands, wanted=wanted)
    return out


def _native(*operands: Array, wanted: int) -> Array:
    result = jax.ShapeDtypeStruct(_shape(operands, wanted), operands[-1].dtype)
    return dispatch.call("sparse_product_sums", [result], *operands, mode=wanted)[0]


def _portable(*operands: Array, wanted: int) -> Array:
    pairing, (offsets, ranks, x, y) = Pairing(*operands[:4]), operands[4:]
    offsets = jnp.minimum(offsets, len(ranks)).astype(np.int32)
    steps = min(len(ranks), len(pairing.ranks)).bit_length()

    def rank_at(cells: Array) -> Array:
        return ranks.at[cells].get(mode="clip", wrap_negative_indices=False)

    def add(out: Array, left: Array, right: Array, count: Array) -> Array:
        heads, rank = pairing.heads[left], pairing.ranks[right]
        stop = offsets[heads + 1]

        def halve(turn: Array, cell: Array) -> Array:
            further = cell + jnp.right_shift(np.int32(1 << (steps - 1)), turn.astype(np.int32))
            return jnp.where((further < stop) & (rank_at(further) <= rank), further, cell)

        cell = platforms.repeated(steps, halve, offsets[heads])
        stored = prefix(count, len(left)) & (cell < stop) & (rank_at(cell) == rank)
        places = [left, right, only(stored, cell)]
        targets = jnp.where(stored, places.pop(wanted), -1)
        return repeatable.add_at(out, (targets,), x[places[0]] * y[places[1]])

    zeros = jnp.zeros(_shape(operands, wanted), x.dtype)
    return fold_terms(pairing, add, primitives.varying_like(zeros, operands))


def _transpose(cotangent: Array, *operands: Any, wanted: int) -> list[Array | None]:
    *structure, x, y = operands
    values = [x, y]
    values.insert(wanted, cotangent)
    unknown = next(i for i, each in enumerate(values) if ad.is_undefined_primal(each))
    del values[unknown]
    found = _bind(*structure, *values, wanted=unknown)
    return [found if ad.is_undefined_primal(each) else None for each in operands]


def _batch(operands: Sequence[Array], axes: Sequence[Any], *, wanted: int) -> tuple[Array, int]:
    mapped = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def one(own: dict[int, Array]) -> Array:
        return _bind(*(own.get(i, x) for i, x in enumerate(operands)), wanted=wanted)

    return lax.map(one, mapped), 0


@_sums_p.def_abstract_eval
def _type(*operands: Any, wanted: int, settings: Settings) -> Any:
    return primitives.result_type(operands[-1], _shape(operands, wanted), operands[-1].dtype)


bilinear.register(_sums_p, _forward, _transpose, _batch)
