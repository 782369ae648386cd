// The fields of any protobuf message. jax_kernels/host/message_fields.py says how they are read.
#include "steps/message_wire.h"
#include "steps/moving.h"

namespace text {
namespace {

using namespace messages;

enum class Coding : uint8_t { kPlain, kBool, kZigZag32, kZigZag64, kWideInt32 };

struct Field {
  uint32_t number;
  WireType wire_type;
  Coding coding;
  bool flag;     // Repeated, when it is read; packed, when it is written.
  size_t place;  // Among the node's fields.
};

// In the order of their numbers.
std::vector<Field> TakeFields(Node& node) {
  static const std::map<std::string, std::pair<WireType, Coding>> kTypes = {
      {"bool", {kVarint, Coding::kBool}},       {"wide_int32", {kVarint, Coding::kWideInt32}},
      {"sint32", {kVarint, Coding::kZigZag32}}, {"sint64", {kVarint, Coding::kZigZag64}},
      {"int32", {kVarint, {}}},     {"int64", {kVarint, {}}},     {"uint32", {kVarint, {}}},
      {"uint64", {kVarint, {}}},    {"float", {kFixed32, {}}},    {"fixed32", {kFixed32, {}}},
      {"sfixed32", {kFixed32, {}}}, {"double", {kFixed64, {}}},   {"fixed64", {kFixed64, {}}},
      {"sfixed64", {kFixed64, {}}}, {"bytes", {kDelimited, {}}},  {"group", {kGroup, {}}}};
  std::vector<Field> fields;
  for (const Attribute& described : node.Take("fields").items) {
    const std::vector<Attribute>& parts = described.items;
    Require(parts.size() == 3 && kTypes.contains(parts[1].text));
    const auto [wire_type, coding] = kTypes.at(parts[1].text);
    const bool is_text = wire_type == kDelimited || wire_type == kGroup;
    Require(is_text == (node.operand(fields.size() + 1) == Type::kString));
    fields.push_back({static_cast<uint32_t>(parts[0].number), wire_type, coding, parts[2].number != 0,
                      fields.size()});
  }
  std::ranges::stable_sort(fields, {}, &Field::number);
  return fields;
}

uint64_t Decoded(Coding coding, uint64_t bits, bool packed) {
  switch (coding) {
    case Coding::kBool: return bits != 0;
    case Coding::kZigZag32: bits = static_cast<uint32_t>(bits); [[fallthrough]];
    case Coding::kZigZag64: return bits >> 1 ^ -(bits & 1);
    case Coding::kWideInt32: return packed ? int64_t{static_cast<uint32_t>(bits)} : static_cast<int32_t>(bits);
    default: return bits;
  }
}

// The messages are walked twice: for the width of each result, and then for the values.
class Decoder {
 public:
  Decoder(const std::vector<Field>& fields, Call& call)
      : fields_(fields), call_(call), columns_(call.Scratch<Column>(fields.size())) {}

  void Decode() {
    const std::span<const Bytes> messages = call_[0].all<Bytes>();
    const std::span columns(columns_, fields_.size());
    int32_t* sizes = call_.New<int32_t>(0, Dims(call_[0].dims).Append(fields_.size()));
    std::ranges::fill(columns, Column{});
    for (Bytes message : messages) {
      Require(message.size() <= INT32_MAX);
      call_.run.Charge(message.size());
      Walk(message, [](size_t, int64_t, auto) {});
      for (Column& column : columns) {
        *sizes++ = column.size;
        column.width = std::max(column.width, column.size);
      }
    }
    for (size_t f = 0; f < columns.size(); ++f) {
      Require(columns[f].latest_run < columns[f].width);
      Fill(call_.New(f + 1, Dims(call_[0].dims).Append(columns[f].width)), call_[f + 1]);
    }
    for (int64_t row = 0; row < std::ssize(messages); ++row) {
      Walk(messages[row], [&](size_t f, int64_t place, auto value) {
        Store(call_.Result(f + 1), row * columns[f].width + place, value);
      });
    }
  }

 private:
  struct Column {
    int32_t size = 0, stored = 0;  // In this message. They differ if a lone value comes packed.
    int32_t width = 1, latest_run = -1;
  };

  static void Store(const Tensor& out, int64_t at, Bytes value) { out.as<Bytes>()[at] = value; }

  static void Store(const Tensor& out, int64_t at, uint64_t bits) {
    WithBits(out.type, [&]<typename T>() { out.as<T>()[at] = static_cast<T>(bits); });
  }

