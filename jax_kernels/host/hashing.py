"""Strings to integers: hash buckets and positions in a vocabulary."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jax_kernels.host import hashes
from jax_kernels.host.arrays import Array, Routine, elements, fastest, map_strings


def hasher(function: str, buckets: int, key: Sequence[int] = ()) -> Routine:
    """strings -> int64 buckets, by "farmhash", "murmur" or "siphash", which takes a two-word key.

    With no buckets, the result is all 64 bits of the hash.
    """
    portable: Routine = _BUCKETS[function]
    return partial(fastest(portable), *(int(word) & hashes.MASK for word in key), buckets)


def finder(keys: Array) -> Routine:
    """queries -> the int64 position of each among `keys` (the last, if repeated), or -1."""
    return fastest(_StringTable)(keys).find


def _buckets(function: Callable[[bytes], int], buckets: int, strings: Array) -> Array:
    result = map_strings(function, np.uint64, strings)
    if buckets:
        result %= np.uint64(buckets)
    return result.view(np.int64)


def _farmhash_buckets(buckets: int, strings: Array) -> Array:
    return _buckets(hashes.fingerprint64, buckets, strings)


def _murmur_buckets(buckets: int, strings: Array) -> Array:
    return _buckets(hashes.murmur64, buckets, strings)


def _siphash_buckets(key0: int, key1: int, buckets: int, strings: Array) -> Array:
    return _buckets(partial(hashes.siphash24, key0, key1), buckets, strings)


_BUCKETS: dict[str, Routine] = {
    "farmhash": _farmhash_buckets,
    "murmur": _murmur_buckets,
    "siphash": _siphash_buckets,
}


class _StringTable:
    def __init__(self, keys: Array) -> None:
        self._positions = {key: position for position, key in enumerate(elements(keys))}

    def find(self, queries: Array) -> Array:
        return map_strings(lambda query: self._positions.get(query, -1), np.int64, queries)
