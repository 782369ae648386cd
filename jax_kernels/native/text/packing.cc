// Copying a request into a program's padded buffers, and its results out of them.
// jax_kernels/runtime/calling/packing.py has their portable twins, and says what they take.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "arrays.h"

namespace text {
namespace {

using Dims = std::vector<npy_intp>;
using Buffer = std::tuple<nb::object, size_t>;           // dtype, elements
using Place = std::tuple<size_t, size_t, size_t, Dims>;  // buffer, start, stop, capacities

class Layout {
 public:
  Layout(std::vector<Buffer> buffers, std::vector<Place> places)
      : buffers_(std::move(buffers)), places_(std::move(places)) {
    for (const auto& [dtype, size] : buffers_) {
      if (!PyArray_DescrCheck(dtype.ptr()) || PyDataType_REFCHK(Descr(dtype))) Misuse();
    }
    for (const auto& [buffer, start, stop, capacities] : places_) {
      size_t cells = 1;
      for (npy_intp capacity : capacities) {
        if (capacity < 0 || __builtin_mul_overflow(cells, size_t(capacity), &cells)) Misuse();
      }
      if (buffer >= buffers_.size() || start > stop || stop - start != cells) Misuse();
      if (stop > std::get<1>(buffers_[buffer])) Misuse();
    }
    // The first place holds the sizes of a request, or the status of its results.
    if (places_.empty() || Descr(DtypeAt(0))->type_num != NPY_INT64) Misuse();
  }

 protected:
  [[noreturn]] static void Misuse() { throw nb::value_error("the layout is inconsistent"); }

  nb::handle DtypeAt(size_t place) const { return std::get<0>(buffers_[std::get<0>(places_[place])]); }
  const Dims& CapacitiesAt(size_t place) const { return std::get<3>(places_[place]); }
  size_t CellsAt(size_t place) const { return std::get<2>(places_[place]) - std::get<1>(places_[place]); }

  char* DataAt(const nb::list& buffers, size_t place) const {
    const auto& [buffer, start, stop, capacities] = places_[place];
    return PyArray_BYTES(Raw(buffers[buffer])) + start * PyDataType_ELSIZE(Descr(DtypeAt(place)));
  }

  bool AreLaidOut(const nb::list& buffers, int flags) const {
    if (buffers.size() != buffers_.size()) return false;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const auto& [dtype, size] = buffers_[i];
      if (!Holds(buffers[i], dtype) || !PyArray_CHKFLAGS(Raw(buffers[i]), flags)) return false;
      if (size_t(PyArray_SIZE(Raw(buffers[i]))) != size) return false;
    }
    return true;
  }

  // Whether the corner of the place that `array` takes is its first cells.
  bool Leads(nb::handle array, size_t place) const {
    const Dims& capacities = CapacitiesAt(place);
    return capacities.empty() ||
           std::equal(capacities.begin() + 1, capacities.end(), PyArray_DIMS(Raw(array)) + 1);
  }

  // Copies between `array` and the corner of a place. Its dims are within the capacities.
  void Copy(nb::handle array, const nb::list& buffers, size_t place, bool inward) const {
    const Dims& capacities = CapacitiesAt(place);
    Shape dims(PyArray_DIMS(Raw(array)), capacities.size());
    char* padded = DataAt(buffers, place);
    size_t bytes = PyArray_NBYTES(Raw(array));
    if (bytes == 0) return;
    const npy_intp width = PyDataType_ELSIZE(Descr(DtypeAt(place)));
    if (PyArray_IS_C_CONTIGUOUS(Raw(array)) && Leads(array, place) && PyArray_ITEMSIZE(Raw(array)) == width) {
      char* plain = PyArray_BYTES(Raw(array));
      std::memcpy(inward ? padded : plain, inward ? plain : padded, bytes);
      return;
    }
    Dims strides(dims.size(), width);
    for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * capacities[axis];
    nb::object corner = Make(DtypeAt(place), dims, strides.data(), padded);
    if (PyArray_CopyInto(Raw(inward ? corner : array), Raw(inward ? array : corner)) < 0) {
      throw nb::python_error();
    }
  }

