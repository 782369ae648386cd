// Tree ensembles, and what classifiers do with their scores. With these steps, one row needs no
// program. Sigmoid and softmax may differ from NumPy's in the last bit.
#include <cmath>

#include "../../forest.h"
#include "plan/node.h"

namespace text {
namespace {

constexpr int64_t kBytesPerWalk = 32;

template <typename T>
Kernel TreeEnsemble(Node& node) {
  const Tensor &splits = node.constant(1), &roots = node.constant(2), &leaves = node.constant(3);
  Require(node.operand(0) == Type::kFloat32 && splits.rank() == 2 && roots.rank() == 2);
  Require(leaves.rank() == 2 && splits.dims[1] == forest::kSplitWords);
  const forest::Forest<T> trees{
      .splits = splits.as<uint32_t>(),
      .roots = roots.as<uint32_t>(),
      .leaves = leaves.as<T>(),
      .split_count = splits.dims[0],
      .groups = roots.dims[0],
      .trees = roots.dims[1],
      .leaf_count = leaves.dims[0],
      .width = leaves.dims[1],
      .features = node.Take("features").number,
      .depth = node.Take("depth").number,
      .aggregate = forest::Aggregate(node.Take("aggregate").Choice({"sum", "min", "max"})),
  };
  Require(trees.valid());
  return [trees](Call& call) {
    const Tensor& x = call[0];
    Require(x.dims[Axis(-1, x.rank())] == trees.features);
    const int64_t rows = x.size / trees.features, columns = Product(trees.groups, trees.width);
    T* out = call.New<T>(0, Dims(x.dims.Before(x.rank() - 1)).Append(columns));
    auto* keys = call.Scratch<uint32_t>(std::min(rows, forest::kMostRows) * trees.features);
    for (int64_t first = 0; first < rows; first += forest::kMostRows) {
      const int64_t count = std::min(forest::kMostRows, rows - first);
      call.run.Charge(count * trees.groups * trees.trees * kBytesPerWalk);
      trees.score(x.as<uint32_t>() + first * trees.features, count, keys, out + first * columns);
    }
  };
}

Kernel MakeTreeEnsemble(Node& node) {
  return WithFloat(node.operand(3), [&]<typename T>() { return TreeEnsemble<T>(node); });
}

template <typename T>
void Sigmoid(Call& call) {
  const std::span<const T> in = call[0].all<T>();
  std::transform(in.begin(), in.end(), call.New<T>(0, call[0].dims),
                 [](double x) { return 1 / (1 + std::exp(-x)); });
}

Kernel MakeSigmoid(Node& node) {
  return WithFloat(node.operand(0), []<typename T>() -> Kernel { return &Sigmoid<T>; });
}

// The length of the rows along `axis`, which must be the last, and hold finite numbers.
template <typename T>
int64_t RowLength(const Tensor& x, int64_t axis) {
  Require(Axis(axis, x.rank()) == x.rank() - 1 && x.dims[x.rank() - 1] > 0);
  for (T value : x.all<T>()) Require(std::isfinite(value));
  return x.dims[x.rank() - 1];
}

Kernel MakeSoftmax(Node& node) {
  Require(!node.Take("log").number);
  return WithFloat(node.operand(0), [&]<typename T>() -> Kernel {
    return [axis = node.Take("axis").number](Call& call) {
      const Tensor& x = call[0];
      const int64_t length = RowLength<T>(x, axis);
      T* out = call.New<T>(0, x.dims);
      for (const T *row = x.as<T>(), *end = row + x.size; row < end; row += length) {
        const T top = *std::max_element(row, row + length);
        double total = 0;
        for (int64_t i = 0; i < length; ++i) total += out[i] = std::exp(row[i] - top);
        for (int64_t i = 0; i < length; ++i) *out++ /= total;
      }
    };
  });
}

Kernel MakeArgReduce(Node& node) {
  const bool largest = node.Take("kind").Choice({"min", "max"});
  return WithFloat(node.operand(0), [&]<typename T>() -> Kernel {
    return [largest, axis = node.Take("axis").number](Call& call) {
      const Tensor& x = call[0];
      const int64_t length = RowLength<T>(x, axis);
      int64_t* out = call.New<int64_t>(0, x.dims.Before(x.rank() - 1));
      for (const T *row = x.as<T>(), *end = row + x.size; row < end; row += length) {
        const T* last = row + length;
        *out++ = (largest ? std::max_element(row, last) : std::min_element(row, last)) - row;
      }
    };
  });
}

}  // namespace

void AddScores(Makers& makers) {
  makers.Add("tree_ensemble", MakeTreeEnsemble);
  makers.Add("sigmoid", MakeSigmoid);
  makers.Add("softmax", MakeSoftmax);
  makers.Add("arg_reduce", MakeArgReduce);
}

}  // namespace text
