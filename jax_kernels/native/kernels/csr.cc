#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "machine.h"

namespace sparsejit {
namespace {

// A big matrix is first split into at most this many bands of columns: few enough that a core can
// write to all of them at once, and enough that one band can then be sorted in its cache.
constexpr int kBandBits = 7;
constexpr int64_t kBands = 1 << kBandBits;
// With no more columns than this, the ends of all of them stay in the cache, and bands only cost.
constexpr int64_t kFewColumns = 2048;

template <class I, class Value>
struct Matrix {
  I *indptr, *indices;
  Value* values;
  int64_t rows;
};

// Takes read(i) through each step, for i in [begin, end), eight at a time. Loads that come before
// the stores of their batch need not wait to learn whether those stores overlap them.
[[gnu::always_inline]] inline void in_batches(int64_t begin, int64_t end, auto read,
                                              auto... steps) {
  constexpr int kBatch = 8;
  const auto batch = [&]<int... k>(int64_t i, std::integer_sequence<int, k...>) {
    std::array items{read(i + k)...};
    const auto to_all = [&](auto step) { (step(items[k]), ...); };
    (to_all(steps), ...);
  };
  int64_t i = begin;
  for (; i + kBatch <= end; i += kBatch) batch(i, std::make_integer_sequence<int, kBatch>{});
  for (; i < end; ++i) batch(i, std::integer_sequence<int, 0>{});
}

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
Status check_columns(const I* indices, int64_t begin, int64_t end, int64_t columns) {
  I lowest = 0, highest = -1;
  vectorized([&] {
    I low = lowest, high = highest;
    for (int64_t i = begin; i < end; ++i) {
      low = std::min(low, indices[i]);
      high = std::max(high, indices[i]);
    }
    lowest = low, highest = high;
  });
  if (lowest >= 0 && highest < columns) return {};
  const I* bad = std::find_if(indices + begin, indices + end,
                              [=](I column) { return column < 0 || column >= columns; });
  return {Code::kIndex, bad - indices, *bad, columns};
}

// Adds the entries in [begin, end) to the sizes of their bands, which are 2**shift columns wide.
template <class I>
void count_bands(const I* indices, int64_t begin, int64_t end, int shift, I* sizes) {
  in_batches(
      begin, end, [=](int64_t i) { return indices[i] >> shift; }, [=](I band) { ++sizes[band]; });
}

// Gives each entry in [begin, end) the next slot of its band. For each block of entries it calls
// put(first, size, slots, rows).
template <class I, class Value>
void distribute(Matrix<I, Value> in, int64_t begin, int64_t end, int shift, I* cursors, auto put) {
  // Row numbers are written in runs of one length, which spares short rows a mispredicted branch.
  constexpr int64_t kRun = 16;
  I slots[kBlock], rows[kBlock + kRun];
  int64_t row = std::upper_bound(in.indptr, in.indptr + in.rows, begin) - in.indptr - 1;
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t size = std::min(kBlock, end - first);
    for (int64_t i = 0;; ++row) {
      const int64_t stop = std::min(in.indptr[row + 1] - first, size);
      for (; i < stop; i += kRun) std::fill_n(rows + i, kRun, static_cast<I>(row));
      if ((i = stop) == size) break;
    }
    in_batches(
        0, size, [&](int64_t i) { return std::pair(i, in.indices[first + i] >> shift); },
        [&](auto entry) { slots[entry.first] = cursors[entry.second]++; });
    put(first, size, slots, rows);
  }
}

// Turns sizes into starts. Placing the entries then moves each start on to its column's end.
template <class I>
void sizes_to_starts(I* sizes, int64_t columns, int64_t start) {
  for (int64_t column = 0; column < columns; ++column) {
    start += std::exchange(sizes[column], static_cast<I>(start));
  }
}

// Each task counts, and then places, its own share of the entries, with cursors of its own.
template <class I, class Value>
Status sort_directly(const Call& call, int64_t tasks, Matrix<I, Value> in, Matrix<I, Value> out,
                     int64_t count) {
  const int64_t stride = out.rows + kCacheLine;  // so that no two tasks write to one line
  std::vector<I> all_cursors(tasks * stride);
  std::vector<Status> statuses(tasks);
  parallel_tasks(call, tasks, [&](int64_t task) {
    const int64_t begin = share(count, tasks, task), end = share(count, tasks, task + 1);
    statuses[task] = check_columns(in.indices, begin, end, out.rows);
    if (statuses[task].ok()) count_bands(in.indices, begin, end, 0, &all_cursors[task * stride]);
  });
  for (const Status& status : statuses) {
    if (!status.ok()) return status;
  }
  I next = 0;
  for (int64_t column = 0; column < out.rows; ++column) {
    for (int64_t task = 0; task < tasks; ++task) {
      const I size = std::exchange(all_cursors[task * stride + column], next);
      next += size;
    }
    out.indptr[column + 1] = next;
  }
  const auto put = [=](int64_t first, int64_t size, const I* slots, const I* rows) {
    for (int64_t i = 0; i < size; ++i) {
      prefetch(out.indices + slots[i], kCacheLine), prefetch(out.values + slots[i], kCacheLine);
      out.indices[slots[i]] = rows[i];
      out.values[slots[i]] = in.values[first + i];
    }
  };
  parallel_tasks(call, tasks, [&](int64_t task) {
    const int64_t begin = share(count, tasks, task), end = share(count, tasks, task + 1);
    distribute(in, begin, end, 0, &all_cursors[task * stride], put);
  });
  return {};
}

// The key holds the entry's row, and below it the `shift` bits of its column within its band.
template <class Key, class Value>
struct Entry {
  Key key;
  Value value;
};

// Sorts the entries in [begin, end), which are those of one band, into the same range of `out`.
template <class Key, class I, class Value>
void sort_band(const Entry<Key, Value>* entries, int64_t begin, int64_t end, int64_t band,
               int shift, Matrix<I, Value> out) {
  const Key mask = (Key{1} << shift) - 1;
  const int64_t first = band << shift, columns = std::min<int64_t>(mask + 1, out.rows - first);
  I* cursors = out.indptr + 1 + first;
  std::fill_n(cursors, columns, 0);
  const auto column_of = [=](int64_t i) {
    if (i % 8 == 0) prefetch(out.indices + i, 0), prefetch(out.values + i, 0);
    return entries[i].key & mask;
  };
  in_batches(begin, end, column_of, [=](Key column) { ++cursors[column]; });
  sizes_to_starts(cursors, columns, begin);
  in_batches(
      begin, end, [=](int64_t i) { return std::pair(I{}, entries[i]); },
      [=](auto& move) { move.first = cursors[move.second.key & mask]++; },
      [=](auto& move) {
        out.indices[move.first] = static_cast<I>(move.second.key >> shift);
        out.values[move.first] = move.second.value;
      });
}

template <class Key, class I, class Value>
Status sort_by_bands(const Call& call, int64_t tasks, Matrix<I, Value> in, Matrix<I, Value> out,
                     int64_t count, int shift) {
  struct alignas(kCacheLine) Share {
    I cursors[kBands] = {};
    Status status;
  };
  std::vector<Share> shares(tasks);
  parallel_tasks(call, tasks, [&](int64_t task) {
    const int64_t begin = share(count, tasks, task), end = share(count, tasks, task + 1);
    Share& own = shares[task];
    own.status = check_columns(in.indices, begin, end, out.rows);
    if (own.status.ok()) count_bands(in.indices, begin, end, shift, own.cursors);
  });
  for (const Share& own : shares) {
    if (!own.status.ok()) return own.status;
  }

  I starts[kBands + 1] = {};
  for (int64_t band = 0; band < kBands; ++band) {
    I& next = starts[band + 1] = starts[band];
    for (Share& own : shares) next += std::exchange(own.cursors[band], next);
  }

  const Scratch<Entry<Key, Value>> scratch(count);
  const auto put = [in, shift, entries = scratch.get()](int64_t first, int64_t size, const I* slots,
                                                        const I* rows) {
    Key keys[kBlock];
    for (int64_t i = 0; i < size; ++i) {
      keys[i] = Key(rows[i]) << shift | (in.indices[first + i] & ((Key{1} << shift) - 1));
    }
    const auto read = [&](int64_t i) {
      return std::pair(entries + slots[i], Entry<Key, Value>{keys[i], in.values[first + i]});
    };
    in_batches(0, size, read, [](auto move) {
      prefetch(move.first, kCacheLine);
      *move.first = move.second;
    });
  };
  parallel_tasks(call, tasks, [&](int64_t task) {
    const int64_t begin = share(count, tasks, task), end = share(count, tasks, task + 1);
    distribute(in, begin, end, shift, shares[task].cursors, put);
  });
  parallel_tasks(call, ((out.rows - 1) >> shift) + 1, [&](int64_t band) {
    sort_band(scratch.get(), starts[band], starts[band + 1], band, shift, out);
  });
  return {};
}

template <class I, class Value>
Status sort(const Call& call, Matrix<I, Value> in, Matrix<I, Value> out, int64_t count) {
  const int64_t tasks = count_tasks(call, count * (sizeof(I) + sizeof(Value)));
  const int shift = std::max<int>(std::bit_width(uint64_t(out.rows - 1)) - kBandBits, 0);
  const int key_bits = std::bit_width(uint64_t(in.rows)) + shift;
  if (out.rows <= kFewColumns) return sort_directly(call, tasks, in, out, count);
  if (tasks == 1 || key_bits > 64) return sort_directly(call, 1, in, out, count);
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