  std::vector<Buffer> buffers_;
  std::vector<Place> places_;
};

class Packer : Layout {
 public:
  // An input has a dtype, a rank and its place, which is 0 if its elements count among the sizes.
  using Input = std::tuple<nb::object, int, size_t>;

  Packer(std::vector<Buffer> buffers, std::vector<Place> places, std::vector<Input> inputs,
         std::vector<int64_t> least, std::vector<int64_t> most, std::vector<nb::bytes> paddings,
         int32_t largest_narrow)
      : Layout(std::move(buffers), std::move(places)),
        inputs_(std::move(inputs)),
        least_(std::move(least)),
        most_(std::move(most)),
        largest_narrow_(largest_narrow) {
    if (least_.size() != most_.size() || CellsAt(0) != most_.size() + 1) Misuse();
    if (paddings.size() != buffers_.size()) Misuse();
    for (size_t i = 0; i < buffers_.size(); ++i) {
      paddings_.emplace_back(View(paddings[i]));
      if (paddings_[i].size() != size_t(PyDataType_ELSIZE(Descr(std::get<0>(buffers_[i]))))) Misuse();
    }
    for (const auto& [dtype, rank, place] : inputs_) {
      if (!PyArray_DescrCheck(dtype.ptr()) || place >= places_.size()) Misuse();
      if (!place) continue;
      if (CapacitiesAt(place).size() != size_t(rank)) Misuse();
      if (!PyArray_EquivTypes(Descr(dtype), Descr(DtypeAt(place))) && !Narrows(dtype, place)) Misuse();
    }
  }

  bool Fits(const nb::list& arrays) const { return Measure(arrays, nullptr); }

  void operator()(const nb::list& arrays, int64_t seed, const nb::list& buffers) const {
    if (!AreLaidOut(buffers, NPY_ARRAY_CARRAY)) Misuse();
    auto* sizes = reinterpret_cast<int64_t*>(DataAt(buffers, 0));
    // Copying may let other threads run, so the arrays are held apart from the caller's list.
    auto held = nb::steal<nb::list>(Checked(PySequence_List(arrays.ptr())));
    if (!Measure(held, sizes)) throw nb::value_error("the request does not fit the layout");
    sizes[most_.size()] = seed;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const size_t place = std::get<2>(inputs_[i]);
      if (!place) continue;
      nb::object array = AsArray(held[i]);
      Pad(buffers, place, Leads(array, place) ? PyArray_SIZE(Raw(array)) : 0);
      Copy(array, buffers, place, true);
    }
  }

 private:
  // NumPy gives a scalar in place of an array of rank 0.
  static nb::object AsArray(nb::handle x) {
    if (PyArray_Check(x.ptr()) || !PyArray_IsScalar(x.ptr(), Generic)) return nb::borrow(x);
    return nb::steal(Checked(PyArray_FromScalar(x.ptr(), nullptr)));
  }

