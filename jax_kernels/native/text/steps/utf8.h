// Reading and writing one character of UTF-8.
#pragma once

#include "steps/strings.h"

namespace text {

// Takes one character off the text. If it is ill-formed, that is -1, and its longest good start.
inline int32_t TakeCharacter(Bytes& text) {
  const uint8_t lead = text[0];
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  if (lead < 0xc2 || lead > 0xf4) return -1;
  int trails = 1 + (lead >= 0xe0) + (lead >= 0xf0);
  int32_t point = lead & (0x3f >> trails);
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (; trails--; low = 0x80, high = 0xbf, text.remove_prefix(1)) {
    if (text.empty() || uint8_t(text[0]) < low || uint8_t(text[0]) > high) return -1;
    point = point << 6 | (text[0] & 0x3f);
  }
  return point;
}

inline void AppendCharacter(Writer& writer, int32_t point) {
  const int trails = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  char* out = writer.Reserve(trails + 1);
  *out++ = static_cast<char>(trails ? 0xff80 >> trails | point >> 6 * trails : point);
  for (int i = trails; i--;) *out++ = static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  writer.Advance(out);
}

// Changes the case of the 26 letters from `first` on.
inline Bytes ChangeAscii(Writer& writer, Bytes text, char first) {
  char* __restrict out = writer.Reserve(text.size());
  for (char byte : text) *out++ = byte ^ (uint8_t(byte - first) < 26 ? 0x20 : 0);
  writer.Advance(out);
  return writer.Finish();
}

}  // namespace text
