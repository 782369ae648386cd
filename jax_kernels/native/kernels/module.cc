// Binds the kernels to XLA's foreign function interface, and hands them to Python.
#include <nanobind/nanobind.h>

#include <new>

#include "call.h"
#include "machine.h"
#include "xla/ffi/api/ffi.h"

namespace sparsejit {
namespace {

namespace ffi = xla::ffi;

Type type_of(ffi::DataType type) {
  switch (type) {
    case ffi::S32: return Type::kInt32;
    case ffi::S64: return Type::kInt64;
    case ffi::U8: return Type::kUInt8;
    case ffi::F16: return Type::kFloat16;
    case ffi::BF16: return Type::kBFloat16;
    case ffi::F32: return Type::kFloat32;
    case ffi::F64: return Type::kFloat64;
    default: return Type::kOther;
  }
}

Array view(ffi::AnyBuffer buffer) {
  return {static_cast<std::byte*>(buffer.untyped_data()),
          {buffer.dimensions().begin(), buffer.dimensions().size()},
          static_cast<int64_t>(ffi::ByteWidth(buffer.element_type())),
          type_of(buffer.element_type())};
}

class XlaCall final : public Call {
 public:
  XlaCall(ffi::ThreadPool& pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
          int64_t mode)
      : Call(mode), pool_(pool), operands_(operands), results_(results) {}

  Array operand(int64_t place) const override {
    auto buffer = operands_.get<ffi::AnyBuffer>(place);
    require(buffer.has_value());
    return view(*buffer);
  }
  Array result(int64_t place) const override {
    auto buffer = results_.get<ffi::AnyBuffer>(place);
    require(buffer.has_value());
    const Array array = view(**buffer);
    prefer_huge_pages(array.data, array.bytes());
    return array;
  }
  int64_t threads() const override { return pool_.num_threads(); }
  void schedule(void (*task)(void*), void* argument) const override {
    pool_.Schedule([=] { task(argument); });
  }

 private:
  ffi::ThreadPool& pool_;
  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
};

// Every kernel has the same binding, so XLA's templates are instantiated once.
const ffi::Ffi* bind(void (*kernel)(const Call&)) {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .RemainingArgs()
      .RemainingRets()
      .Attr<int64_t>("mode")
      .To([kernel](ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                   int64_t mode) {
        try {
          kernel(XlaCall(pool, operands, results, mode));
          return ffi::Error::Success();
        } catch (const std::bad_alloc&) {
          return ffi::Error(ffi::ErrorCode::kResourceExhausted, "out of memory in a kernel");
        } catch (const std::exception& error) {
          return ffi::Error::InvalidArgument(error.what());
        }
      })
      .release();
}

template <void (*Kernel)(const Call&)>
nanobind::capsule capsule() {
  XLA_FFI_Handler* handler = [](XLA_FFI_CallFrame* frame) {
    static const ffi::Ffi* const bound = bind(Kernel);
    return bound->Call(frame);
  };
  return nanobind::capsule(reinterpret_cast<void*>(handler));
}

nanobind::dict handlers() {
  nanobind::dict all;
  all["arg_extreme"] = capsule<arg_extreme>();
  all["bag_winners"] = capsule<bag_winners>();
  all["csr_transpose"] = capsule<csr_transpose>();
  all["cumulative"] = capsule<cumulative>();
  all["dense"] = capsule<dense>();
  all["embedding_bag"] = capsule<embedding_bag>();
  all["fill_empty_rows"] = capsule<fill_empty_rows>();
  all["gather_nd"] = capsule<gather_nd>();
  all["grouped_bag"] = capsule<grouped_bag>();
  all["sampled_dots"] = capsule<sampled_dots>();
  all["products"] = capsule<products>();
  all["scatter_nd"] = capsule<scatter_nd>();
  all["search_sorted"] = capsule<search_sorted>();
  all["sparse_product_cells"] = capsule<sparse_product_cells>();
  all["sparse_product_offsets"] = capsule<sparse_product_offsets>();
  all["sparse_product_sums"] = capsule<sparse_product_sums>();
  all["sparse_reorder"] = capsule<sparse_reorder>();
  all["sparse_reshape"] = capsule<sparse_reshape>();
  all["to_dense"] = capsule<to_dense>();
  all["top_k"] = capsule<top_k>();
  all["top_dense"] = capsule<top_dense>();
  all["tree_ensemble"] = capsule<tree_ensemble>();
  all["true_positions"] = capsule<true_positions>();
  all["unique"] = capsule<unique>();
  all["unwritten"] = capsule<unwritten>();
  return all;
}

}  // namespace
}  // namespace sparsejit

NB_MODULE(_kernels, module) {
  module.def("handlers", &sparsejit::handlers, "The XLA FFI handler of each kernel, by name.");
  module.def(
      "limit_vectors", [](std::int64_t bytes) { sparsejit::most_vector_bytes = bytes; },
      "For tests: use no vectors of more than this many bytes, as other CPUs would.");
}
