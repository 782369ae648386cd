"""Strings to integers: hash buckets and positions in a vocabulary."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jax_kernels.host import hashes
from jax_kernels.host.arrays import Array, Routine, elements, map_strings

_FUNCTIONS: dict[str, Callable[..., int]] = {
    "farmhash": hashes.fingerprint64,
    "murmur": hashes.murmur64,
    "murmur3": hashes.murmur32,
    "siphash": hashes.siphash24,
}


def hasher(function: str, buckets: int, key: Sequence[int] = ()) -> Routine:
    """strings -> int64 buckets, by one of the functions above. The last two take a key.

    With no buckets, the result is all 64 bits of the hash.
    """
    hash_one = partial(_FUNCTIONS[function], *(int(word) & hashes.MASK for word in key))

    def hash_all(strings: Array) -> Array:
        result = map_strings(hash_one, np.uint64, strings)
        if buckets:
            result %= np.uint64(buckets)
        return result.view(np.int64)

    return hash_all


def finder(keys: Array) -> Routine:
    """queries -> the int64 position of each among `keys` (the last, if repeated), or -1."""
    positions = {key: position for position, key in enumerate(elements(keys))}
    return partial(map_strings, lambda query: positions.get(query, -1), np.int64)
