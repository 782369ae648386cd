// What a kernel sees of a custom call. Only module.cc includes XLA's headers, which are slow to
// compile. The Python side of each kernel, in jax_kernels/padded, documents what it computes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <type_traits>

namespace sparsejit {

using std::int64_t;
using std::uint64_t;

// Operands that contradict each other fail the call. Bad values in them give a Status.
inline void require(bool holds) {
  if (!holds) [[unlikely]]
    throw std::invalid_argument("operands have the wrong shapes or types");
}

enum class Type { kInt32, kInt64, kUInt8, kFloat16, kBFloat16, kFloat32, kFloat64, kOther };

// A dense, row-major buffer.
struct Array {
  std::byte* data;
  std::span<const int64_t> shape;
  int64_t item_bytes;
  Type type;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t dim(int64_t axis) const {
    require(axis < rank());
    return shape[axis];
  }
  // The elements in a slice that fixes the first `depth` axes.
  int64_t size(int64_t depth = 0) const {
    require(depth <= rank());
    int64_t product = 1;
    for (int64_t size : shape.subspan(depth))
      require(!__builtin_mul_overflow(product, size, &product));
    return product;
  }
  int64_t bytes(int64_t depth = 0) const { return size(depth) * item_bytes; }

  // The elements, of which there must be `count`.
  template <class T>
  T* as(int64_t count) const {
    require(item_bytes == sizeof(T) && size() == count);
    return reinterpret_cast<T*>(data);
  }
  // The bytes, which must be `rows` rows of `row_bytes`.
  std::byte* as_rows(int64_t rows, int64_t row_bytes) const {
    int64_t total;
    require(!__builtin_mul_overflow(rows, row_bytes, &total) && bytes() == total);
    return data;
  }
};

// Calls f with a zero of the array's element type.
template <class F>
auto with_index_type(const Array& array, F f) {
  if (array.type == Type::kInt32) return f(std::int32_t{});
  require(array.type == Type::kInt64);
  return f(int64_t{});
}

template <class F>
auto with_float_type(const Array& array, F f) {
  if (array.type == Type::kFloat32) return f(float{});
  require(array.type == Type::kFloat64);
  return f(double{});
}

template <class F>
auto with_number_type(const Array& array, F f) {
  const bool floats = array.type == Type::kFloat32 || array.type == Type::kFloat64;
  return floats ? with_float_type(array, f) : with_index_type(array, f);
}

// Calls f with `value`, as a compile-time constant if it is one of those listed.
template <int64_t... Common, class F>
void with_constant(int64_t value, F f) {
  if (!((value == Common && (f(std::integral_constant<int64_t, Common>{}), true)) || ...)) f(value);
}

// A valid length, clamped to its capacity.
inline int64_t read_length(const Array& scalar, int64_t capacity) {
  return with_index_type(
      scalar, [&]<class I>(I) { return std::clamp<int64_t>(*scalar.as<I>(1), 0, capacity); });
}

inline void write_integers(const Array& out, std::initializer_list<int64_t> values) {
  with_index_type(out, [&]<class I>(I) {
    std::copy(values.begin(), values.end(), out.as<I>(std::ssize(values)));
  });
}

// The same numbers as in jax_kernels/padded/status.py.
enum class Code {
  kOk = 0,
  kIndex = 1,
  kWrappedIndex = 2,
  kRow = 3,
  kUnsorted = 4,
  kRepeated = 5,
  kNegativeSize = 6,
  kNegativeNewSize = 7,
  kTwoInferred = 8,
  kTooManyCells = 9,
  kZeroAndInferred = 10,
  kIndivisible = 11,
  kCellsDiffer = 12,
  kEntriesWithoutCells = 13,
  kPointer = 14,
  kSlot = 17,
};

struct Status {
  Code code = Code::kOk;
  int64_t position = 0, value = 0, limit = 0;

  bool ok() const { return code == Code::kOk; }
  // Keeps the failure at the lowest position; of two at one position, the one reported first.
  void report(const Status& other) {
    if (!other.ok() && (ok() || other.position < position)) *this = other;
  }
  void write(const Array& out) const {
    write_integers(out, {static_cast<int64_t>(code), position, value, limit});
  }
};

class Call {
 public:
  explicit Call(int64_t mode) : mode(mode) {}
  virtual Array operand(int64_t place) const = 0;
  virtual Array result(int64_t place) const = 0;
  virtual int64_t threads() const = 0;
  // Runs task(argument) on XLA's thread pool, some time later.
  virtual void schedule(void (*task)(void*), void* argument) const = 0;

  const int64_t mode;  // The kernel's static options.

 protected:
  ~Call() = default;
};

void arg_extreme(const Call&);
void bag_winners(const Call&);
void csr_transpose(const Call&);
void cumulative(const Call&);
void dense(const Call&);
void embedding_bag(const Call&);
void fill_empty_rows(const Call&);
void gather_nd(const Call&);
void grouped_bag(const Call&);
void sampled_dots(const Call&);
void products(const Call&);
void scatter_nd(const Call&);
void search_sorted(const Call&);
void sparse_product_cells(const Call&);
void sparse_product_offsets(const Call&);
void sparse_product_sums(const Call&);
void sparse_reorder(const Call&);
void sparse_reshape(const Call&);
void to_dense(const Call&);
void top_k(const Call&);
void top_dense(const Call&);
void tree_ensemble(const Call&);
void true_positions(const Call&);
void unique(const Call&);
void unwritten(const Call&);

}  // namespace sparsejit
