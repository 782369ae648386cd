// Strings from strings: splitting, joining, n-grams and bytewise replacement.
#include <algorithm>
#include <array>
#include <charconv>

#include "arrays.h"

namespace text {
namespace {

// `tokenize(text, tokens)` appends the tokens of one string.
template <typename Tokenize>
nb::tuple Split(nb::handle source, Tokenize tokenize) {
  auto strings = Strings::From(source);
  if (strings.rank() != 1) {
    Reject("the strings to split must have rank 1, not " + std::to_string(strings.rank()));
  }
  std::vector<Bytes> tokens;
  Splits splits(strings.size() + 1);
  for (int64_t row = 0; row < strings.size(); ++row) {
    tokenize(View(strings[row]), tokens);
    splits[row + 1] = std::ssize(tokens);
  }
  auto values = Strings::New({splits.back()});
  for (int64_t i = 0; i < values.size(); ++i) values[i] = NewBytes(tokens[i]);
  return SparseMatrix(splits, values);
}

nb::tuple SplitAtAny(nb::bytes delimiters, bool skip_empty, nb::handle strings) {
  std::array<bool, 256> is_delimiter{};
  for (unsigned char byte : View(delimiters)) is_delimiter[byte] = true;
  const bool into_bytes = delimiters.size() == 0;
  return Split(strings, [&](Bytes text, std::vector<Bytes>& tokens) {
    if (into_bytes || text.empty()) {
      for (size_t at = 0; at < text.size(); ++at) tokens.push_back(text.substr(at, 1));
      return;
    }
    for (size_t at = 0, start = 0; at <= text.size(); ++at) {
      if (at < text.size() && !is_delimiter[static_cast<unsigned char>(text[at])]) continue;
      if (at > start || !skip_empty) tokens.push_back(text.substr(start, at - start));
      start = at + 1;
    }
  });
}

bool IsSpace(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

void SplitAtSpaces(Bytes text, int64_t max_splits, std::vector<Bytes>& tokens) {
  auto rest = std::find_if_not(text.begin(), text.end(), IsSpace);
  for (int64_t splits = 0; splits != max_splits; ++splits) {
    if (rest == text.end()) return;
    const auto end = std::find_if(rest, text.end(), IsSpace);
    tokens.emplace_back(rest, end);
    rest = std::find_if_not(end, text.end(), IsSpace);
  }
  tokens.emplace_back(rest, text.end());
}

nb::tuple SplitAtSeparator(nb::bytes separator_bytes, int64_t max_splits, nb::handle strings) {
  const Bytes separator = View(separator_bytes);
  return Split(strings, [&](Bytes text, std::vector<Bytes>& tokens) {
    if (separator.empty() && max_splits != 0) return SplitAtSpaces(text, max_splits, tokens);
    for (int64_t splits = 0; splits != max_splits; ++splits) {
      const size_t at = text.find(separator);
      if (at == Bytes::npos) break;
      tokens.push_back(text.substr(0, at));
      text.remove_prefix(at + separator.size());
    }
    tokens.push_back(text);
  });
}

// `piece(i)` is the i-th bytes object to join.
template <typename Piece>
PyObject* Join(int64_t count, Bytes separator, Piece piece) {
  npy_intp size = count ? (count - 1) * std::ssize(separator) : 0;
  for (int64_t i = 0; i < count; ++i) size += std::ssize(View(piece(i)));
  if (count == 1) return Py_NewRef(piece(0));
  CheckAllocation(Shape(&size, 1), 1);
  PyObject* joined = Checked(PyBytes_FromStringAndSize(nullptr, size));
  char* out = PyBytes_AS_STRING(joined);
  for (int64_t i = 0; i < count; ++i) {
    if (i) out = std::copy(separator.begin(), separator.end(), out);
    const Bytes bytes = View(piece(i));
    out = std::copy(bytes.begin(), bytes.end(), out);
  }
  return joined;
}

nb::object JoinLastAxis(nb::bytes separator, nb::handle source) {
  auto strings = Strings::From(source);
  if (strings.rank() == 0) throw nb::value_error("a scalar has no last axis");
  const int64_t width = strings.shape().back();
  auto result = Strings::New(strings.shape().first(strings.rank() - 1));
  for (int64_t row = 0; row < result.size(); ++row) {
    result[row] = Join(width, View(separator), [&](int64_t i) { return strings[row * width + i]; });
  }
  return result;
}

// The windows of one width over a row with `padding` pad tokens at each end.
struct Windows {
  int64_t width, padding;

  int64_t Count(int64_t tokens) const {
    return std::max<int64_t>(0, tokens + 2 * padding - width + 1);
  }
};

nb::tuple JoinWindows(nb::bytes separator, nb::bytes left_pad, nb::bytes right_pad,
                      nb::tuple widths_and_paddings, int32_t short_row_padding, nb::handle source,
                      nb::handle row_splits) {
  std::vector<Windows> kinds;
  for (nb::handle pair : widths_and_paddings) {
    const int32_t width = nb::cast<int32_t>(pair[0]), padding = nb::cast<int32_t>(pair[1]);
    if (padding < 0 || padding >= width) throw nb::value_error("bad n-gram width or padding");
    kinds.push_back({width, padding});
  }
  auto tokens = Strings::From(source);
  const Splits rows = ReadSplits(row_splits, tokens.size());
  auto for_each_kind = [&](int64_t length, auto visit) {
    if (tokens.size() == 0) return;
    bool is_short = length > 0 && short_row_padding >= 0;
    for (const Windows& windows : kinds) {
      is_short &= windows.Count(length) == 0;
      visit(windows);
    }
    if (is_short) visit(Windows{length + 2 * int64_t{short_row_padding}, short_row_padding});
  };

  Splits splits(rows.size());
  for (size_t row = 1; row < rows.size(); ++row) {
    const int64_t length = rows[row] - rows[row - 1];
    splits[row] = splits[row - 1];
    for_each_kind(length, [&](Windows windows) { splits[row] += windows.Count(length); });
  }
  auto result = Strings::New({splits.back()});
  PyObject** out = result.data();
  for (size_t row = 1; row < rows.size(); ++row) {
    const int64_t start = rows[row - 1], length = rows[row] - start;
    for_each_kind(length, [&](Windows windows) {
      for (int64_t n = 0; n < windows.Count(length); ++n) {
        *out++ = Join(windows.width, View(separator), [&](int64_t i) {
          const int64_t at = n + i - windows.padding;
          return at < 0 ? left_pad.ptr() : at < length ? tokens[start + at] : right_pad.ptr();
        });
      }
    });
  }
  return nb::make_tuple(nb::handle(result), nb::handle(ToArray(splits)));
}

// Replaces each byte by a string of any length.
class ByteMap {
 public:
  explicit ByteMap(nb::list replacements) {
    if (replacements.size() != 256) throw nb::value_error("a byte map has 256 entries");
    for (size_t byte = 0; byte < 256; ++byte) {
      const std::string& to = replacements_[byte] = View(replacements[byte]);
      first_[byte] = to[0];
      length_[byte] = to.size();
      longest_ = std::max(longest_, to.size());
    }
  }

  nb::object Apply(nb::handle source) const {
    auto strings = Strings::From(source);
    auto result = Strings::New(strings.shape());
    std::string buffer;
    for (int64_t i = 0; i < strings.size(); ++i) {
      const Bytes text = View(strings[i]), mapped = Map(text, buffer);
      result[i] = mapped == text ? Py_NewRef(strings[i]) : NewBytes(mapped);
    }
    return result;
  }

 private:
  Bytes Map(Bytes text, std::string& buffer) const {
    if (longest_ > 1) {
      buffer.clear();
      for (unsigned char byte : text) buffer += replacements_[byte];
      return buffer;
    }
    if (buffer.size() < text.size()) buffer.resize(text.size());
    char* out = buffer.data();
    for (unsigned char byte : text) {
      *out = first_[byte];
      out += length_[byte];
    }
    return {buffer.data(), out};
  }

  std::array<std::string, 256> replacements_;
  std::array<char, 256> first_;
  std::array<size_t, 256> length_;
  size_t longest_ = 0;
};

nb::object FormatIntegers(nb::handle source) {
  auto integers = Integers::From(source);
  auto result = Strings::New(integers.shape());
  char digits[24];
  for (int64_t i = 0; i < integers.size(); ++i) {
    result[i] = NewBytes({digits, std::to_chars(digits, std::end(digits), integers[i]).ptr});
  }
  return result;
}

}  // namespace

void DefineStrings(nb::module_& module) {
  module.def("split_at_any", SplitAtAny);
  module.def("split_at_separator", SplitAtSeparator);
  module.def("join_last_axis", JoinLastAxis);
  module.def("join_windows", JoinWindows);
  module.def("format_integers", FormatIntegers);
  nb::class_<ByteMap>(module, "ByteMap").def(nb::init<nb::list>()).def("apply", &ByteMap::Apply);
}

}  // namespace text
