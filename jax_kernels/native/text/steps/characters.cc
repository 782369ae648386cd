// Work on the bytes and characters of each string: case, length, substrings and code points.
#include <unordered_map>

#include "steps/moving.h"
#include "steps/strings.h"
#include "steps/utf8.h"

namespace text {

Kernel Base64(bool decode, bool pad);  // In binary.cc.

namespace {

enum OnError { kStrict, kReplace, kIgnore };

bool IsTrail(char byte) { return (byte & 0xc0) == 0x80; }

// `first` is the first letter that changes.
Kernel AsciiCase(char first) {
  return [=](Call& call) {
    Writer writer(call);
    MapElements<Bytes, Bytes>(call, [&](Bytes text) { return ChangeAscii(writer, text, first); });
  };
}

// `changes` pairs each code point that changes with its new text, or with none if that depends on
// its neighbours.
Kernel UnicodeCase(Node& node, char first) {
  const auto changes = std::make_shared<std::unordered_map<int32_t, std::string>>();
  for (const Attribute& pair : node.Take("changes").items) {
    (*changes)[pair.items.at(0).number] = pair.items.at(1).text;
  }
  return [=](Call& call) {
    Writer writer(call);
    MapElements<Bytes, Bytes>(call, [&](Bytes text) {
      text = text.substr(0, text.find('\0'));  // TensorFlow reads a C string here.
      if (IsAscii(text)) return ChangeAscii(writer, text, first);
      while (!text.empty()) {
        const int32_t point = TakeCharacter(text);
        if (const auto change = changes->find(point); change == changes->end()) {
          AppendCharacter(writer, point < 0 ? 0xfffd : point);
        } else {
          Require(!change->second.empty());
          writer.Append(change->second);
        }
      }
      return writer.Finish();
    });
  };
}

Kernel Transform(Node& node) {
  switch (node.Take("function").Choice({"lower", "upper", "lower_utf8", "upper_utf8", "encode_base64",
                                        "encode_padded_base64", "decode_base64", "strip"})) {
    case 0: return AsciiCase('A');
    case 1: return AsciiCase('a');
    case 2: return UnicodeCase(node, 'A');
    case 3: return UnicodeCase(node, 'a');
    case 4: return Base64(false, false);
    case 5: return Base64(false, true);
    case 6: return Base64(true, false);
    default: return [](Call& call) { MapElements<Bytes, Bytes>(call, Strip); };
  }
}

Kernel Length(Node& node) {
  return [utf8 = node.Take("utf8").number](Call& call) {
    MapElements<Bytes, int32_t>(call, [&](Bytes text) {
      Require(text.size() <= INT32_MAX);
      return text.size() - (utf8 ? std::ranges::count_if(text, IsTrail) : 0);
    });
  };
}

// Where TensorFlow counts characters it does not validate them: each is a byte and its trail bytes.
Bytes CutCharacters(Bytes text, int64_t start, int64_t count) {
  Require(start >= 0 || count >= 0);
  size_t at = start < 0 ? text.size() : 0;
  auto forward = [&] {
    do ++at;
    while (at < text.size() && IsTrail(text[at]));
  };
  for (; start > 0; --start) Require(at < text.size()), forward();
  for (; start < 0; ++start) {
    Require(at > 0);
    do --at;
    while (at && IsTrail(text[at]));
  }
  const size_t first = at;
  for (; count > 0 && at < text.size(); --count) forward();
  return text.substr(first, at - first);
}

Bytes CutBytes(Bytes text, int64_t start, int64_t count) {
  if (start < 0) start += text.size();
  Require(InRange(start, text.size() + 1));
  return text.substr(start, count < 0 ? Bytes::npos : count);
}

template <typename T>
void Substring(Call& call, bool utf8) {
  Require(call[1].dims == call[2].dims);
  const Operands in(call, 3);
  const Tensor& out = call.New(0, in.dims());
  for (int64_t i = 0; Bytes& part : std::span(out.as<Bytes>(), out.size)) {
    const Bytes text = in.get<Bytes>(0)[i * in.step(0)];
    const int64_t start = in.get<T>(1)[i * in.step(1)], count = in.get<T>(2)[i * in.step(2)];
    part = utf8 ? CutCharacters(text, start, count) : CutBytes(text, start, count);
    ++i;
  }
}

Kernel MakeSubstring(Node& node) {
  const Type type = node.operand(1);
  Require(node.operand(0) == Type::kString && node.operand(2) == type &&
          (type == Type::kInt32 || type == Type::kInt64));
  return [=, utf8 = node.Take("utf8").number](Call& call) {
    type == Type::kInt32 ? Substring<int32_t>(call, utf8) : Substring<int64_t>(call, utf8);
  };
}

int ReadOnError(Node& node) { return node.Take("errors").Choice({"strict", "replace", "ignore"}); }

Kernel DecodeUtf8(Node& node) {
  return [errors = ReadOnError(node), replacement = node.Take("replacement").number,
          least = node.Take("replace_controls").number ? 0x20 : 0](Call& call) {
    int64_t bytes = 0, count = 0;
    for (Bytes text : call[0].all<Bytes>()) bytes = Sum(bytes, text.size());
    int64_t *splits = call.New<int64_t>(0, {call[0].size + 1}), *offsets = call.Scratch<int64_t>(bytes);
    int32_t* points = call.Scratch<int32_t>(bytes);
    *splits++ = 0;
    for (const Bytes text : call[0].all<Bytes>()) {
      for (Bytes rest = text; !rest.empty();) {
        offsets[count] = rest.data() - text.data();
        const int32_t point = TakeCharacter(rest);
        Require(point >= 0 || errors != kStrict);
        if (point >= least || errors != kIgnore) points[count++] = point >= least ? point : replacement;
      }
      *splits++ = count;
    }
    call.View(1, points, {count});
    call.View(2, offsets, {count});
  };
}

Kernel EncodeUtf8(Node& node) {
  return [errors = ReadOnError(node), replacement = node.Take("replacement").number](Call& call) {
    Require(call[0].rank() == 1);
    const Ints points = call.Integers(call[0]), splits = ReadSplits(call, call[1], points.size());
    Bytes* out = call.New<Bytes>(0, {call[1].size - 1});
    Writer writer(call);
    for (size_t row = 1; row < splits.size(); ++row) {
      for (int64_t point : points.subspan(splits[row - 1], splits[row] - splits[row - 1])) {
        const bool valid = InRange(point, 0x110000) && !InRange(point - 0xd800, 0x800);
        Require(valid || errors != kStrict);
        if (valid || errors == kReplace) AppendCharacter(writer, valid ? point : replacement);
      }
      *out++ = writer.Finish();
    }
  };
}

}  // namespace

void AddCharacters(Makers& makers) {
  makers.Add("string_transform", Transform);
  makers.Add("string_length", Length);
  makers.Add("substring", MakeSubstring);
  makers.Add("decode_utf8", DecodeUtf8);
  makers.Add("encode_utf8", EncodeUtf8);
}

}  // namespace text
