"""Floats added into cells as integers, so that the order of adding cannot show in the sums.

A GPU scatters with atomic operations, in an order that differs from run to run. One pass finds the
largest exponent that each cell receives. A second adds each term as a 64-bit multiple of a unit far
below that. So its error bound is smaller than that of a sum made in floats.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_kernels.padded.operands import accumulator

STRICTLY: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
_GUARD_BITS = 8  # the fewest that are kept below the last bit of a cell's largest term
_MINUS_INFINITY = 1 << 32  # a cell that is not finite counts infinities: +inf as 1, NaN as both


def added(base: Array, columns: tuple[Array, ...], terms: Array) -> Array:
    """`base.at[columns].add(terms)`, without those that are out of range. It needs 64-bit types."""
    if jnp.iscomplexobj(base):
        return lax.complex(
            *(added(part(base), columns, part(terms)) for part in (jnp.real, jnp.imag))
        )
    dtype = accumulator(base.dtype)
    form = _Format(dtype, len(terms))
    negative, exponents, fractions = form.fields(terms.astype(dtype))
    # Only -0 leaves every base as it is, the sign of a zero included.
    inert = negative & (exponents == 0) & (fractions == 0)
    levels = jnp.where(inert, 0, jnp.maximum(exponents, 1))
    # Both passes start from one array, so that one launch clears them. Unsigned sums wrap alike.
    zeros = jnp.zeros(base.shape, np.uint64)
    peaks = zeros.at[columns].max(levels.astype(np.uint64), **STRICTLY)
    own_peaks = peaks.at[columns].get(mode="clip", wrap_negative_indices=False).astype(np.int32)
    totals = [
        zeros.at[columns].add(limb.astype(np.uint64), **STRICTLY).astype(np.int64)
        for limb in form.limbs(negative, exponents, fractions, own_peaks)
    ]
    peaks = peaks.astype(np.int32)
    sums = base.astype(dtype) + form.floats(totals, peaks)
    return jnp.where(peaks < 1, base, sums.astype(base.dtype))


class _Format:
    """A number as int64 limbs, lowest first, each with room for the carries of `count` terms."""

    def __init__(self, dtype: np.dtype, count: int) -> None:
        facts = jnp.finfo(dtype)
        self._dtype, self._word = dtype, np.dtype(f"int{facts.bits}")
        self._fraction_bits, self._bias = facts.nmant, facts.maxexp - 1
        self._not_finite = 2 * facts.maxexp - 1
        self._limb_bits = 63 - count.bit_length()
        self._limbs = -(-(facts.nmant + 1 + _GUARD_BITS) // self._limb_bits)

    def fields(self, x: Array) -> tuple[Array, Array, Array]:
        bits = lax.bitcast_convert_type(x, self._word)
        exponents = (bits >> self._fraction_bits).astype(np.int32) & self._not_finite
        return bits < 0, exponents, bits & (1 << self._fraction_bits) - 1

    def limbs(
        self, negative: Array, exponents: Array, fractions: Array, peaks: Array
    ) -> list[Array]:
        digits = jnp.where(exponents == 0, fractions, fractions | 1 << self._fraction_bits)
        spare = self._limbs * self._limb_bits - self._fraction_bits - 1
        lift = spare - (peaks - jnp.maximum(exponents, 1))
        mask = (1 << self._limb_bits) - 1
        limbs = [_shifted(digits, lift - i * self._limb_bits) & mask for i in range(self._limbs)]
        limbs[0] += _shifted(digits, lift + 1) & 1  # to the nearest
        limbs = [jnp.where(negative, -limb, limb) for limb in limbs]
        infinities = jnp.where(negative, np.int64(_MINUS_INFINITY), np.int64(1))
        infinities = jnp.where(fractions == 0, infinities, _MINUS_INFINITY + 1)
        infinities *= exponents == self._not_finite
        return [jnp.where(peaks == self._not_finite, infinities, limbs[0]), *limbs[1:]]

    def floats(self, limbs: list[Array], peaks: Array) -> Array:
        units = limbs[-1].astype(self._dtype)
        for limb in limbs[-2::-1]:
            units = units * 2.0**self._limb_bits + limb.astype(self._dtype)
        # In two steps, since the unit itself may be too small for the dtype.
        scale = peaks - self._bias + 1 - self._limbs * self._limb_bits
        finite = units * self._power_of_two(scale >> 1) * self._power_of_two(scale - (scale >> 1))
        up, down = limbs[0].astype(np.int32) != 0, limbs[0] >= _MINUS_INFINITY
        number = self._dtype.type
        other = jnp.where(up, jnp.where(down, number(np.nan), number(np.inf)), number(-np.inf))
        return jnp.where(peaks == self._not_finite, other, finite)

    def _power_of_two(self, exponents: Array) -> Array:
        bits = (exponents + self._bias).astype(self._word) << self._fraction_bits
        return lax.bitcast_convert_type(bits, self._dtype)


def _shifted(x: Array, left: Array) -> Array:
    """A shift by a negative amount, or by 64 or more, gives 0."""
    x, left = x.astype(np.int64), left.astype(np.int64)
    return lax.shift_left(x, left) | lax.shift_right_logical(x, -left)
