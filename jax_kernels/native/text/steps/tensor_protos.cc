// A tensor as a TensorProto, in the form that tf.io.serialize_tensor writes. Python reads the others.
#include "steps/message_wire.h"

namespace text {
namespace {

using namespace messages;

constexpr uint32_t kDtype = 1, kShape = 2, kContent = 4, kStrings = 8;  // In a TensorProto.
constexpr uint32_t kDim = 2, kSize = 1;                                 // In its shape.

// In TensorFlow's DataType enum.
uint64_t TypeNumber(Type type) {
  static constexpr uint8_t kNumbers[] = {10, 6, 5, 3, 9, 4, 17, 22, 23, 1, 2, 19, 14, 7};
  return kNumbers[static_cast<int>(type)];
}

// Unlike `Reader::String`, it does not overlook the high bits of a length.
Bytes Payload(Cursor& in, uint32_t number) {
  in.Expect(Delimited(number));
  const char* start = in.Take(0).data();
  const Bytes payload = in.Take(in.Varint());
  Require(payload.data() - start <= 5);
  return payload;
}

void ParseTensor(Call& call) {
  Require(call[0].rank() == 0);
  Cursor in(call[0].all<Bytes>()[0]);
  in.Expect(kDtype << 3);
  const uint64_t type_number = in.Varint();
  Dims dims;
  for (Cursor shape(Payload(in, kShape)); !shape.done();) {
    Cursor dim(Payload(shape, kDim));
    dims.Append(dim.Accept(kSize << 3) ? dim.Varint() : 0);
    Require(dim.done());
  }
  const Tensor& claimed = call.View(0, nullptr, dims);
  Require(type_number == TypeNumber(claimed.type) && claimed.size <= std::ssize(call[0].all<Bytes>()[0]));
  const Tensor& out = call.New(0, dims);
  if (out.type == Type::kString) {
    for (Bytes& item : std::span(out.as<Bytes>(), out.size)) item = Payload(in, kStrings);
  } else if (out.size) {
    const Bytes content = Payload(in, kContent);
    Require(std::ssize(content) == out.size * out.width());
    Require(out.type != Type::kBool || std::ranges::all_of(content, [](uint8_t x) { return x < 2; }));
    Put(static_cast<char*>(out.data), content);
  }
  Require(in.done());
}

void SerializeTensor(Call& call) {
  const Tensor& x = call[0];
  Writer out(call);
  for (int64_t size : x.dims) {
    WriteTag(out, kDim, kDelimited);
    WriteVarint(out, size ? 1 + VarintSize(size) : 0);
    if (size) WriteTag(out, kSize, kVarint), WriteVarint(out, size);
  }
  const Bytes shape = out.Finish();
  WriteTag(out, kDtype, kVarint);
  WriteVarint(out, TypeNumber(x.type));
  WriteDelimited(out, kShape, shape);
  if (x.type == Type::kString) {
    for (Bytes item : x.all<Bytes>()) WriteDelimited(out, kStrings, item);
  } else if (x.size) {
    WriteDelimited(out, kContent, {static_cast<const char*>(x.data), static_cast<size_t>(x.size * x.width())});
  }
  *call.New<Bytes>(0, {}) = out.Finish();
}

}  // namespace

void AddTensorProtos(Makers& makers) {
  makers.Add<ParseTensor>("parse_tensor");
  makers.Add<SerializeTensor>("serialize_tensor");
}

}  // namespace text
