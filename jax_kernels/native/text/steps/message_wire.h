// The protobuf wire format of any message. steps/wire.h has the cursor.
#pragma once

#include "steps/wire.h"

namespace text::messages {

enum WireType : uint8_t { kVarint, kFixed64, kDelimited, kGroup, kEndGroup, kFixed32 };

inline constexpr int kMaxDepth = 100;  // Protobuf's own limit.

using Cursor = Reader<true>;

struct Tag {
  uint32_t number;
  WireType wire_type;
};

inline Tag ReadTag(Cursor& in) {
  const uint32_t tag = in.Length();
  Require(tag >= 8);
  return {tag >> 3, static_cast<WireType>(tag & 7)};
}

inline uint64_t ReadBits(Cursor& in, WireType wire_type) {
  if (wire_type == kVarint) return in.Varint();
  Require(wire_type == kFixed32 || wire_type == kFixed64);
  uint64_t bits = 0;
  wire_type == kFixed32 ? std::memcpy(&bits, in.Take(4).data(), 4) : std::memcpy(&bits, in.Take(8).data(), 8);
  return bits;
}

inline void Skip(Cursor& in, Tag tag, int depth = 0) {
  if (tag.wire_type == kDelimited) return void(in.String());
  if (tag.wire_type != kGroup) return void(ReadBits(in, tag.wire_type));
  Require(depth < kMaxDepth);
  Tag inner = ReadTag(in);
  for (; inner.wire_type != kEndGroup; inner = ReadTag(in)) Skip(in, inner, depth + 1);
  Require(inner.number == tag.number);
}

inline int64_t VarintSize(uint64_t value) { return (70 - __builtin_clzll(value | 1)) / 7; }

inline void WriteVarint(Writer& out, uint64_t value) {
  char* at = out.Reserve(VarintSize(value));
  for (; value >= 0x80; value >>= 7) *at++ = static_cast<char>(value | 0x80);
  *at++ = static_cast<char>(value);
  out.Advance(at);
}

inline void WriteTag(Writer& out, uint32_t number, WireType wire_type) {
  WriteVarint(out, number << 3 | wire_type);
}

inline void WriteDelimited(Writer& out, uint32_t number, Bytes bytes) {
  WriteTag(out, number, kDelimited);
  WriteVarint(out, bytes.size());
  out.Append(bytes);
}

inline void WriteBits(Writer& out, WireType wire_type, uint64_t bits) {
  if (wire_type == kVarint) return WriteVarint(out, bits);
  out.Append({reinterpret_cast<const char*>(&bits), wire_type == kFixed32 ? 4u : 8u});
}

}  // namespace text::messages
