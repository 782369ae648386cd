// Strings to integers: hash buckets and positions in a vocabulary.
#include "hashes.h"
#include "steps/string_set.h"
#include "steps/strings.h"

namespace text {
namespace {

template <typename Hash>
Kernel Buckets(uint64_t buckets, Hash hash) {
  return [=](Call& call) {
    MapElements<Bytes, uint64_t>(call, [&](Bytes x) { return buckets ? hash(x) % buckets : hash(x); });
  };
}

Kernel StringHash(Node& node) {
  const uint64_t buckets = node.Take("buckets").number;
  const std::vector<int64_t> key = node.Take("key").numbers();
  switch (node.Take("function").Choice({"farmhash", "murmur", "murmur3", "siphash"})) {
    case 0: return Buckets(buckets, [](Bytes x) { return Fingerprint64(x); });
    case 1: return Buckets(buckets, [](Bytes x) { return Murmur64(x); });
    case 2:
      Require(key.size() == 1);
      return Buckets(buckets, [seed = uint32_t(key[0])](Bytes x) -> uint64_t { return Murmur32(seed, x); });
    default:
      Require(key.size() == 2);
      return Buckets(buckets, [a = key[0], b = key[1]](Bytes x) { return SipHash24(a, b, x); });
  }
}

Kernel StringIndex(Node& node) {
  const Tensor& keys = node.constant(0);
  std::shared_ptr<const StringSet>& shared = (*node.tables)[&keys];
  if (!shared) shared = std::make_shared<StringSet>(keys.all<Bytes>());
  return [table = shared](Call& call) {
    table->FindAll(call[1].all<Bytes>(), call.New<int64_t>(0, call[1].dims));
  };
}

}  // namespace

void AddHashing(Makers& makers) {
  makers.Add("string_hash", StringHash);
  makers.Add("string_index", StringIndex);
}

}  // namespace text
