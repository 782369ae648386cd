// Feature crosses: for each row, every way to pick one value from each column.
#include <algorithm>
#include <numeric>

#include "arrays.h"
#include "hashes.h"

namespace text {
namespace {

// Reads the columns, which `layouts` spells with one letter each, from a flat list of arrays.
class Columns {
 public:
  Columns(Bytes layouts, const nb::args& arrays) {
    size_t next = 0;
    auto take = [&]() -> nb::handle {
      if (next == arrays.size()) throw nb::type_error("too few arrays for the columns");
      return arrays[next++];
    };
    if (layouts.empty()) throw nb::type_error("a cross needs a column");
    for (char layout : layouts) {
      nb::handle first = take();
      if (layout == 'd') {
        AddDense(first);
      } else if (layout == 'r') {
        AddRagged(first, take());
      } else {
        nb::handle values = take();
        AddSparse(first, values, take());
      }
    }
    CountCrosses();
  }

  const std::vector<nb::object>& values() const { return values_; }
  int64_t total() const { return crosses_.back(); }

  // Calls visit(number of the cross, the position picked in each column), last column fastest.
  template <typename Visit>
  void ForEachCross(Visit visit) const {
    std::vector<int64_t> picks(splits_.size());
    for (int64_t row = 0; row < rows_; ++row) {
      for (size_t c = 0; c < picks.size(); ++c) picks[c] = splits_[c][row];
      for (int64_t cross = crosses_[row]; cross < crosses_[row + 1]; ++cross) {
        visit(cross, picks);
        for (size_t c = picks.size(); c-- && ++picks[c] == splits_[c][row + 1];) {
          picks[c] = splits_[c][row];
        }
      }
    }
  }

  nb::tuple Result(bool ragged, nb::handle values) const {
    return ragged ? nb::make_tuple(values, nb::handle(ToArray(crosses_)))
                  : SparseMatrix(crosses_, values);
  }

 private:
  [[noreturn]] void Fail(const std::string& problem) const {
    Reject("column " + std::to_string(splits_.size()) + " of the cross " + problem);
  }

  Shape AddValues(nb::handle values, int rank) {
    auto* array = reinterpret_cast<PyArrayObject*>(values.ptr());
    if (!PyArray_Check(values.ptr()) || PyArray_NDIM(array) != rank) Fail("is not a matrix");
    values_.push_back(nb::borrow(values));
    return {PyArray_DIMS(array), static_cast<size_t>(rank)};
  }

  void SetRows(int64_t rows) {
    if (rows < 0) Fail("has " + std::to_string(rows) + " rows");
    if (!splits_.empty() && rows != rows_) {
      Fail("has " + std::to_string(rows) + " rows, but column 0 has " + std::to_string(rows_));
    }
    const npy_intp shape[] = {rows};
    CheckAllocation(shape, sizeof(int64_t));
    rows_ = rows;
  }

  void AddDense(nb::handle values) {
    const Shape shape = AddValues(values, 2);
    SetRows(shape[0]);
    Splits& splits = splits_.emplace_back(rows_ + 1);
    for (int64_t row = 0; row <= rows_; ++row) splits[row] = row * shape[1];
  }

  void AddRagged(nb::handle values, nb::handle row_splits) {
    Splits splits = ReadSplits(row_splits, AddValues(values, 1)[0]);
    SetRows(std::ssize(splits) - 1);
    splits_.push_back(std::move(splits));
  }

  void AddSparse(nb::handle indices_source, nb::handle values, nb::handle shape_source) {
    const int64_t count = AddValues(values, 1)[0];
    auto indices = Integers::From(indices_source), shape = Integers::From(shape_source);
    if (indices.rank() != 2 || indices.shape()[0] != count || indices.shape()[1] != 2 ||
        shape.rank() != 1 || shape.size() != 2) {
      Fail("is not a matrix");
    }
    SetRows(shape[0]);
    Splits splits(rows_ + 1);
    for (int64_t i = 0, previous = 0; i < count; ++i) {
      const int64_t row = indices[2 * i];
      if (row < previous || row >= rows_) {
        Fail("has row " + std::to_string(row) + " out of order or range at entry " +
             std::to_string(i));
      }
      ++splits[row + 1];
      previous = row;
    }
    std::partial_sum(splits.begin(), splits.end(), splits.begin());
    splits_.push_back(std::move(splits));
  }

  void CountCrosses() {
    constexpr double kTooMany = 0x1p53;  // Below this, doubles count exactly.
    crosses_.resize(rows_ + 1);
    double total = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      double count = 1;
      for (const Splits& splits : splits_) {
        count = std::min(count * static_cast<double>(splits[row + 1] - splits[row]), kTooMany);
      }
      if ((total += count) >= kTooMany) Reject("the cross has too many entries");
      crosses_[row + 1] = static_cast<int64_t>(total);
    }
  }

  std::vector<nb::object> values_;
  std::vector<Splits> splits_;
  Splits crosses_;
  int64_t rows_ = 0;
};

Integers Fingerprints(nb::handle values) {
  if (PyArray_TYPE(reinterpret_cast<PyArrayObject*>(values.ptr())) != NPY_OBJECT) {
    return Integers::From(values);
  }
  auto strings = Strings::From(values);
  auto result = Integers::New(strings.shape());
  for (int64_t i = 0; i < strings.size(); ++i) result[i] = Fingerprint64(View(strings[i]));
  return result;
}

nb::tuple CrossHashes(nb::bytes layouts, bool ragged, bool seeded, uint64_t seed, uint64_t modulus,
                      nb::args arrays) {
  if (modulus == 0) throw nb::value_error("the modulus must be positive");
  const Columns columns(View(layouts), arrays);
  auto result = Integers::New({columns.total()});
  std::vector<Integers> hashes;
  for (nb::handle values : columns.values()) hashes.push_back(Fingerprints(values));
  columns.ForEachCross([&](int64_t cross, const std::vector<int64_t>& picks) {
    uint64_t hash = hashes[0][picks[0]];
    if (seeded) hash = FingerprintCat64(seed, hash);
    for (size_t c = 1; c < picks.size(); ++c) hash = FingerprintCat64(hash, hashes[c][picks[c]]);
    result[cross] = static_cast<int64_t>(hash % modulus);
  });
  return columns.Result(ragged, result);
}

nb::tuple CrossStrings(nb::bytes layouts, bool ragged, nb::bytes separator, nb::args arrays) {
  const Columns columns(View(layouts), arrays);
  auto result = Strings::New({columns.total()});
  std::vector<Strings> strings;
  for (nb::handle values : columns.values()) strings.push_back(Strings::From(values));
  std::string joined;
  columns.ForEachCross([&](int64_t cross, const std::vector<int64_t>& picks) {
    joined.clear();
    for (size_t c = 0; c < picks.size(); ++c) {
      if (c) joined += View(separator);
      joined += View(strings[c][picks[c]]);
    }
    result[cross] = NewBytes(joined);
  });
  return columns.Result(ragged, result);
}

}  // namespace

void DefineCrosses(nb::module_& module) {
  module.def("cross_hashes", CrossHashes);
  module.def("cross_strings", CrossStrings);
}

}  // namespace text
