// Ensembles of decision trees.
#include <bit>
#include <limits>

#include "machine.h"

namespace sparsejit {
namespace {

using std::uint32_t;

struct Split {
  uint32_t feature, low, span, children[2];
};

enum Aggregate { kSum, kMin, kMax };

constexpr int64_t kWalks = 1024;  // That go down together.
constexpr int64_t kMostRows = 64;

uint32_t order_key(uint32_t bits) {
  constexpr uint32_t kZero = 1u << 31, kInfinity = 0x7F800000;
  const uint32_t magnitude = bits & ~kZero;
  return magnitude > kInfinity ? 0 : bits >= kZero ? kZero - magnitude : kZero + magnitude;
}

struct Forest {
  const Split* splits;
  uint32_t split_count;
  int64_t depth;

  // Takes each of `places` down to a leaf. Walk i is for row i % 2^shift, and `keys` has that many
  // for each feature. Every round takes one step of each walk that has not ended, with no branch to
  // mispredict, and no step waits for the one before.
  void descend(const uint32_t* keys, uint32_t last_feature, int shift, uint32_t* places,
               int64_t walks) const {
    const uint32_t row_mask = (1u << shift) - 1;
    uint16_t walking[kWalks];
    int64_t count = 0;
    for (int64_t i = 0; i < walks; ++i) {
      walking[count] = i;
      count += places[i] < split_count;
    }
    for (int64_t round = 0; count && round < depth; ++round) {
      int64_t kept = 0;
      for (int64_t j = 0; j < count; ++j) {
        const uint32_t i = walking[j];
        const Split& split = splits[places[i]];
        const uint64_t feature = std::min(split.feature, last_feature);
        const uint32_t key = keys[(feature << shift) + (i & row_mask)];
        const uint32_t next = split.children[key - split.low > split.span];
        places[i] = next;
        walking[kept] = i;
        kept += next < split_count;
      }
      count = kept;
    }
  }
};

template <Aggregate How, class T>
T combined(T total, T value) {
  if constexpr (How == kSum) return total + value;
  return value != value || (How == kMin ? value < total : value > total) ? value : total;
}

template <Aggregate How, class T>
void score(const Call& call) {
  const Array input = call.operand(0), table = call.operand(1);
  const int64_t all_rows = input.dim(0), features = input.dim(1), split_count = table.dim(0);
  const int64_t groups = call.operand(2).dim(0), trees = call.operand(2).dim(1);
  const int64_t leaf_count = call.operand(3).dim(0), width = call.operand(3).dim(1);
  require(features > 0 && features < 1ll << 32 && leaf_count > 0 && split_count < 1ll << 31);
  const uint32_t* x = input.as<uint32_t>(all_rows * features);
  const uint32_t* roots = call.operand(2).as<uint32_t>(groups * trees);
  const T* leaves = call.operand(3).as<T>(leaf_count * width);
  require(call.result(0).dim(0) == all_rows && call.result(0).dim(1) == groups * width);
  T* out = call.result(0).as<T>(all_rows * groups * width);
  const Forest forest{reinterpret_cast<const Split*>(table.as<uint32_t>(split_count * 5)),
                      static_cast<uint32_t>(split_count), call.mode >> 2};
  const int64_t rows = read_length(call.operand(4), all_rows);
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  std::fill_n(out, rows * groups * width, How == kSum ? 0 : How == kMin ? kInfinity : -kInfinity);

  const int64_t threads =
      std::clamp<int64_t>(call.threads(), 1, count_tasks(call, rows * groups * trees * 64));
  const int64_t blocks = (rows + kMostRows - 1) / kMostRows;
  const int64_t room = features * std::min<int64_t>(kMostRows, std::bit_ceil<uint64_t>(rows));
  const Scratch<uint32_t> memory(threads * room);
  std::atomic<int64_t> next = 0;
  parallel_tasks(call, threads, [&](int64_t thread) {
    uint32_t* keys = memory.get() + thread * room;
    uint32_t places[kWalks];
    for (int64_t block; (block = next++) < blocks;) {
      const int64_t first = block * kMostRows, count = std::min(kMostRows, rows - first);
      const int shift = std::bit_width<uint64_t>(count - 1);
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t f = 0; f < features; ++f) {
          keys[(f << shift) + row] = order_key(x[(first + row) * features + f]);
        }
      }
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t tree = 0; tree < trees; tree += kWalks >> shift) {
          const int64_t together = std::min(kWalks >> shift, trees - tree);
          for (int64_t i = 0; i < together << shift; ++i) {
            places[i] = (i & ((1 << shift) - 1)) < count ? roots[group * trees + tree + (i >> shift)] : ~0u;
          }
          forest.descend(keys, features - 1, shift, places, together << shift);
          for (int64_t row = 0; row < count; ++row) {
            for (int64_t j = 0; j < width; ++j) {
              T& total = out[((first + row) * groups + group) * width + j];
              T sum = total;
              for (int64_t t = 0; t < together; ++t) {
                const int64_t leaf = std::min<int64_t>(
                    places[(t << shift) + row] - forest.split_count, leaf_count - 1);
                sum = combined<How>(sum, leaves[leaf * width + j]);
              }
              total = sum;
            }
          }
        }
      }
    }
  });
}

}  // namespace

// (x, splits, roots, leaves, rows) -> scores. The mode is the depth * 4 + the aggregate.
void tree_ensemble(const Call& call) {
  with_float_type(call.operand(3), [&]<class T>(T) {
    const int64_t how = call.mode & 3;
    how == kSum ? score<kSum, T>(call) : how == kMin ? score<kMin, T>(call) : score<kMax, T>(call);
  });
}

}  // namespace sparsejit
