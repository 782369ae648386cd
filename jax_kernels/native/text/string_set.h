#pragma once

#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "hashes.h"

namespace text {

// Strings numbered in order of insertion, found by open addressing. It keeps its own copy of them,
// side by side, so a probe touches no Python object.
class StringSet {
 public:
  explicit StringSet(size_t capacity) : slots_(std::bit_ceil(2 * capacity + 2)) {
    if (capacity > INT32_MAX) throw std::length_error("too many keys for one table");
    starts_.reserve(capacity + 1);
  }

  // Gives `key` the next number, which replaces any that it had. At most `capacity` calls.
  void Append(std::string_view key) {
    const uint64_t hash = Fingerprint64(key);
    slots_[Probe(key, hash)] = {Tag(hash), static_cast<int32_t>(size())};
    text_.append(key);
    starts_.push_back(text_.size());
  }

  int64_t Find(std::string_view key) const { return slots_[Probe(key, Fingerprint64(key))].number; }
  int64_t size() const { return std::ssize(starts_) - 1; }

  std::string_view operator[](int64_t number) const {
    return {text_.data() + starts_[number], starts_[number + 1] - starts_[number]};
  }

 private:
  struct Slot {
    uint32_t tag = 0;
    int32_t number = -1;
  };

  static uint32_t Tag(uint64_t hash) { return static_cast<uint32_t>(hash >> 32); }

  size_t Probe(std::string_view key, uint64_t hash) const {
    const size_t mask = slots_.size() - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
      const Slot slot = slots_[at];
      if (slot.number < 0 || (slot.tag == Tag(hash) && (*this)[slot.number] == key)) return at;
    }
  }

  std::vector<Slot> slots_;
  std::string text_;
  std::vector<size_t> starts_{0};
};

}  // namespace text