  // Whether the axes of all inputs, and then the elements of shapes, fit. Lists them in `sizes`.
  bool Measure(const nb::list& arrays, int64_t* sizes) const {
    size_t count = 0;
    auto take = [&](int64_t size) {
      if (count == most_.size() || size < least_[count] || size > most_[count]) return false;
      if (sizes) sizes[count] = size;
      ++count;
      return true;
    };
    if (arrays.size() != inputs_.size()) return false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [dtype, rank, place] = inputs_[i];
      nb::object array = AsArray(arrays[i]);
      if (!Holds(array, dtype) || PyArray_NDIM(Raw(array)) != rank) return false;
      for (int axis = 0; axis < rank; ++axis) {
        npy_intp size = PyArray_DIM(Raw(array), axis);
        if (!take(size) || (place && size > CapacitiesAt(place)[axis])) return false;
      }
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [dtype, rank, place] = inputs_[i];
      if (place && !Narrows(dtype, place)) continue;
      auto held = Array<int64_t>::From(arrays[i]);
      std::span<const int64_t> elements(held.data(), held.size());
      if (place ? !AreSmall(elements) : !std::ranges::all_of(elements, take)) return false;
    }
    return count == most_.size();
  }

  bool Narrows(nb::handle dtype, size_t place) const {
    return PyArray_EquivTypenums(Descr(dtype)->type_num, NPY_INT64) &&
           Descr(DtypeAt(place))->type_num == NPY_INT32;
  }

  // With no branch, and no comparison that would keep the loop from using vectors.
  bool AreSmall(std::span<const int64_t> elements) const {
    uint64_t signs = 0;
    for (uint64_t x : elements) signs |= (largest_narrow_ + x) | (largest_narrow_ - x);
    return !(signs >> 63);
  }

  // Fills the cells of a place from `first` on.
  void Pad(const nb::list& buffers, size_t place, size_t first) const {
    const std::string& padding = paddings_[std::get<0>(places_[place])];
    char* data = DataAt(buffers, place);
    const size_t cells = CellsAt(place), width = padding.size();
    if (padding.find_first_not_of('\0') == std::string::npos) {
      if (first < cells) std::memset(data + first * width, 0, (cells - first) * width);
    } else {
      for (size_t i = first; i < cells; ++i) padding.copy(data + i * width, width);
    }
  }

  std::vector<Input> inputs_;
  std::vector<int64_t> least_, most_;
  uint64_t largest_narrow_;
  std::vector<std::string> paddings_;
};

class Unpacker : Layout {
 public:
  // `flags` are the words of the status that must be 0. `lengths` has, for each axis of each
  // output, the word that holds its length, or -1 if it is not padded.
  Unpacker(std::vector<Buffer> buffers, std::vector<Place> places, std::vector<size_t> flags,
           std::vector<Dims> lengths)
      : Layout(std::move(buffers), std::move(places)),
        flags_(std::move(flags)),
        lengths_(std::move(lengths)) {
    if (lengths_.size() + 1 != places_.size()) Misuse();
    for (size_t flag : flags_) {
      if (flag >= CellsAt(0)) Misuse();
    }
    for (size_t i = 0; i < lengths_.size(); ++i) {
      if (lengths_[i].size() != CapacitiesAt(i + 1).size()) Misuse();
      for (npy_intp word : lengths_[i]) {
        if (word >= npy_intp(CellsAt(0))) Misuse();
      }
    }
  }

  nb::object operator()(const nb::list& buffers) const {
    if (!AreLaidOut(buffers, NPY_ARRAY_CARRAY_RO)) Misfit();
    const auto* status = reinterpret_cast<const int64_t*>(DataAt(buffers, 0));
    for (size_t flag : flags_) {
      if (status[flag]) return nb::none();
    }
    nb::list outputs;
    for (size_t i = 0; i < lengths_.size(); ++i) {
      Dims dims = CapacitiesAt(i + 1);
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        if (lengths_[i][axis] < 0) continue;
        int64_t length = status[lengths_[i][axis]];
        if (length < 0 || length > dims[axis]) Misfit();
        dims[axis] = length;
      }
      nb::object output = Make(DtypeAt(i + 1), dims, nullptr, nullptr);
      Copy(output, buffers, i + 1, false);
      outputs.append(output);
    }
    return outputs;
  }

 private:
  [[noreturn]] static void Misfit() { throw nb::value_error("the results do not fit the layout"); }

  std::vector<size_t> flags_;
  std::vector<Dims> lengths_;
};

}  // namespace

void DefinePacking(nb::module_& module) {
  using Sizes = std::vector<int64_t>;
  nb::class_<Packer>(module, "Packer")
      .def(nb::init<std::vector<Buffer>, std::vector<Place>, std::vector<Packer::Input>, Sizes, Sizes,
                    std::vector<nb::bytes>, int32_t>())
      .def("fits", &Packer::Fits)
      .def("__call__", &Packer::operator());
  nb::class_<Unpacker>(module, "Unpacker")
      .def(nb::init<std::vector<Buffer>, std::vector<Place>, std::vector<size_t>, std::vector<Dims>>())
      .def("__call__", &Unpacker::operator());
}

}  // namespace text
