// Cutting strings into tokens with their byte offsets, as jax_kernels/host/tokenizers.py does.
#include <array>
#include <list>
#include <optional>

#include "steps/re2.h"
#include "steps/string_set.h"
#include "steps/utf8.h"

namespace text {
namespace {

class Tokens {
 public:
  explicit Tokens(Call& call) : call_(call), texts_(call), starts_(call), ends_(call) {}

  int64_t size() const { return texts_.size(); }
  void Truncate(int64_t size) { texts_.Truncate(size), starts_.Truncate(size), ends_.Truncate(size); }
  void Add(Bytes token, int64_t start, int64_t end) {
    texts_.Append(token), starts_.Append(start), ends_.Append(end);
  }
  void AddPart(Bytes text, size_t start, size_t end) { Add(text.substr(start, end - start), start, end); }

  // Makes the four results. `split` adds the tokens of each string in turn.
  template <typename Split>
  void FromEach(const Tensor& strings, Split split) {
    int64_t* splits = call_.New<int64_t>(1, {strings.size + 1});
    *splits++ = 0;
    for (Bytes text : strings.all<Bytes>()) {
      call_.run.Charge(text.size());
      split(text);
      *splits++ = size();
    }
    call_.View(0, texts_.data(), {size()});
    call_.View(2, starts_.data(), {size()});
    call_.View(3, ends_.data(), {size()});
  }

 private:
  Call& call_;
  Growing<Bytes> texts_;
  Growing<int64_t> starts_, ends_;
};

// Which of some patterns match each single character. RE2 is asked once for each that turns up.
class Memberships {
 public:
  static constexpr size_t kMostPatterns = 31;

  void Add(const std::string& library, Bytes pattern) { patterns_.emplace_back(library, pattern); }

  // A bit for each pattern. The character is well formed.
  uint32_t Of(int32_t point, Bytes character) const {
    if (point >= kRemembered) return Ask(character);
    uint32_t bits = known_[point].load(std::memory_order_relaxed);
    if (!bits) known_[point].store(bits = Ask(character) | kKnown, std::memory_order_relaxed);
    return bits & ~kKnown;
  }

 private:
  static constexpr int32_t kRemembered = 0x20000;
  static constexpr uint32_t kKnown = 1u << kMostPatterns;

  uint32_t Ask(Bytes character) const {
    uint32_t bits = 0;
    for (uint32_t bit = 1; const Re2& pattern : patterns_) bits |= bit * pattern.MatchesWhole(character), bit <<= 1;
    return bits;
  }

  std::list<Re2> patterns_;
  mutable std::vector<std::atomic<uint32_t>> known_ = std::vector<std::atomic<uint32_t>>(kRemembered);
};

class MatchSplitter {
 public:
  explicit MatchSplitter(Node& node)
      : group_(node.Take("group")), stops_at_nul_(node.Take("stops_at_nul").number) {
    const std::string library = node.Take("library").text, keep = node.Take("keep").text;
    pattern_ = std::make_shared<Re2>(library, node.Take("pattern").text);
    Require(pattern_->available() && InRange(group_.number, 2));
    if (!keep.empty()) {
      keep_ = std::make_shared<Re2>(library, keep);
      (kept_ = std::make_shared<Memberships>())->Add(library, keep);
    }
    const Attribute sets = node.Take("sets");
    if (sets.none || sets.items.size() > Memberships::kMostPatterns) return;
    sets_ = std::make_shared<Memberships>();
    for (uint32_t bit = 1; const Attribute& set : sets.items) {
      sets_->Add(library, set.items.at(0).text);
      runs_ |= bit * set.items.at(1).number, bit <<= 1;
    }
  }

  void operator()(Call& call) const {
    Tokens tokens(call);
    tokens.FromEach(call[0], [&](Bytes text) {
      if (text.empty()) text = "";  // A match must have an address.
      if (stops_at_nul_) text = text.substr(0, text.find('\0'));
      size_t at = 0;
      while (const std::optional<Match> match = sets_ ? Scan(text.substr(at)) : Search(text.substr(at))) {
        const size_t start = match->delimiter.data() - text.data();
        if (start > at) tokens.AddPart(text, at, start);
        if (Keeps(match->delimiter)) tokens.AddPart(text, start, start + match->delimiter.size());
        at = match->end - text.data();
      }
      if (at < text.size()) tokens.AddPart(text, at, text.size());
    });
  }

 private:
  struct Match {
    Bytes delimiter;
    const char* end;
  };

