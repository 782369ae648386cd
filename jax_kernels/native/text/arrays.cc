#include "arrays.h"

#include <algorithm>

namespace text {

void Reject(const std::string& message) {
  nb::object error = nb::module_::import_("sparsejit.converter.errors").attr("InputError");
  PyErr_SetString(error.ptr(), message.c_str());
  throw nb::python_error();
}

void CheckAllocation(Shape shape, size_t itemsize) {
  constexpr double kAlwaysAllowed = 1 << 20;
  double bytes = static_cast<double>(itemsize);
  for (npy_intp dim : shape) bytes *= static_cast<double>(dim);
  if (bytes <= kAlwaysAllowed) return;
  nb::list dims;
  for (npy_intp dim : shape) dims.append(dim);
  nb::module_::import_("sparsejit.converter.limits").attr("check_allocation")(dims, itemsize);
}

Integers ToArray(std::span<const int64_t> values) {
  auto array = Integers::New({std::ssize(values)});
  std::copy(values.begin(), values.end(), array.data());
  return array;
}

Splits ReadSplits(nb::handle source, int64_t size) {
  auto array = Integers::From(source);
  Splits splits(array.data(), array.data() + array.size());
  if (array.rank() != 1 || splits.empty() || splits.front() != 0 || splits.back() != size ||
      !std::is_sorted(splits.begin(), splits.end())) {
    Reject("row splits must rise from 0 to the number of values, " + std::to_string(size));
  }
  return splits;
}

int64_t LongestRow(const Splits& splits) {
  int64_t longest = 0;
  for (size_t i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

Integers SparseIndices(const Splits& splits) {
  auto indices = Integers::New({splits.back(), 2});
  int64_t* out = indices.data();
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
    for (int64_t place = 0, count = splits[row + 1] - splits[row]; place < count; ++place) {
      *out++ = row;
      *out++ = place;
    }
  }
  return indices;
}

nb::tuple SparseMatrix(const Splits& splits, nb::handle values) {
  const int64_t shape[] = {std::ssize(splits) - 1, LongestRow(splits)};
  return nb::make_tuple(nb::handle(SparseIndices(splits)), values, nb::handle(ToArray(shape)));
}

}  // namespace text
