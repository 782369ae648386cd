#include "hashes.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace text {
namespace {

static_assert(std::endian::native == std::endian::little);
using std::rotl;
using std::rotr;
using u64 = uint64_t;

constexpr u64 k0 = 0xc3a5c85c97cb3127, k1 = 0xb492b66fbe98f273, k2 = 0x9ae16a3b2f90404f;

u64 Load(const char* at, size_t count = 8) {
  u64 word = 0;
  if (count) std::memcpy(&word, at, count);
  return word;
}

u64 Fold(u64 u, u64 v, u64 m) { return ShiftMix((v ^ ShiftMix((u ^ v) * m)) * m) * m; }

struct Lane {
  u64 low = 0, high = 0;
};

Lane Absorb32(const char* s, u64 a, u64 b) {
  const u64 last = Load(s + 24), start = a + Load(s), sum = start + Load(s + 8) + Load(s + 16);
  return {sum + last, rotr(b + start + last, 21) + rotr(sum, 44) + start};
}

u64 FingerprintLong(const char* s, size_t n) {
  constexpr u64 kSeed = 81;
  u64 x = kSeed * k2 + Load(s), y = kSeed * k1 + 113, z = ShiftMix(y * k2 + 113) * k2;
  Lane v, w;
  auto absorb64 = [&](const char* block, u64 m, u64 weight) {
    x = rotr(x + y + v.low + Load(block + 8), 37) * m ^ w.high * weight;
    y = rotr(y + v.high + Load(block + 48), 42) * m + v.low * weight + Load(block + 40);
    z = rotr(z + w.low, 33) * m;
    v = Absorb32(block, v.high * m, x + w.low);
    w = Absorb32(block + 32, z + w.high, y + Load(block + 16));
    std::swap(x, z);
  };
  for (size_t at = 0; at + 64 < n; at += 64) absorb64(s + at, k1, 1);
  const u64 m = k1 + ((z & 0xff) << 1);
  w.low += (n - 1) & 63;
  v.low += w.low;
  w.low += v.low;
  absorb64(s + n - 64, m, 9);
  return Fold(Fold(v.low, w.low, m) + ShiftMix(y) * k0 + z, Fold(v.high, w.high, m) + x, m);
}

}  // namespace

u64 Fingerprint64(std::string_view bytes) {
  const char* s = bytes.data();
  const u64 n = bytes.size(), m = k2 + 2 * n;
  if (n == 0) return k2;
  if (n < 4) {
    const u64 y = Load(s, 1) + (Load(s + n / 2, 1) << 8), z = n + (Load(s + n - 1, 1) << 2);
    return ShiftMix(y * k2 ^ z * k0) * k2;
  }
  if (n < 8) return Fold(n + (Load(s, 4) << 3), Load(s + n - 4, 4), m);
  if (n <= 16) {
    const u64 a = Load(s) + k2, b = Load(s + n - 8);
    return Fold(rotr(b, 37) * m + a, (rotr(a, 25) + b) * m, m);
  }
  if (n > 64) return FingerprintLong(s, n);
  const u64 a = Load(s) * (n <= 32 ? k1 : k2), b = Load(s + 8), c = Load(s + n - 8) * m;
  const u64 y = rotr(a + b, 43) + rotr(c, 30) + Load(s + n - 16) * k2;
  const u64 z = Fold(y, a + rotr(b + k2, 18) + c, m);
  if (n <= 32) return z;
  const u64 e = Load(s + 16) * m, f = Load(s + 24);
  const u64 g = (y + Load(s + n - 32)) * m, h = (z + Load(s + n - 24)) * m;
  return Fold(rotr(e + f, 43) + rotr(g, 30) + h, e + rotr(f + a, 18) + g, m);
}

u64 SipHash24(u64 key0, u64 key1, std::string_view bytes) {
  u64 a = key0 ^ 0x736f6d6570736575, b = key1 ^ 0x646f72616e646f6d;
  u64 c = key0 ^ 0x6c7967656e657261, d = key1 ^ 0x7465646279746573;
  auto absorb = [&](u64 word, int rounds) {
    d ^= word;
    while (rounds--) {
      a += b, c += d;
      b = rotl(b, 13) ^ a, d = rotl(d, 16) ^ c;
      a = rotl(a, 32) + d, c += b;
      b = rotl(b, 17) ^ c, d = rotl(d, 21) ^ a;
      c = rotl(c, 32);
    }
    a ^= word;
  };
  const u64 n = bytes.size(), whole = n / 8 * 8;
  for (u64 at = 0; at < whole; at += 8) absorb(Load(bytes.data() + at), 2);
  absorb(Load(bytes.data() + whole, n - whole) | n << 56, 2);
  c ^= 0xff;
  absorb(0, 4);
  return a ^ b ^ c ^ d;
}

uint32_t Murmur32(uint32_t h, std::string_view bytes) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    const size_t count = std::min<size_t>(4, bytes.size() - at);
    h ^= rotl(static_cast<uint32_t>(Load(bytes.data() + at, count)) * 0xcc9e2d51u, 15) * 0x1b873593u;
    if (count == 4) h = rotl(h, 13) * 5 + 0xe6546b64u;
  }
  h ^= static_cast<uint32_t>(bytes.size());
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13) * 0xc2b2ae35u;
  return h ^ h >> 16;
}

u64 Murmur64(std::string_view bytes) {
  constexpr u64 m = kMurmurMultiplier;
  const u64 n = bytes.size(), whole = n / 8 * 8;
  u64 h = 0xdecafcaffe ^ n * m;
  for (u64 at = 0; at < whole; at += 8) h = (h ^ ShiftMix(Load(bytes.data() + at) * m) * m) * m;
  if (whole < n) h = (h ^ Load(bytes.data() + whole, n - whole)) * m;
  return ShiftMix(ShiftMix(h) * m);
}

}  // namespace text
