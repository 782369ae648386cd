// Unicode's normalization forms, by the tables that jax_kernels/host/normalization.py hands over,
// and replacing characters by a model's own table.
#include <array>
#include <unordered_map>

#include "steps/string_set.h"
#include "steps/utf8.h"

namespace text {
namespace {

constexpr int32_t kCodePoints = 0x110000;

// A code point, or a byte that is not UTF-8 as a negative number.
struct Character {
  int32_t point;
  uint8_t combining_class = 0;
  bool combines_back = false;
};

class Normalizer {
 public:
  explicit Normalizer(Node& node) : replaces_invalid_(node.Take("replace_invalid").number) {
    for (const Attribute& entry : node.Take("classes").items) {
      const std::vector<int32_t> points = Points(entry.text, 2);
      Edit(points[0]).combining_class = points[1];
    }
    for (const Attribute& entry : node.Take("compositions").items) {
      const std::vector<int32_t> points = Points(entry.text, 3);
      Edit(points[1]).combines_back = true;
      composites_[Pair(points[0], points[1])] = points[2];
    }
    for (const Attribute& entry : node.Take("decompositions").items) {
      const std::vector<int32_t> points = Points(entry.text, 1);
      Edit(points[0]).first = parts_.size();
      Edit(points[0]).parts = points.size() - 1;
      for (int32_t point : std::span(points).subspan(1)) parts_.push_back(Described(point));
    }
    folds_case_ = Find('A').parts > 0;
  }

  void operator()(Call& call) const {
    Writer writer(call);
    Growing<Character> characters(call);
    MapElements<Bytes, Bytes>(call, [&](Bytes text) {
      if (IsAscii(text)) return folds_case_ ? ChangeAscii(writer, text, 'A') : text;
      Decompose(text, characters);
      std::span<Character> all(characters.data(), characters.size());
      Reorder(all);
      for (const Character& each : composites_.empty() ? all : Compose(all)) {
        if (each.point >= 0) {
          AppendCharacter(writer, each.point);
        } else {
          const char byte = static_cast<char>(each.point);
          writer.Append({&byte, 1});
        }
      }
      return writer.Finish();
    });
  }

 private:
  static constexpr int32_t kPage = 128;

  struct Entry {
    int32_t first = 0;  // Among parts_.
    int16_t parts = -1;  // Or -1 if it stays as it is.
    uint8_t combining_class = 0;
    bool combines_back = false;
  };

  static std::vector<int32_t> Points(Bytes text, size_t least) {
    std::vector<int32_t> points;
    while (!text.empty()) Require(points.emplace_back(TakeCharacter(text)) >= 0);
    Require(points.size() >= least);
    return points;
  }

  static uint64_t Pair(uint32_t a, uint32_t b) { return uint64_t{a} << 32 | b; }

  const Entry& Find(int32_t point) const { return entries_[pages_[point / kPage] + point % kPage]; }

  Entry& Edit(int32_t point) {
    int32_t& page = pages_[point / kPage];
    if (!page) page = entries_.size(), entries_.resize(page + kPage);
    return entries_[page + point % kPage];
  }

  Character Described(int32_t point) const {
    return {point, Find(point).combining_class, Find(point).combines_back};
  }

  void Decompose(Bytes text, Growing<Character>& out) const {
    out.Truncate(0);
    while (!text.empty()) {
      const char* start = text.data();
      const int32_t point = TakeCharacter(text);
      if (point < 0 && replaces_invalid_) {
        out.Append({0xfffd});
      } else if (point < 0) {
        for (uint8_t byte : Bytes(start, text.data())) out.Append({byte - 256});
      } else if (const Entry& entry = Find(point); entry.parts < 0) {
        out.Append(Described(point));
      } else {
        std::copy_n(parts_.begin() + entry.first, entry.parts, out.Extend(entry.parts));
      }
    }
  }

  static void Reorder(std::span<Character> all) {
    for (auto at = all.begin(); at != all.end();) {
      const auto start = std::ranges::find_if(at, all.end(), std::identity(), &Character::combining_class);
      at = std::ranges::find(start, all.end(), 0, &Character::combining_class);
      if (at - start > 1) std::ranges::stable_sort(start, at, {}, &Character::combining_class);
    }
  }

