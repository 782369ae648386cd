#include <bit>
#include <limits>

#include "machine.h"

namespace sparsejit {
namespace {

// Division by a fixed positive number, as a multiplication by its reciprocal (Granlund and
// Montgomery), which is exact for dividends below 2**63.
struct Divisor {
  int64_t value;
  uint64_t reciprocal;
  int shift;

  static Divisor of(int64_t value) {
    const int shift = std::bit_width(static_cast<uint64_t>(value - 1));
    const __uint128_t scaled = __uint128_t{1} << (63 + shift);
    return {value, static_cast<uint64_t>((scaled + value - 1) / value), shift};
  }
  int64_t divide(int64_t dividend) const {
    if (dividend < 0) [[unlikely]]
      return dividend / value;
    const uint64_t doubled = static_cast<uint64_t>(dividend) << 1;
    return static_cast<uint64_t>(__uint128_t{reciprocal} * doubled >> 64) >> shift;
  }
};

// Fills in `resolved`, which is `wanted` with its -1 inferred, and `cells`.
template <class I>
Status resolve(std::span<const I> shape, std::span<const I> wanted, I* resolved, I& cells) {
  bool overflowed = false;
  cells = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] < 0) return {Code::kNegativeSize, axis, shape[axis]};
    overflowed |= __builtin_mul_overflow(cells, shape[axis], &cells);
  }
  for (int64_t axis = 0; axis < std::ssize(wanted); ++axis) {
    if (wanted[axis] < -1) return {Code::kNegativeNewSize, axis, wanted[axis]};
  }
  I given = 1, *inferred = nullptr;
  for (int64_t axis = 0; axis < std::ssize(wanted); ++axis) {
    resolved[axis] = wanted[axis];
    if (wanted[axis] != -1) {
      overflowed |= __builtin_mul_overflow(given, wanted[axis], &given);
    } else if (inferred) {
      return {Code::kTwoInferred, axis};
    } else {
      inferred = resolved + axis;
    }
  }
  if (overflowed) return {Code::kTooManyCells, 0, 0, std::numeric_limits<I>::max()};
  if (!inferred) return given == cells ? Status{} : Status{Code::kCellsDiffer, 0, cells, given};
  if (given == 0) return {Code::kZeroAndInferred};
  if (cells % given != 0) return {Code::kIndivisible, 0, cells, given};
  *inferred = cells / given;
  return {};
}

template <class I>
void move_entries(const I* __restrict in, auto rank, const I* __restrict shape, I* __restrict out,
                  auto new_rank, const Divisor* __restrict new_shape, int64_t count) {
  for (int64_t i = 0; i < count; ++i, in += rank, out += new_rank) {
    prefetch_onward(in);
    prefetch_onward(out);
    std::make_unsigned_t<I> wrapping = 0;
    for (int64_t axis = 0; axis < rank; ++axis) wrapping = wrapping * shape[axis] + in[axis];
    int64_t flat = static_cast<I>(wrapping);
    for (int64_t axis = new_rank - 1; axis > 0; --axis) {
      const int64_t quotient = new_shape[axis].divide(flat);
      out[axis] = static_cast<I>(flat - quotient * new_shape[axis].value);
      flat = quotient;
    }
    out[0] = static_cast<I>(flat);
  }
}

template <class I>
void reshape(const Call& call) {
  const Array indices = call.operand(0), wanted = call.operand(2);
  const int64_t capacity = indices.dim(0), rank = indices.dim(1), new_rank = wanted.dim(0);
  const int64_t count = read_length(call.operand(3), capacity);
  const I* in = indices.as<I>(capacity * rank);
  const std::span<const I> shape(call.operand(1).as<I>(rank), rank);
  I* out = reinterpret_cast<I*>(call.result(0).as_rows(capacity, new_rank * sizeof(I)));
  I* new_shape = call.result(1).as<I>(new_rank);

  I cells;
  Status status = resolve<I>(shape, {wanted.as<I>(new_rank), size_t(new_rank)}, new_shape, cells);
  const bool unchanged =
      status.ok() && std::equal(shape.begin(), shape.end(), new_shape, new_shape + new_rank);
  if (status.ok() && !unchanged && cells == 0 && count > 0) {
    status = {Code::kEntriesWithoutCells, 0, count};
  }
  status.write(call.result(2));
  if (!status.ok()) {
    std::fill_n(new_shape, new_rank, static_cast<I>(call.mode));
    std::fill_n(out, count * new_rank, static_cast<I>(call.mode));
    return;
  }
  if (count == 0 || new_rank == 0) return;

  Scratch<Divisor> divisors(new_rank);
  for (int64_t axis = 1; axis < new_rank && !unchanged; ++axis) {
    divisors[axis] = Divisor::of(new_shape[axis]);
  }
  parallel_ranges(call, count, (rank + new_rank) * sizeof(I), [&](int64_t begin, int64_t end) {
    const I* from = in + begin * rank;
    I* to = out + begin * new_rank;
    if (unchanged) return void(std::copy_n(from, (end - begin) * rank, to));
    with_constant<2, 3>(rank, [&](auto rank) {
      with_constant<1, 2, 3>(new_rank, [&](auto new_rank) {
        move_entries(from, rank, shape.data(), to, new_rank, divisors.get(), end - begin);
      });
    });
  });
}

}  // namespace

// (indices, shape, new_shape, count) -> (indices, shape, status). The mode is the failure value.
void sparse_reshape(const Call& call) {
  with_index_type(call.operand(0), [&]<class I>(I) { reshape<I>(call); });
}

}  // namespace sparsejit
