#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "machine.h"

namespace sparsejit {
namespace {

// A big matrix is first split into at most this many bands of columns: few enough that a core can
// write to all of them at once, and enough that one band can then be sorted in its cache.
constexpr int kBandBits = 7;
constexpr int64_t kBands = 1 << kBandBits;

template <class I, class Value>
struct Matrix {
  I *indptr, *indices;
  Value* values;
  int64_t rows;

  // Calls f(column, row, value) for the entries in [begin, end).
  void for_each(int64_t begin, int64_t end, auto f) const {
    const auto [pointers, columns, stored, num_rows] = *this;
    int64_t row = std::upper_bound(pointers, pointers + num_rows, begin) - pointers - 1;
    for (int64_t i = begin; i < end; ++row) {
      for (const int64_t stop = std::min<int64_t>(pointers[row + 1], end); i < stop; ++i) {
        f(columns[i], row, stored[i]);
      }
    }
  }
};

template <class I>
Status check_pointers(const I* indptr, int64_t rows, int64_t count) {
  for (int64_t row = 0; row <= rows; ++row) {
    const int64_t lowest = row == rows ? count : row ? indptr[row - 1] : 0;
    const bool bad = indptr[row] < lowest || indptr[row] > count || (row == 0 && indptr[0] != 0);
    if (bad) [[unlikely]]
      return {Code::kPointer, row, indptr[row], count};
  }
  return {};
}

template <class I>
Status check_columns(const I* indices, int64_t count, int64_t columns) {
  for (int64_t i = 0; i < count; ++i) {
    if (uint64_t(indices[i]) >= uint64_t(columns)) return {Code::kIndex, i, indices[i], columns};
  }
  return {};
}

// Turns sizes into starts. Placing the entries then moves each start on to its column's end.
template <class I>
void sizes_to_starts(I* sizes, int64_t columns, int64_t start) {
  for (int64_t column = 0; column < columns; ++column) {
    start += std::exchange(sizes[column], static_cast<I>(start));
  }
}

template <class I, class Value>
Status sort_directly(Matrix<I, Value> in, Matrix<I, Value> out, int64_t count) {
  if (const Status status = check_columns(in.indices, count, out.rows); !status.ok()) return status;
  I* cursors = out.indptr + 1;
  std::fill_n(cursors, out.rows, 0);
  for (int64_t i = 0; i < count; ++i) ++cursors[in.indices[i]];
  sizes_to_starts(cursors, out.rows, 0);
  in.for_each(0, count, [=](I column, int64_t row, Value value) {
    const I slot = cursors[column]++;
    out.indices[slot] = static_cast<I>(row);
    out.values[slot] = value;
  });
  return {};
}

// A Key holds an entry's row, and below it the `shift` bits of its column within its band.
template <class Key, class I, class Value>
Status sort_by_bands(const Call& call, int64_t tasks, Matrix<I, Value> in, Matrix<I, Value> out,
                     int64_t count, int shift) {
  struct Entry {
    Key key;
    Value value;
  };
  using Cursors = std::array<int64_t, kBands + 1>;  // The last counts the bad columns.
  const Scratch<Cursors> cursors(tasks);
  parallel_tasks(call, tasks, [=, &cursors](int64_t task) {
    Cursors sizes{};
    for (int64_t i = share(count, tasks, task), end = share(count, tasks, task + 1); i < end; ++i) {
      const uint64_t column = in.indices[i];
      ++sizes[column < uint64_t(out.rows) ? column >> shift : kBands];
    }
    cursors[task] = sizes;
  });

  Cursors band_starts;
  for (int64_t band = 0, start = 0; band <= kBands; ++band) {
    band_starts[band] = start;
    for (int64_t task = 0; task < tasks; ++task) start += std::exchange(cursors[task][band], start);
  }
  if (band_starts[kBands] != count) return check_columns(in.indices, count, out.rows);

  const Scratch<Entry> scratch(count);
  Entry* const entries = scratch.get();
  parallel_tasks(call, tasks, [=, &cursors](int64_t task) {
    std::array<Entry*, kBands> next;
    for (int64_t band = 0; band < kBands; ++band) next[band] = entries + cursors[task][band];
    in.for_each(share(count, tasks, task), share(count, tasks, task + 1),
                [&next, shift, mask = (Key{1} << shift) - 1](I column, int64_t row, Value value) {
                  Entry* slot = next[column >> shift]++;
                  prefetch(slot, kCacheLine);
                  *slot = {Key(Key(row) << shift | (column & mask)), value};
                });
  });

  parallel_tasks(call, ((out.rows - 1) >> shift) + 1, [=](int64_t band) {
    const int bits = shift;
    const Key mask = (Key{1} << bits) - 1;
    const int64_t first = band << bits, columns = std::min<int64_t>(mask + 1, out.rows - first);
    const int64_t start = band_starts[band];
    const std::span<const Entry> own(entries + start, entries + band_starts[band + 1]);
    I *const slots = out.indptr + 1 + first, *const indices = out.indices;
    Value* const values = out.values;
    std::fill_n(slots, columns, 0);
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      ++slots[own[i].key & mask];
      if (i % 8 == 0) prefetch(indices + start + i, 0), prefetch(values + start + i, 0);
    }
    sizes_to_starts(slots, columns, start);
    for (const Entry entry : own) {
      const I slot = slots[entry.key & mask]++;
      indices[slot] = static_cast<I>(entry.key >> bits);
      values[slot] = entry.value;
    }
  });
  return {};
}

template <class I, class Value>
Status sort(const Call& call, Matrix<I, Value> in, Matrix<I, Value> out, int64_t count) {
  const int64_t tasks = count_tasks(call, count * (sizeof(I) + sizeof(Value)));
  const int shift = std::max<int>(std::bit_width(uint64_t(out.rows - 1)) - kBandBits, 0);
  const int key_bits = std::bit_width(uint64_t(in.rows)) + shift;
  if (tasks == 1 || out.rows == 0 || key_bits > 64) return sort_directly(in, out, count);
  return key_bits <= 32 ? sort_by_bands<std::uint32_t>(call, tasks, in, out, count, shift)
                        : sort_by_bands<uint64_t>(call, tasks, in, out, count, shift);
}

template <class I, class Value>
void transpose(const Call& call) {
  const int64_t capacity = call.operand(1).dim(0), count = read_length(call.operand(3), capacity);
  const auto matrix = [=](const Array& indptr, const Array& indices, const Array& values) {
    const int64_t pointers = indptr.dim(0);
    require(pointers > 0);
    return Matrix<I, Value>{indptr.as<I>(pointers), indices.as<I>(capacity),
                            values.as<Value>(capacity), pointers - 1};
  };
  const auto in = matrix(call.operand(0), call.operand(1), call.operand(2));
  const auto out = matrix(call.result(0), call.result(1), call.result(2));

  Status status = check_pointers(in.indptr, in.rows, count);
  if (status.ok()) status = sort(call, in, out, count);
  const int64_t written = status.ok() ? count : 0;
  std::fill_n(out.indptr, status.ok() ? 1 : out.rows + 1, 0);
  std::fill(out.indices + written, out.indices + capacity, 0);
  std::fill(out.values + written, out.values + capacity, Value{});
  status.write(call.result(3));
}

}  // namespace

// (indptr, indices, values, count) -> (indptr, indices, values, status)
void csr_transpose(const Call& call) {
  with_index_type(call.operand(0), [&]<class I>(I) {
    switch (call.operand(2).item_bytes) {
      case 1: return transpose<I, std::uint8_t>(call);
      case 2: return transpose<I, std::uint16_t>(call);
      case 4: return transpose<I, std::uint32_t>(call);
      case 8: return transpose<I, uint64_t>(call);
      default: return transpose<I, std::array<uint64_t, 2>>(call);
    }
  });
}

}  // namespace sparsejit
