#include <cstring>
#include <functional>
#include <mutex>

#include "machine.h"

namespace sparsejit {
namespace {

enum class Policy { kError, kWrap, kIgnore, kCount };
enum class Reduction { kReplace, kAdd, kMul, kMin, kMax };

// Turns coordinates into row numbers of a dense array whose indexed axes are flattened.
class Locator {
 public:
  // The operands from `count_place` on are the count, then one limit per indexed axis.
  Locator(const Call& call, const Array& dense, const Array& indices, int64_t count_place,
          Policy policy)
      : indices_(indices), policy_(policy), depth_(indices.dim(1)), axes_(depth_) {
    dense_ = dense.data;
    prefetch_step_ = dense.bytes(depth_) <= kCacheLine ? dense.bytes(depth_) : 0;
    with_index_type(indices, [&]<class I>(I) { indices.as<I>(capacity() * depth_); });
    count_ = read_length(call.operand(count_place), capacity());
    for (int64_t axis = 0; axis < depth_; ++axis) {
      const int64_t size = dense.dim(axis);
      const int64_t limit = read_length(call.operand(count_place + 1 + axis), size);
      axes_[axis] = {size, limit, policy == Policy::kWrap ? limit : 0};
    }
  }

  int64_t capacity() const { return indices_.shape[0]; }
  int64_t count() const { return count_; }
  int64_t depth() const { return depth_; }
  int64_t limit(int64_t axis) const { return axes_[axis].limit; }

  // Calls f(first, rows, size) for each block of the entries in [begin, end), in order. A bad
  // entry's row is -1.
  template <class F>
  Status for_blocks(int64_t begin, int64_t end, const F& f) const {
    Status status;
    int64_t rows[kBlock];
    for (; begin < end; begin += kBlock) {
      const int64_t size = std::min(kBlock, end - begin);
      if (!locate(begin, size, rows) && status.ok() && policy_ != Policy::kIgnore) {
        status = explain(begin + (std::find(rows, rows + size, -1) - rows));
      }
      f(begin, rows, size);
    }
    return status;
  }

 private:
  struct Axis {
    int64_t size, limit, wrap;
    // At least `limit` for a bad coordinate.
    uint64_t place(int64_t coordinate) const { return coordinate + (coordinate >> 63 & wrap); }
  };

  // Returns whether all were good.
  bool locate(int64_t first, int64_t size, int64_t* __restrict rows) const {
    int64_t combined = 0;
    with_index_type(indices_, [&]<class I>(I) {
      with_constant<1, 2, 3>(depth_, [&](auto depth) {
        const I* __restrict entry = reinterpret_cast<const I*>(indices_.data) + first * depth;
        const Axis* __restrict axes = axes_.get();
        const std::byte* dense = dense_;
        const int64_t step = prefetch_step_;
        int64_t seen = 0;
        for (int64_t i = 0; i < size; ++i, entry += depth) {
          prefetch_onward(entry);
          uint64_t row = 0, bad = 0;
          for (int64_t axis = 0; axis < depth; ++axis) {
            const uint64_t place = axes[axis].place(entry[axis]);
            bad |= place >= static_cast<uint64_t>(axes[axis].limit);
            row = row * axes[axis].size + place;
          }
          seen |= rows[i] = row | -bad;
          prefetch(dense, row * step);
        }
        combined = seen;
      });
    });
    return combined >= 0;
  }

  int64_t coordinate(int64_t position, int64_t axis) const {
    return with_index_type(indices_, [&]<class I>(I) -> int64_t {
      return reinterpret_cast<const I*>(indices_.data)[position * depth_ + axis];
    });
  }

  Status explain(int64_t position) const {
    const Code code = policy_ == Policy::kWrap ? Code::kWrappedIndex : Code::kIndex;
    for (int64_t axis = 0; axis < depth_ && position < count_; ++axis) {
      const int64_t value = coordinate(position, axis);
      if (axes_[axis].place(value) >= static_cast<uint64_t>(limit(axis))) {
        return {code, position, value, limit(axis)};
      }
    }
    return {};
  }