  std::optional<Match> Search(Bytes text) const {
    Bytes groups[2];
    if (group_.none || !pattern_->Search(text, 0, std::span(groups, group_.number + 1))) return {};
    const Match match{groups[group_.number], groups[0].data() + groups[0].size()};
    Require(match.delimiter.data() && match.end > text.data());
    return match;
  }

  // The same, a character at a time. RE2 has its own way with one that is ill-formed.
  std::optional<Match> Scan(Bytes text) const {
    const char* start = nullptr;
    uint32_t run = 0;
    for (Bytes rest = text; !rest.empty();) {
      const char* here = rest.data();
      const int32_t point = TakeCharacter(rest);
      if (point < 0) return Search(text);
      const uint32_t sets = sets_->Of(point, {here, rest.data()});
      if (run) {
        if (!(sets & run)) return Match{{start, here}, here};
      } else if (sets) {
        start = here, run = sets & -sets & runs_;  // The first alternative wins.
        if (!run) return Match{{start, rest.data()}, rest.data()};
      }
    }
    const char* end = text.data() + text.size();
    return run ? std::optional(Match{{start, end}, end}) : std::nullopt;
  }

  bool Keeps(Bytes delimiter) const {
    if (!keep_) return false;
    Bytes rest = delimiter;
    const int32_t point = rest.empty() ? -1 : TakeCharacter(rest);
    return point >= 0 && rest.empty() ? kept_->Of(point, delimiter) : keep_->MatchesWhole(delimiter);
  }

  Attribute group_;  // The one that is the delimiter. Group 0 is far quicker to find.
  bool stops_at_nul_;
  std::shared_ptr<const Re2> pattern_, keep_;
  std::shared_ptr<Memberships> kept_;
  // If each alternative is one character of a set, or a run of them: the sets, and which are runs.
  std::shared_ptr<Memberships> sets_;
  uint32_t runs_ = 0;
};

Kernel SplitAtCharacters(Node& node) {
  return [bitmap = node.Take("bitmap").text](Call& call) {
    Tokens tokens(call);
    tokens.FromEach(call[0], [&](Bytes text) {
      size_t start = 0;
      for (Bytes rest = text; !rest.empty();) {
        const size_t at = text.size() - rest.size();
        const int32_t point = TakeCharacter(rest);
        if (!InRange(point >> 3, bitmap.size()) || !(bitmap[point >> 3] >> (point & 7) & 1)) continue;
        const size_t end = text.size() - rest.size();
        if (start < at) tokens.AddPart(text, start, end - 1);
        start = end;
      }
      if (start < text.size()) tokens.AddPart(text, start, text.size());
    });
  };
}

Kernel SplitAtFlags(Node& node) {
  std::vector<std::string> spaces;
  std::array<bool, 256> may_be_space{};
  for (const Attribute& space : node.Take("spaces").items) {
    may_be_space[uint8_t(spaces.emplace_back(space.text)[0])] = true;
  }
  return [=](Call& call) {
    const std::span<const uint8_t> flags = call[1].all<uint8_t>();
    const Ints splits = ReadSplits(call, call[2], flags.size());
    Require(call[2].size == call[0].size + 1 && call[3].rank() == 0);
    const bool at_spaces = *call[3].as<uint8_t>();
    Tokens tokens(call);
    Writer writer(call);
    const int64_t* row = splits.data();
    tokens.FromEach(call[0], [&](Bytes text) {
      size_t start = 0, end = 0;  // Of the token under way, if it has an end.
      for (int64_t flag = *row++, at = 0; at < std::ssize(text); ++flag) {
        Require(flag < *row);
        const uint8_t lead = text[at];
        const Bytes character = text.substr(at, 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0));
        const size_t here = std::exchange(at, at + character.size());
        if (may_be_space[lead] && std::ranges::count(spaces, character)) continue;
        if (!end || flags[flag] || (at_spaces && end < here)) {
          if (end) tokens.Add(writer.Finish(), start, end);
          start = here;
        }
        writer.Append(character);
        end = at;
      }
      if (end) tokens.Add(writer.Finish(), start, end);
    });
  };
}

// The pieces that may stand at one place in a word.
class Pieces {
 public:
  // Those of the vocabulary that start with the mark, which a word does not spell.
  Pieces(std::span<const Bytes> vocabulary, Bytes mark) : mark_(mark.size()) {
    for (Bytes piece : vocabulary) {
      if (!piece.starts_with(mark) || piece.size() == mark_) continue;
      const Bytes bare = bare_.emplace_back(piece.substr(mark_));
      size_t& longest = longest_[uint8_t(bare[0])];
      longest = std::max(longest, bare.size());
    }
    set_.emplace(bare_);
  }
  Pieces(const Pieces&) = delete;

