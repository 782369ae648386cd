// Scoring rows with an ensemble of decision trees, for the kernel and for the step of a plan.
// converter/ir/ops/trees.py describes the tables. Whatever they hold, no access leaves them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

namespace forest {

using std::int64_t, std::uint16_t, std::uint32_t, std::uint64_t;

enum Aggregate { kSum, kMin, kMax };

constexpr int64_t kSplitWords = 5;
constexpr int64_t kMostRows = 64;  // In one call of `score`.

inline uint32_t order_key(uint32_t bits) {
  constexpr uint32_t kZero = 1u << 31, kInfinity = 0x7F800000;
  const uint32_t magnitude = bits & ~kZero;
  return magnitude > kInfinity ? 0 : bits >= kZero ? kZero - magnitude : kZero + magnitude;
}

template <class T>
struct Forest {
  const uint32_t *splits, *roots;
  const T* leaves;
  int64_t split_count, groups, trees, leaf_count, width, features, depth;
  Aggregate aggregate;

  bool valid() const {
    return features > 0 && features <= UINT32_MAX && leaf_count > 0 && split_count <= INT32_MAX;
  }

  // `x` has the bits of the floats, `keys` is room for as many, and `out` gets groups * width
  // numbers for each row.
  void score(const uint32_t* x, int64_t rows, uint32_t* keys, T* out) const {
    // The commonest case is worth a copy without the arithmetic for rows.
    rows == 1 ? score_rows(x, std::integral_constant<int64_t, 1>{}, keys, out)
              : score_rows(x, rows, keys, out);
  }

 private:
  static constexpr int64_t kWalks = 1024;  // That go down together.

  // One row on its way down one tree.
  struct Walk {
    uint32_t place;
    uint16_t number, row;
  };

  void score_rows(const uint32_t* x, auto rows, uint32_t* keys, T* out) const {
    constexpr T kInfinity = std::numeric_limits<T>::infinity();
    std::fill_n(out, rows * groups * width,
                aggregate == kSum ? 0 : aggregate == kMin ? kInfinity : -kInfinity);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t f = 0; f < features; ++f) keys[f * rows + row] = order_key(*x++);
    }
    uint32_t reached[kWalks];
    for (int64_t first = 0; first < groups * trees; first += kWalks / rows) {
      const int64_t last = std::min(first + kWalks / rows, groups * trees);
      descend(keys, rows, first, last, reached);
      for (int64_t tree = first, end; tree < last; tree = end) {
        const int64_t group = tree / trees;
        end = std::min(last, (group + 1) * trees);
        const auto gather = [&](auto combine) {
          collect(reached + (tree - first) * rows, end - tree, rows, out + group * width, combine);
        };
        if (aggregate == kSum) gather([](T a, T b) { return a + b; });
        if (aggregate == kMin) gather([](T a, T b) { return b < a || b != b ? b : a; });
        if (aggregate == kMax) gather([](T a, T b) { return b > a || b != b ? b : a; });
      }
    }
  }

  // Each round takes one step of every walk that has not ended. So no step waits for the one before,
  // no branch depends on the data, and a shallow leaf costs less than a deep one.
  void descend(const uint32_t* keys, auto rows, int64_t first, int64_t last,
               uint32_t* __restrict reached) const {
    constexpr bool kOneRow = !std::is_integral_v<decltype(rows)>;
    const uint32_t count = split_count, last_feature = features - 1;
    Walk lists[2][kWalks], *walks = lists[0], *next = lists[1];
    int64_t walking = 0;
    for (int64_t tree = first, number = 0; tree < last; ++tree) {
      for (int64_t row = 0; row < rows; ++row, ++number) {
        reached[number] = roots[tree];
        walks[walking] = {roots[tree], static_cast<uint16_t>(number), static_cast<uint16_t>(row)};
        walking += roots[tree] < count;
      }
    }
    for (int64_t round = 0; walking && round < depth; ++round, std::swap(walks, next)) {
      int64_t kept = 0;
#pragma GCC unroll 4
      for (int64_t i = 0; i < walking; ++i) {
        const Walk walk = walks[i];
        const uint32_t* split = splits + walk.place * kSplitWords;
        const uint32_t key = keys[std::min(split[0], last_feature) * rows + (kOneRow ? 0 : walk.row)];
        const uint32_t place = split[3 + (key - split[1] > split[2])];
        reached[walk.number] = place;
        next[kept] = walk;
        next[kept].place = place;
        kept += place < count;
      }
      walking = kept;
    }
  }

  // In the order of the trees, on which the rounding of a sum depends.
  void collect(const uint32_t* reached, int64_t tree_count, auto rows, T* out, auto combine) const {
    const uint32_t first_leaf = split_count, last_leaf = std::min<int64_t>(leaf_count - 1, INT32_MAX);
    for (int64_t row = 0; row < rows; ++row, out += groups * width) {
      const auto leaf = [&](int64_t tree) {
        return leaves + std::min(reached[tree * rows + row] - first_leaf, last_leaf) * width;
      };
      if (width == 1) {
        T total = *out;
        for (int64_t tree = 0; tree < tree_count; ++tree) total = combine(total, *leaf(tree));
        *out = total;
        continue;
      }
      for (int64_t tree = 0; tree < tree_count; ++tree) {
        std::transform(out, out + width, leaf(tree), out, combine);
      }
    }
  }
};

}  // namespace forest
