// Strings to integers: hash buckets and positions in a vocabulary.
#include "arrays.h"
#include "hashes.h"
#include "string_set.h"

namespace text {
namespace {

template <typename Function>
nb::object MapToIntegers(nb::handle source, Function function) {
  auto strings = Strings::From(source);
  auto result = Integers::New(strings.shape());
  for (int64_t i = 0; i < strings.size(); ++i) result[i] = function(View(strings[i]));
  return result;
}

template <typename Hash>
nb::object Buckets(uint64_t buckets, nb::handle strings, Hash hash) {
  return MapToIntegers(strings, [&](Bytes bytes) {
    return static_cast<int64_t>(buckets ? hash(bytes) % buckets : hash(bytes));
  });
}

class StringTable {
 public:
  explicit StringTable(nb::handle source) : keys_(0) {
    auto keys = Strings::From(source);
    keys_ = StringSet(keys.size());
    for (int64_t i = 0; i < keys.size(); ++i) keys_.Append(View(keys[i]));
  }

  nb::object Find(nb::handle queries) const {
    return MapToIntegers(queries, [&](Bytes query) { return keys_.Find(query); });
  }

 private:
  StringSet keys_;
};

}  // namespace

void DefineHashing(nb::module_& module) {
  module.def("farmhash_buckets", [](uint64_t buckets, nb::handle strings) {
    return Buckets(buckets, strings, Fingerprint64);
  });
  module.def("murmur_buckets", [](uint64_t buckets, nb::handle strings) {
    return Buckets(buckets, strings, Murmur64);
  });
  module.def("siphash_buckets", [](uint64_t key0, uint64_t key1, uint64_t buckets, nb::handle x) {
    return Buckets(buckets, x, [&](Bytes bytes) { return SipHash24(key0, key1, bytes); });
  });
  nb::class_<StringTable>(module, "StringTable")
      .def(nb::init<nb::handle>())
      .def("find", &StringTable::Find);
}

}  // namespace text
