#include <utility>

#include "machine.h"

namespace sparsejit {
namespace {

// A counting sort by row, in which an empty row takes one slot.
template <class I, class Position>
void fill(const Call& call) {
  const Array indices = call.operand(0), values = call.operand(1), empty_rows = call.result(2);
  const int64_t capacity = indices.dim(0), rank = indices.dim(1), row_capacity = empty_rows.dim(0);
  const int64_t room = capacity + row_capacity, value_bytes = values.item_bytes;
  const int64_t count = read_length(call.operand(3), capacity);
  const int64_t num_rows = read_length(call.operand(4), row_capacity);
  require(rank > 0);
  const I* in = indices.as<I>(capacity * rank);
  const std::byte* in_values = values.as_rows(capacity, value_bytes);
  const std::byte* filler = call.operand(2).as_rows(1, value_bytes);
  I* out = reinterpret_cast<I*>(call.result(0).as_rows(room, rank * sizeof(I)));
  std::byte* out_values = call.result(1).as_rows(room, value_bytes);
  auto* empty = empty_rows.as<std::uint8_t>(row_capacity);
  Position* moved_to = call.result(3).as<Position>(capacity);
  const auto good = [=](I row) { return uint64_t(row) < uint64_t(num_rows); };

  Status status;
  const Scratch<int64_t> cursors(num_rows);
  std::fill_n(cursors.get(), num_rows, 0);
  for (int64_t i = 0; i < count; ++i) {
    const I row = in[i * rank];
    good(row) ? void(++cursors[row]) : status.report({Code::kRow, i, row, num_rows});
  }

  int64_t total = 0;
  for (int64_t row = 0; row < num_rows; ++row) {
    const int64_t entries = std::exchange(cursors[row], total);
    empty[row] = entries == 0;
    if (entries == 0) {
      std::fill_n(out + total * rank, rank, 0);
      out[total * rank] = static_cast<I>(row);
      std::copy_n(filler, value_bytes, out_values + total * value_bytes);
    }
    total += std::max<int64_t>(entries, 1);
  }
  std::fill(empty + num_rows, empty + row_capacity, 0);

  const int64_t entry_bytes = rank * sizeof(I);
  int64_t slots[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    for (int64_t i = 0; i < size; ++i) {
      const I row = in[(first + i) * rank];
      slots[i] = good(row) ? cursors[row]++ : -1;
      moved_to[first + i] = static_cast<Position>(std::max<int64_t>(slots[i], 0));
    }
    put_rows(indices.data + first * entry_bytes, entry_bytes, entry_bytes, slots, size,
             reinterpret_cast<std::byte*>(out));
    put_rows(in_values + first * value_bytes, value_bytes, value_bytes, slots, size, out_values);
  }
  write_integers(call.result(4), {total});
  status.write(call.result(5));
}

}  // namespace

// (indices, values, default, count, num_rows) -> (indices, values, empty, moved_to, total, status)
void fill_empty_rows(const Call& call) {
  with_index_type(call.operand(0), [&]<class I>(I) {
    with_index_type(call.result(3), [&]<class Position>(Position) { fill<I, Position>(call); });
  });
}

}  // namespace sparsejit
