// RE2 itself, borrowed from the extension module of the google-re2 package.
//
// That package has no headers, but it exports the library. Four functions are looked up by their
// mangled names, which spell their parameters, so a version that differs is not found. Objects are
// made and read only by those functions.
#pragma once

#include <string>

#include "plan/tensor.h"

namespace text {

class Re2 {
 public:
  // Which of the leftmost matches is found: Perl's, or the longest.
  enum Preference { kFirst, kLongest };

  // `library` is the path of a module that is already loaded. The pattern is known to be valid.
  Re2(const std::string& library, Bytes pattern, Preference preference = kFirst);
  Re2(const Re2&) = delete;
  ~Re2();

  // If not, each match gives up.
  bool available() const { return match_; }

  bool MatchesWhole(Bytes text) const { return Match(text, 0, kBothEnds, {}); }

  // Finds the first match from `start` on. It is groups[0], which points into the text.
  bool Search(Bytes text, size_t start, std::span<Bytes> groups) const {
    return Match(text, start, kAnywhere, groups);
  }

 private:
  enum Anchor { kAnywhere = 0, kBothEnds = 2 };

  bool Match(Bytes text, size_t start, Anchor anchor, std::span<Bytes> groups) const {
    Require(available());
    return match_(object_, text, start, text.size(), anchor, groups.data(), static_cast<int>(groups.size()));
  }

  bool (*match_)(const void*, Bytes, size_t, size_t, Anchor, Bytes*, int) = nullptr;
  void (*destroy_)(void*) = nullptr;
  alignas(std::max_align_t) std::byte object_[2048];  // An RE2 takes about a tenth of this.
};

}  // namespace text
