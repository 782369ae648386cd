#include <bit>
#include <limits>
#include <random>

#include "machine.h"

namespace sparsejit {
namespace {

// Seeded per process, so that no request can be built to collide. No result depends on the seed.
const uint64_t kSeed = uint64_t{std::random_device{}()} * 0x100000001;

uint64_t scramble(uint64_t key) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  key = (key ^ kSeed) * kGoldenRatio;
  return (key ^ key >> 32) * kGoldenRatio;
}

// Bits that are equal where the values are, NaN aside.
template <class T>
uint64_t equality_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>;
  const Bits bits = std::bit_cast<Bits>(value);
  return std::is_floating_point_v<T> && Bits(bits << 1) == 0 ? 0 : bits;
}

template <class T, class I>
int64_t find_unique(const T* x, int64_t count, I* first_positions, I* inverse) {
  using Slot = std::uint32_t;  // A value's place among the distinct ones.
  constexpr Slot kFree = std::numeric_limits<Slot>::max();
  constexpr int64_t kAhead = 16;
  require(count < kFree);
  const int bits = std::bit_width(static_cast<uint64_t>(count)) + 1;
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  const auto home = [&](int64_t i) { return scramble(equality_key(x[i])) >> (64 - bits); };
  const Scratch<Slot> slots(mask + 1);
  const Scratch<uint64_t> keys(count);
  std::fill_n(slots.get(), mask + 1, kFree);

  Slot found = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count) __builtin_prefetch(&slots[home(i + kAhead)]);
    Slot place = found;
    if (x[i] == x[i]) {
      const uint64_t key = keys[found] = equality_key(x[i]);
      uint64_t at = home(i);
      while (slots[at] != kFree && keys[slots[at]] != key) at = (at + 1) & mask;
      place = slots[at] = std::min(slots[at], found);
    }
    inverse[i] = static_cast<I>(place);
    first_positions[found] = static_cast<I>(i);
    found += place == found;
  }
  return found;
}

}  // namespace

// (mask, count) -> (positions, found)
void true_positions(const Call& call) {
  const Array out = call.result(0);
  const int64_t capacity = out.dim(0), count = read_length(call.operand(1), capacity);
  const auto* mask = call.operand(0).as<std::uint8_t>(capacity);
  with_index_type(out, [&]<class I>(I) {
    I* positions = out.as<I>(capacity);
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) {
      positions[found] = static_cast<I>(i);
      found += mask[i] != 0;
    }
    write_integers(call.result(1), {found});
  });
}

// (x, count) -> (first_positions, inverse, found)
void unique(const Call& call) {
  const Array x = call.operand(0), firsts = call.result(0), inverse = call.result(1);
  const int64_t capacity = x.dim(0), count = read_length(call.operand(1), capacity);
  with_number_type(x, [&]<class T>(T) {
    with_index_type(firsts, [&]<class I>(I) {
      const int64_t found =
          find_unique(x.as<T>(capacity), count, firsts.as<I>(capacity), inverse.as<I>(capacity));
      write_integers(call.result(2), {found});
    });
  });
}

}  // namespace sparsejit
