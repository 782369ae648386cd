// Ensembles of decision trees.
#include "../forest.h"
#include "machine.h"

namespace sparsejit {
namespace {

constexpr int64_t kBytesPerWalk = 128;  // Of a plain copy that takes as long.

template <class T>
void score(const Call& call) {
  const Array input = call.operand(0), splits = call.operand(1), roots = call.operand(2);
  const Array leaves = call.operand(3), result = call.result(0);
  require(input.rank() == 2 && splits.rank() == 2 && roots.rank() == 2 && leaves.rank() == 2);
  require(splits.dim(1) == forest::kSplitWords && (call.mode & 3) <= forest::kMax);
  const forest::Forest<T> trees{
      .splits = splits.as<std::uint32_t>(splits.size()),
      .roots = roots.as<std::uint32_t>(roots.size()),
      .leaves = leaves.as<T>(leaves.size()),
      .split_count = splits.dim(0),
      .groups = roots.dim(0),
      .trees = roots.dim(1),
      .leaf_count = leaves.dim(0),
      .width = leaves.dim(1),
      .features = input.dim(1),
      .depth = call.mode >> 2,
      .aggregate = static_cast<forest::Aggregate>(call.mode & 3),
  };
  const int64_t columns = trees.groups * trees.width;
  require(trees.valid() && result.dim(0) == input.dim(0) && result.size(1) == columns);
  const auto* x = input.as<std::uint32_t>(input.size());
  T* out = result.as<T>(result.size());
  const int64_t rows = read_length(call.operand(4), input.dim(0));
  if (!rows) return;

  const int64_t work = std::min<int64_t>(rows, 1 << 20) * roots.size() * kBytesPerWalk;
  const int64_t threads = std::clamp<int64_t>(call.threads(), 1, count_tasks(call, work));
  const int64_t each = std::min(forest::kMostRows, (rows + threads - 1) / threads);
  const Scratch<std::uint32_t> keys(threads * each * trees.features);
  std::atomic<int64_t> next = 0;
  parallel_tasks(call, threads, [&](int64_t thread) {
    for (int64_t first; (first = next.fetch_add(each)) < rows;) {
      trees.score(x + first * trees.features, std::min(each, rows - first),
                  keys.get() + thread * each * trees.features, out + first * columns);
    }
  });
}

}  // namespace

// (x, splits, roots, leaves, rows) -> scores. The mode is the depth * 4 + the aggregate.
void tree_ensemble(const Call& call) {
  with_float_type(call.operand(3), [&]<class T>(T) { score<T>(call); });
}

}  // namespace sparsejit