  const Array indices_;
  const Policy policy_;
  const int64_t depth_;
  int64_t count_;
  // Narrow rows are fetched while they are located. A whole block of wide ones would not fit.
  const std::byte* dense_;
  int64_t prefetch_step_;
  Scratch<Axis> axes_;
};

template <class T>
void combine_rows(const T* __restrict updates, int64_t width, const int64_t* rows, int64_t count,
                  T* __restrict out, auto combine) {
  with_constant<1>(width, [=](auto width) {
    for (int64_t i = 0; i < count; ++i) {
      if (rows[i] < 0) continue;
      T* row = out + rows[i] * width;
      for (int64_t j = 0; j < width; ++j) row[j] = combine(row[j], updates[i * width + j]);
    }
  });
}

template <class T>
void reduce_rows(Reduction reduction, const T* updates, int64_t width, const int64_t* rows,
                 int64_t count, T* out) {
  // Integers wrap, as they do in XLA.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto apply = [=](auto combine) { combine_rows(updates, width, rows, count, out, combine); };
  switch (reduction) {
    case Reduction::kAdd: return apply([](T a, T b) { return T(Wrapping(a) + Wrapping(b)); });
    case Reduction::kMul: return apply([](T a, T b) { return T(Wrapping(a) * Wrapping(b)); });
    case Reduction::kMin: return apply([](T a, T b) { return (b < a) | (b != b) ? b : a; });
    case Reduction::kMax: return apply([](T a, T b) { return (b > a) | (b != b) ? b : a; });
    default: require(false);
  }
}

}  // namespace

// (params, indices, count, *limits) -> (out, status)
void gather_nd(const Call& call) {
  const Array params = call.operand(0);
  const Locator locator(call, params, call.operand(1), 2, static_cast<Policy>(call.mode));
  const int64_t row_bytes = params.bytes(locator.depth());
  std::byte* out = call.result(0).as_rows(locator.capacity(), row_bytes);
  Status status;
  std::mutex guard;
  const int64_t output_bytes = locator.count() * row_bytes;
  // A read of a big array misses the cache, and so costs a whole line.
  const int64_t bytes_each = std::min(params.bytes() / 4096, kCacheLine) + 2 * row_bytes + 8;
  parallel_ranges(call, locator.count(), bytes_each, [&](int64_t begin, int64_t end) {
    const Status found =
        locator.for_blocks(begin, end, [&](int64_t first, const int64_t* rows, int64_t size) {
          take_rows(params.data, row_bytes, rows, size, out + first * row_bytes, output_bytes);
        });
    if (found.ok()) return;
    const std::lock_guard lock(guard);
    status.report(found);
  });
  status.write(call.result(1));
}

// (base, indices, updates, count, *limits) -> (out, status). One thread keeps duplicates in order.
void scatter_nd(const Call& call) {
  constexpr auto kPolicies = static_cast<int64_t>(Policy::kCount);
  const auto reduction = static_cast<Reduction>(call.mode / kPolicies);
  const Array base = call.operand(0);
  const Locator locator(call, base, call.operand(1), 3, static_cast<Policy>(call.mode % kPolicies));
  const int64_t width = base.size(locator.depth()), row_bytes = base.bytes(locator.depth());
  const std::byte* updates = call.operand(2).as_rows(locator.capacity(), row_bytes);
  std::byte* out = call.result(0).as_rows(1, base.bytes());
  if (out != base.data) std::copy_n(base.data, base.bytes(), out);

  const auto write = [&](int64_t first, const int64_t* rows, int64_t size) {
    const std::byte* block = updates + first * row_bytes;
    if (reduction == Reduction::kReplace) {
      return put_rows(block, row_bytes, row_bytes, rows, size, out);
    }
    with_number_type(base, [&]<class T>(T) {
      reduce_rows(reduction, reinterpret_cast<const T*>(block), width, rows, size,
                  reinterpret_cast<T*>(out));
    });
  };
  locator.for_blocks(0, locator.count(), write).write(call.result(1));
}

// (indices, values, default, count, *limits) -> (dense, status). The mode says to check the order.
void to_dense(const Call& call) {
  const Array dense = call.result(0), values = call.operand(1);
  const Locator locator(call, dense, call.operand(0), 3, Policy::kError);
  require(locator.depth() == dense.rank());
  const int64_t item_bytes = dense.item_bytes, step = values.rank() ? item_bytes : 0;
  values.as_rows(values.rank() ? locator.capacity() : 1, item_bytes);
  const std::byte* fill = call.operand(2).as_rows(1, item_bytes);

  const int64_t cells = dense.rank() ? locator.limit(0) * dense.size(1) : 1;
  parallel_ranges(call, cells, item_bytes, [&](int64_t begin, int64_t end) {
    fill_rows(fill, item_bytes, end - begin, dense.data + begin * item_bytes);
  });

  Status order;
  int64_t previous = -1;
  const auto write = [&](int64_t first, const int64_t* rows, int64_t size) {
    put_rows(values.data + first * step, item_bytes, step, rows, size, dense.data);
    // Row numbers order good entries as their coordinates do. A bad one is reported as such.
    for (int64_t i = 0; call.mode && order.ok() && i < size; previous = rows[i++]) {
      if (rows[i] > previous) [[likely]]
        continue;
      order = {rows[i] == previous ? Code::kRepeated : Code::kUnsorted, first + i};
    }
  };
  Status status = locator.for_blocks(0, locator.count(), write);
  status.report(order);
  status.write(call.result(1));
}

}  // namespace sparsejit