  std::span<Character> Compose(std::span<Character> all) const {
    Character *out = all.data(), *starter = nullptr;
    for (const Character next : all) {
      if (starter && next.combines_back &&
          (starter + 1 == out || out[-1].combining_class < next.combining_class)) {
        if (const auto found = composites_.find(Pair(starter->point, next.point)); found != composites_.end()) {
          starter->point = found->second;
          continue;
        }
      }
      if (!next.combining_class) starter = out;
      *out++ = next;
    }
    return {all.data(), out};
  }

  bool replaces_invalid_, folds_case_;
  // Where each page of code points starts among the entries. Those with none share the first.
  std::vector<int32_t> pages_ = std::vector<int32_t>(kCodePoints / kPage);
  std::vector<Entry> entries_ = std::vector<Entry>(kPage);
  std::vector<Character> parts_;
  std::unordered_map<uint64_t, int32_t> composites_;
};

// Takes bytes off the text, and writes what each becomes, up to the first whose swap is -1.
void SwapBytes(const std::array<int16_t, 256>& swaps, Bytes& text, Writer& writer) {
  if (text.empty() || swaps[uint8_t(text[0])] < 0) return;
  char* __restrict out = writer.Reserve(text.size());
  size_t at = 0;
  for (int16_t swap; at < text.size() && (swap = swaps[uint8_t(text[at])]) >= 0; ++at) *out++ = swap;
  writer.Advance(out);
  text.remove_prefix(at);
}

Kernel ReplaceCharacters(Node& node) {
  const auto old = std::make_shared<StringSet>(node.constant(0).all<Bytes>());
  const std::span<const Bytes> replacements = node.constant(1).all<Bytes>();
  Require(node.constant(0).size == node.constant(1).size);
  std::array<int32_t, 128> ascii;
  for (char byte = 0; int32_t& number : ascii) number = old->FindWithin({&byte, 1}, {&byte, 1}), ++byte;
  const bool with_offsets = node.Take("with_offsets").number, strict = node.Take("strict").number;
  // What each byte becomes where that is one byte and no offset is wanted, or else -1.
  std::array<int16_t, 256> swaps;
  swaps.fill(-1);
  for (int byte = 0; !with_offsets && byte < 128; ++byte) {
    if (ascii[byte] < 0) swaps[byte] = byte;
    else if (const Bytes piece = replacements[ascii[byte]]; piece.size() == 1) swaps[byte] = uint8_t(piece[0]);
  }
  return [=](Call& call) {
    Writer writer(call);
    Growing<int64_t> offsets(call);
    Bytes* out = call.New<Bytes>(0, call[2].dims);
    int64_t* splits = call.New<int64_t>(2, {with_offsets ? call[2].size + 1 : 0});
    if (with_offsets) *splits++ = 0;
    for (const Bytes text : call[2].all<Bytes>()) {
      for (Bytes rest = text; SwapBytes(swaps, rest, writer), !rest.empty();) {
        const char* start = rest.data();
        const int32_t point = TakeCharacter(rest);
        Require(point >= 0 || !strict);
        const Bytes character(start, rest.data());
        const int32_t number = InRange(point, 128) ? ascii[point] : old->FindWithin(character, text);
        const Bytes piece = number < 0 ? character : replacements[number];
        writer.Append(piece);
        for (size_t i = 0; with_offsets && i < piece.size(); ++i) {
          offsets.Append(start - text.data() + (number < 0 ? i : 0));
        }
      }
      *out++ = writer.Finish();
      if (with_offsets) offsets.Append(text.size()), *splits++ = offsets.size();
    }
    call.View(1, offsets.data(), {offsets.size()});
  };
}

}  // namespace

void AddNormalization(Makers& makers) {
  makers.Add("normalize_utf8", [](Node& node) -> Kernel { return Normalizer(node); });
  makers.Add("replace_characters", ReplaceCharacters);
}

}  // namespace text
