"""The hash functions whose values models depend on, in plain Python."""

import struct

import numpy as np

from jax_kernels.host.arrays import Array

MASK = (1 << 64) - 1
_MASK_32 = (1 << 32) - 1

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR = 0xC6A4A7935BD1E995

# Sums and products may outgrow 64 bits: whatever shifts right masks first.


def _rotate(x: int, right: int) -> int:
    x &= MASK
    return (x >> right | x << 64 - right) & MASK


def _shift_mix(x: int) -> int:
    x &= MASK
    return x ^ x >> 47


def _fold(u: int, v: int, m: int) -> int:
    return _shift_mix((v ^ _shift_mix((u ^ v) * m)) * m) * m & MASK


def _word(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _whole_words(data: bytes) -> tuple[tuple[int, ...], bytes]:
    count = len(data) // 8
    return struct.unpack_from(f"<{count}Q", data), data[8 * count :]


def fingerprint64(data: bytes) -> int:
    """FarmHash's Fingerprint64."""
    n = len(data)
    m = _K2 + 2 * n
    if n == 0:
        return _K2
    if n < 4:
        y, z = data[0] + (data[n // 2] << 8), n + (data[-1] << 2)
        return _shift_mix(y * _K2 ^ z * _K0) * _K2 & MASK
    if n < 8:
        return _fold(n + (_word(data[:4]) << 3), _word(data[-4:]), m)
    if n <= 16:
        a, b = _word(data[:8]) + _K2, _word(data[-8:])
        return _fold(_rotate(b, 37) * m + a, (_rotate(a, 25) + b) * m, m)
    if n > 64:
        return _fingerprint_long(data)
    a, b, c = _word(data[:8]) * (_K1 if n <= 32 else _K2), _word(data[8:16]), _word(data[-8:]) * m
    y = _rotate(a + b, 43) + _rotate(c, 30) + _word(data[-16:-8]) * _K2
    z = _fold(y, a + _rotate(b + _K2, 18) + c, m)
    if n <= 32:
        return z
    e, f = _word(data[16:24]) * m, _word(data[24:32])
    g, h = (y + _word(data[-32:-24])) * m, (z + _word(data[-24:-16])) * m
    return _fold(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, m)


def _absorb32(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    start = a + words[0]
    total = start + words[1] + words[2]
    high = _rotate(b + start + words[3], 21) + _rotate(total, 44) + start
    return total + words[3] & MASK, high & MASK


def _fingerprint_long(data: bytes) -> int:
    n, seed = len(data), 81
    x, y = seed * _K2 + _word(data[:8]), seed * _K1 + 113
    z = _shift_mix(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = 0
    m, weight = _K1, 1
    for at in range(0, n, 64):
        if at + 64 >= n:
            at, m, weight = n - 64, _K1 + ((z & 0xFF) << 1), 9
            w0 += (n - 1) & 63
            v0 += w0
            w0 += v0
        block = struct.unpack_from("<8Q", data, at)
        x = _rotate(x + y + v0 + block[1], 37) * m ^ w1 * weight
        y = _rotate(y + v1 + block[6], 42) * m + v0 * weight + block[5]
        z = _rotate(z + w0, 33) * m
        v0, v1 = _absorb32(block[:4], v1 * m, x + w0)
        w0, w1 = _absorb32(block[4:], z + w1, y + block[2])
        x, z = z, x
    return _fold(_fold(v0, w0, m) + _shift_mix(y) * _K0 + z, _fold(v1, w1, m) + x, m)


def fingerprint_cat64(left: Array, right: Array) -> Array:
    """TensorFlow's FingerprintCat64, on uint64 arrays."""
    m = np.uint64(_MURMUR)

    def shift_mix(x: Array) -> Array:
        return x ^ x >> 47

    return shift_mix(shift_mix((left ^ m ^ shift_mix(right * m) * m) * m) * m)


def siphash24(key0: int, key1: int, data: bytes) -> int:
    """SipHash-2-4."""
    a, b = key0 ^ 0x736F6D6570736575, key1 ^ 0x646F72616E646F6D
    c, d = key0 ^ 0x6C7967656E657261, key1 ^ 0x7465646279746573
    words, tail = _whole_words(data)
    words += (_word(tail) | (len(data) & 0xFF) << 56,)
    for position, word in enumerate((*words, 0)):
        finishing = position == len(words)
        c ^= 0xFF * finishing
        d ^= word
        for _ in range(4 if finishing else 2):
            a, c = a + b, c + d
            b, d = _rotate(b, 64 - 13) ^ a, _rotate(d, 64 - 16) ^ c
            a, c = _rotate(a, 32) + d & MASK, c + b
            b, d = _rotate(b, 64 - 17) ^ c, _rotate(d, 64 - 21) ^ a
            c = _rotate(c, 32)
        a ^= word
    return (a ^ b ^ c ^ d) & MASK


def murmur32(seed: int, data: bytes) -> int:
    """MurmurHash3's x86_32."""

    def rotated(x: int, left: int) -> int:
        x &= _MASK_32
        return (x << left | x >> 32 - left) & _MASK_32

    h = seed & _MASK_32
    for at in range(0, len(data), 4):
        h ^= rotated(_word(data[at : at + 4]) * 0xCC9E2D51, 15) * 0x1B873593
        if at + 4 <= len(data):
            h = rotated(h, 13) * 5 + 0xE6546B64
    h = (h ^ len(data)) & _MASK_32
    h = (h ^ h >> 16) * 0x85EBCA6B & _MASK_32
    h = (h ^ h >> 13) * 0xC2B2AE35 & _MASK_32
    return h ^ h >> 16


def murmur64(data: bytes) -> int:
    """MurmurHash64A under TensorFlow's seed."""
    words, tail = _whole_words(data)
    h = 0xDECAFCAFFE ^ len(data) * _MURMUR
    for word in words:
        h = (h ^ _shift_mix(word * _MURMUR) * _MURMUR) * _MURMUR & MASK
    if tail:
        h = (h ^ _word(tail)) * _MURMUR
    return _shift_mix(_shift_mix(h) * _MURMUR)
