// The hash functions whose values models depend on.
#pragma once

#include <cstdint>
#include <string_view>

namespace text {

uint64_t Fingerprint64(std::string_view bytes);  // FarmHash
uint64_t SipHash24(uint64_t key0, uint64_t key1, std::string_view bytes);
uint64_t Murmur64(std::string_view bytes);  // MurmurHash64A under TensorFlow's seed
uint32_t Murmur32(uint32_t seed, std::string_view bytes);  // MurmurHash3's x86_32

inline constexpr uint64_t kMurmurMultiplier = 0xc6a4a7935bd1e995;

inline uint64_t ShiftMix(uint64_t x) { return x ^ (x >> 47); }

inline uint64_t FingerprintCat64(uint64_t left, uint64_t right) {
  constexpr uint64_t m = kMurmurMultiplier;
  return ShiftMix(ShiftMix((left ^ m ^ ShiftMix(right * m) * m) * m) * m);
}

}  // namespace text
