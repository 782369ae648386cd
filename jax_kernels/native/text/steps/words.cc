// Finding tokens, as jax_kernels/host/words.py does.
#include <array>
#include <numeric>

#include "steps/re2.h"
#include "steps/strings.h"
#include "steps/utf8.h"

namespace text {
namespace {

using Tokens = Growing<Bytes>;

// Gives up unless the text is UTF-8.
int64_t CountCharacters(Bytes text) {
  if (IsAscii(text)) return text.size();
  int64_t count = 0;
  for (; !text.empty(); ++count) Require(TakeCharacter(text) >= 0);
  return count;
}

size_t NextCharacter(Bytes text, size_t at) {
  do ++at;
  while (at < text.size() && (text[at] & 0xc0) == 0x80);
  return at;
}

class Pattern {
 public:
  // `set` describes a pattern that is one character of a set, or a run of them.
  Pattern(const std::string& library, Bytes pattern, const Attribute& set)
      : re2_(std::make_shared<Re2>(library, pattern, Re2::kLongest)), has_set_(!set.none) {
    Require(re2_->available() && (set.none || set.items.size() == 3));
    if (set.none) return;
    for (uint8_t byte : set.items[0].text) in_set_[byte] = true;
    runs_ = set.items[1].number, set_is_ascii_ = set.items[2].number;
  }

  void Cut(Bytes text, bool between, int64_t shortest, Tokens& tokens) const {
    const bool is_ascii = IsAscii(text), by_set = has_set_ && (set_is_ascii_ || is_ascii);
    auto keep = [&](Bytes token) {
      const bool is_long = (is_ascii ? std::ssize(token) : CountCharacters(token)) >= shortest;
      if (is_long) tokens.Append(token);
      return is_long;
    };
    for (size_t at = 0; at < text.size();) {
      // Finding nothing is like finding an empty match at the end.
      const Bytes match = by_set ? FindMembers(text, at) : Find(text, at);
      const size_t start = match.data() - text.data();
      if (between) keep(text.substr(at, start - at));
      const bool is_used = between ? !match.empty() : keep(match);
      at = is_used ? start + match.size() : NextCharacter(text, start);
    }
  }

 private:
  Bytes Find(Bytes text, size_t at) const {
    Bytes match;
    return re2_->Search(text, at, {&match, 1}) ? match : text.substr(text.size());
  }

  Bytes FindMembers(Bytes text, size_t at) const {
    auto is_member = [&](uint8_t byte) { return in_set_[byte]; };
    const auto start = std::find_if(text.begin() + at, text.end(), is_member);
    const auto end = runs_ ? std::find_if_not(start, text.end(), is_member) : start + (start != text.end());
    return text.substr(start - text.begin(), end - start);
  }

  std::shared_ptr<const Re2> re2_;
  std::array<bool, 256> in_set_{};
  bool has_set_, runs_ = false, set_is_ascii_ = false;
};

void AppendCharacters(Bytes text, Tokens& tokens) {
  for (size_t at = 0, end; at < text.size(); at = end) {
    end = NextCharacter(text, at);
    tokens.Append(text.substr(at, end - at));
  }
}

Kernel FindTokens(Node& node) {
  const std::string library = node.Take("library").text;
  const bool between = node.Take("between").number;
  const int64_t shortest = node.Take("shortest").number;
  std::vector<Pattern> patterns;
  for (const Attribute& pair : node.Take("patterns").items) {
    patterns.emplace_back(library, pair.items.at(0).text, pair.items.at(1));
  }
  return [=](Call& call) {
    Require(call[0].rank() == 1);
    std::span<const Bytes> pieces = call[0].all<Bytes>();
    for (Bytes text : pieces) CountCharacters(text);
    const std::span<int64_t> splits(call.Scratch<int64_t>(pieces.size() + 1), pieces.size() + 1);
    std::iota(splits.begin(), splits.end(), 0);
    auto cut_pieces = [&](auto cut) {
      Tokens tokens(call);
      int64_t piece = 0;
      for (int64_t& end : splits) {
        while (piece < end) cut(pieces[piece++], tokens);
        end = tokens.size();
      }
      pieces = tokens.all();
    };
    if (patterns.empty()) cut_pieces(AppendCharacters);
    for (const Pattern& pattern : patterns) {
      cut_pieces([&](Bytes text, Tokens& tokens) { pattern.Cut(text, between, shortest, tokens); });
    }
    SparseRows(call, splits);
    std::ranges::copy(pieces, call.New<Bytes>(1, {std::ssize(pieces)}));
  };
}

}  // namespace

void AddWords(Makers& makers) { makers.Add("find_tokens", FindTokens); }

}  // namespace text
