// The protobuf wire format of tf.Example. jax_kernels/host/wire.py explains the two dialects.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace text {

struct Malformed {};

// Out of line, so that the reader's methods stay small enough to inline.
[[noreturn, gnu::cold, gnu::noinline]] inline void FailMalformed() { throw Malformed(); }

constexpr uint8_t Delimited(int field) { return static_cast<uint8_t>(field << 3 | 2); }

template <bool kStrict>
class Reader {
 public:
  explicit Reader(std::string_view bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

  bool done() const { return at_ == end_; }

  bool Accept(uint8_t tag) {
    if (done() || static_cast<uint8_t>(*at_) != tag) return false;
    ++at_;
    return true;
  }

  void Expect(uint8_t tag) {
    if (!Accept(tag)) FailMalformed();
  }

  uint64_t Varint() {
    if (!done() && static_cast<int8_t>(*at_) >= 0) [[likely]] return static_cast<uint8_t>(*at_++);
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && !done(); shift += 7) {
      const uint8_t byte = *at_++;
      value |= uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return value;
    }
    FailMalformed();
  }

  size_t Length() { return static_cast<uint32_t>(Varint()); }

  std::string_view Take(size_t count) {
    if (count > left()) FailMalformed();
    at_ += count;
    return {at_ - count, count};
  }

  std::string_view String() { return Take(Length()); }

  Reader Message() {
    const size_t length = Length();
    return Reader(Take(kStrict ? length : std::min(length, left())));
  }

  void SkipField() {
    const size_t tag = Length();
    if (kStrict && tag < 8) FailMalformed();
    switch (tag & 7) {
      case 0: Varint(); return;
      case 1: Take(8); return;
      case 2: Message(); return;
      case 5: Take(4); return;
      default: FailMalformed();
    }
  }

  // Calls visit(key, value) for each entry of a Features or FeatureLists message.
  template <typename Visit>
  void ForEachEntry(Visit visit) {
    while (!done()) {
      Expect(Delimited(1));
      Reader entry = Message();
      std::string_view key, value;
      for (int field = 0; field < 2; ++field) {
        if (entry.Accept(Delimited(1))) {
          key = entry.String();
        } else {
          entry.Expect(Delimited(2));
          value = entry.String();
        }
      }
      if (!entry.done()) FailMalformed();
      visit(key, value);
    }
  }

  // Each ReadList appends the values of a BytesList, FloatList or Int64List.
  void ReadList(std::vector<std::string_view>& out) {
    while (!done()) {
      Expect(Delimited(1));
      out.push_back(String());
    }
  }

  void ReadList(std::vector<float>& out) {
    auto append = [&](std::string_view bytes) {
      for (size_t at = 0; at < bytes.size(); at += 4) {
        std::memcpy(&out.emplace_back(), bytes.data() + at, 4);
      }
    };
    auto packed = [&] {
      const size_t length = Length();
      if (kStrict && length % 4) FailMalformed();
      append(Take(length / 4 * 4));
    };
    ReadNumbers(1 << 3 | 5, packed, [&] { append(Take(4)); });
  }

  void ReadList(std::vector<int64_t>& out) {
    auto packed = [&] {
      for (Reader run = Message(); !run.done();) out.push_back(static_cast<int64_t>(run.Varint()));
    };
    ReadNumbers(1 << 3, packed, [&] { out.push_back(static_cast<int64_t>(Varint())); });
  }

 private:
  size_t left() const { return static_cast<size_t>(end_ - at_); }

  template <typename Packed, typename Single>
  void ReadNumbers(uint8_t single_tag, Packed packed, Single single) {
    if (!kStrict && Accept(Delimited(1))) return packed();
    while (!done()) {
      if (kStrict && Accept(Delimited(1))) {
        packed();
      } else {
        Expect(single_tag);
        single();
      }
    }
  }

  const char* at_;
  const char* end_;
};

}  // namespace text