  size_t LongestFrom(char first) const { return longest_[uint8_t(first)]; }

  // With its mark, or empty if there is no such piece.
  Bytes Find(Bytes part, Bytes word) const {
    const int32_t number = set_->FindWithin(part, word);
    return number < 0 ? Bytes() : Bytes(bare_[number].data() - mark_, part.size() + mark_);
  }

 private:
  size_t mark_;
  std::vector<Bytes> bare_;
  std::optional<StringSet> set_;
  std::array<size_t, 256> longest_{};
};

class PieceSplitter {
 public:
  explicit PieceSplitter(Node& node)
      : mark_(node.Take("suffix_mark").text), unknown_(node.Take("unknown")),
        marked_unknown_(mark_ + unknown_.text), max_bytes_(node.Take("max_word_bytes").number),
        max_characters_(node.Take("max_piece_characters").number),
        split_unknown_(node.Take("split_unknown").number), splits_mark_(node.Take("splits_mark").number),
        first_(std::make_shared<Pieces>(node.constant(0).all<Bytes>(), "")),
        later_(std::make_shared<Pieces>(node.constant(0).all<Bytes>(), mark_)) {}

  void operator()(Call& call) const {
    if (split_unknown_ && unknown_.none) {
      int64_t bytes = 0;
      for (Bytes word : call[1].all<Bytes>()) bytes = Sum(bytes, word.size());
      Require(call.run.Allows(Product(bytes, mark_.size() + 1)));
    }
    Tokens tokens(call);
    Writer writer(call);
    Growing<size_t> sizes(call);
    tokens.FromEach(call[1], [&](Bytes word) {
      const int64_t before = tokens.size();
      if (std::ssize(word) <= max_bytes_ && Cover(word, tokens, writer, sizes)) return;
      tokens.Truncate(before);
      tokens.Add(unknown_.none ? word : Bytes(unknown_.text), 0, word.size());
    });
  }

 private:
  bool Cover(Bytes word, Tokens& tokens, Writer& writer, Growing<size_t>& sizes) const {
    const bool is_ascii = IsAscii(word);
    const size_t least_end = !splits_mark_ && word.starts_with(mark_) && word != mark_ ? mark_.size() + 1 : 0;
    for (size_t start = 0, size = 0; start < word.size(); start += size) {
      const Pieces& pieces = start ? *later_ : *first_;
      const Bytes rest = word.substr(start);
      // The sizes of its first character, its first two, and so on, as far as a piece may reach.
      const size_t reach = std::clamp<size_t>(pieces.LongestFrom(rest[0]), 1, rest.size());
      int64_t count = reach;
      if (!is_ascii) {
        sizes.Truncate(0);
        for (Bytes left = rest; rest.size() - left.size() < reach;) {
          TakeCharacter(left);
          sizes.Append(rest.size() - left.size());
        }
        count = sizes.size();
      }
      if (max_characters_ > 0) count = std::min(count, max_characters_);
      Bytes piece;
      for (; count && piece.empty(); --count) {
        size = is_ascii ? count : sizes.data()[count - 1];
        if (start + size >= least_end) piece = pieces.Find(rest.substr(0, size), word);
      }
      if (piece.empty()) {
        if (!split_unknown_) return false;
        piece = start ? marked_unknown_ : unknown_.text;
        if (unknown_.none) writer.Append(piece), writer.Append(rest.substr(0, size)), piece = writer.Finish();
      }
      tokens.Add(piece, start, start + size);
    }
    return true;
  }

  std::string mark_;
  Attribute unknown_;
  std::string marked_unknown_;
  int64_t max_bytes_, max_characters_;
  bool split_unknown_, splits_mark_;
  std::shared_ptr<const Pieces> first_, later_;
};

}  // namespace

void AddTokenizers(Makers& makers) {
  makers.Add("split_at_matches", [](Node& node) -> Kernel { return MatchSplitter(node); });
  makers.Add("split_at_characters", SplitAtCharacters);
  makers.Add("split_at_flags", SplitAtFlags);
  makers.Add("word_pieces", [](Node& node) -> Kernel { return PieceSplitter(node); });
}

}  // namespace text