  // Calls store(field, place, value) for each value of a wanted field.
  template <typename StoreValue>
  void Walk(Bytes message, StoreValue store) {
    for (Column& column : std::span(columns_, fields_.size())) column.size = column.stored = 0;
    for (Cursor in(message); !in.done();) {
      const Tag tag = ReadTag(in);
      const auto field = std::ranges::lower_bound(fields_, tag.number, {}, &Field::number);
      if (field == fields_.end() || field->number != tag.number ||
          (tag.wire_type != field->wire_type && tag.wire_type != kDelimited)) {
        Skip(in, tag);
        continue;
      }
      Column& column = columns_[field->place];
      auto add = [&](auto value) {
        if (!field->flag) column.stored = 0;
        store(field->place, column.stored++, value);
        column.size = column.stored;
      };
      if (field->wire_type == kDelimited) {
        add(in.String());
      } else if (tag.wire_type != kDelimited) {
        add(Decoded(field->coding, ReadBits(in, tag.wire_type), false));
      } else {
        column.latest_run = std::max(column.latest_run, column.stored);
        for (Cursor run(in.Take(in.Varint())); !run.done();) {
          const uint64_t bits = Decoded(field->coding, ReadBits(run, field->wire_type), true);
          field->flag ? add(bits) : void(column.size = 1);
        }
      }
    }
  }

  const std::vector<Field>& fields_;
  Call& call_;
  Column* const columns_;
};

Kernel DecodeFields(Node& node) {
  const std::vector<Field> fields = TakeFields(node);
  for (const Field& field : fields) {
    Require(field.wire_type != kGroup && node.constant(field.place + 1).size == 1);
  }
  return [=](Call& call) { Decoder(fields, call).Decode(); };
}

// Signed integers are widened by their sign, as a varint holds them.
uint64_t Encoded(const Field& field, const Tensor& x, int64_t at) {
  const int64_t bits = x.type == Type::kInt32
                           ? x.as<int32_t>()[at]
                           : WithBits(x.type, [&]<typename T>() -> int64_t { return x.as<T>()[at]; });
  if (field.coding == Coding::kBool) return bits != 0;
  const bool zigzag = field.coding == Coding::kZigZag32 || field.coding == Coding::kZigZag64;
  return zigzag ? bits << 1 ^ bits >> 63 : bits;
}

void WriteField(Writer& out, const Field& field, const Tensor& x, int64_t first, int64_t last) {
  if (field.flag) {
    int64_t bytes = (last - first) * (field.wire_type == kVarint ? 0 : field.wire_type == kFixed32 ? 4 : 8);
    for (int64_t i = first; i < last && field.wire_type == kVarint; ++i) bytes += VarintSize(Encoded(field, x, i));
    WriteTag(out, field.number, kDelimited);
    WriteVarint(out, bytes);
  }
  for (int64_t i = first; i < last; ++i) {
    if (field.wire_type == kDelimited) {
      WriteDelimited(out, field.number, x.as<Bytes>()[i]);
    } else if (field.wire_type == kGroup) {
      WriteTag(out, field.number, kGroup);
      out.Append(x.as<Bytes>()[i]);
      WriteTag(out, field.number, kEndGroup);
    } else {
      if (!field.flag) WriteTag(out, field.number, field.wire_type);
      WriteBits(out, field.wire_type, Encoded(field, x, i));
    }
  }
}

Kernel EncodeFields(Node& node) {
  return [fields = TakeFields(node)](Call& call) {
    const int axis = call[0].rank() - 1;
    Require(axis > 0 && call[0].dims[axis] == std::ssize(fields));
    const Ints batch = call[0].dims.Before(axis), sizes = call.Integers(call[0]);
    for (const Field& field : fields) {
      const Tensor& x = call[field.place + 1];
      Require(x.rank() == axis + 1 && Equal(x.dims.Before(axis), batch));
    }
    const Tensor& messages = call.New(0, batch);
    Writer out(call);
    for (int64_t row = 0; row < messages.size; ++row) {
      for (const Field& field : fields) {
        const Tensor& x = call[field.place + 1];
        const int64_t size = sizes[row * fields.size() + field.place], width = x.dims[axis];
        Require(InRange(size, width + 1));
        if (size) WriteField(out, field, x, row * width, row * width + size);
      }
      messages.as<Bytes>()[row] = out.Finish();
    }
  };
}

}  // namespace

void AddMessageFields(Makers& makers) {
  makers.Add("decode_fields", DecodeFields);
  makers.Add("encode_fields", EncodeFields);
}

}  // namespace text
