// Parses batches of tf.Example and tf.SequenceExample records into tensors.
#include <optional>
#include <variant>

#include "arrays.h"
#include "string_set.h"
#include "wire.h"

namespace text {
namespace {

enum class Layout { kFixed, kPadded, kSparse, kRagged };

constexpr const char* kKindNames[] = {"bytes", "float", "int64"};

// The alternatives are in the order of the kinds.
using Values = std::variant<std::vector<Bytes>, std::vector<float>, std::vector<int64_t>>;

struct BadFeature {
  std::string problem;
};

struct Feature {
  std::string label;
  int64_t slot;  // The number of its name among the parser's.
  int kind;
  Layout layout;
  bool in_list;
  std::vector<npy_intp> shape;
  int64_t stride = 1;    // How many values `shape` holds.
  Values fallback;       // The default, or the one padding value.
  bool has_fallback;
  nb::object keepalive;  // Owns the bytes of `fallback`.
};

// What the records so far hold of one feature. The rows of a feature list are its steps.
struct Column {
  Values values;
  Splits rows{0};
  Splits records{0};  // Feature lists only: splits the rows by record.
};

// A feature's serialized value in the current record.
struct Found {
  int64_t record = -1;
  Bytes last, last_with_kind;
};

// Finds names that mostly come in the same order in each record, without hashing them again.
class NameCache {
 public:
  explicit NameCache(const StringSet& names) : names_(names) {}

  void StartRecord() { position_ = 0; }

  int64_t Find(Bytes name) {
    if (position_ == seen_.size()) seen_.push_back({name, names_.Find(name)});
    Seen& seen = seen_[position_++];
    if (seen.name != name) seen = {name, names_.Find(name)};
    return seen.slot;
  }

 private:
  struct Seen {
    Bytes name;
    int64_t slot;
  };

  const StringSet& names_;
  std::vector<Seen> seen_;
  size_t position_ = 0;
};

template <typename T>
std::vector<T> ToVector(const Array<T>& array) {
  return {array.data(), array.data() + array.size()};
}

Feature ReadFeature(nb::handle source) {
  Feature feature;
  feature.label = nb::cast<nb::str>(source.attr("label")).c_str();
  feature.kind = nb::cast<int>(source.attr("kind"));
  feature.in_list = nb::cast<bool>(source.attr("in_list"));
  const std::string layout = nb::cast<nb::str>(source.attr("layout")).c_str();
  feature.layout = layout == "fixed"    ? Layout::kFixed
                   : layout == "padded" ? Layout::kPadded
                   : layout == "sparse" ? Layout::kSparse
                                        : Layout::kRagged;
  for (nb::handle dim : source.attr("shape")) {
    feature.shape.push_back(nb::cast<npy_intp>(dim));
    const npy_intp size = feature.shape.back();
    if (size < 0 || (size && feature.stride > INT64_MAX / size)) throw nb::value_error("bad shape");
    feature.stride *= size;
  }

  nb::object fallback = source.attr("default");
  feature.has_fallback = !fallback.is_none();
  if (!feature.has_fallback) fallback = nb::tuple();
  if (feature.kind == 0) {
    auto strings = Strings::From(fallback);
    nb::list owner;
    for (int64_t i = 0; i < strings.size(); ++i) {
      std::get<0>(feature.fallback).push_back(View(strings[i]));
      owner.append(nb::handle(strings[i]));
    }
    feature.keepalive = owner;
  } else if (feature.kind == 1) {
    feature.fallback = ToVector(Array<float>::From(fallback));
  } else {
    feature.kind = 2;
    feature.fallback = ToVector(Integers::From(fallback));
  }

  const int64_t given = std::visit([](auto& all) { return std::ssize(all); }, feature.fallback);
  const bool fixed = feature.layout == Layout::kFixed, padded = feature.layout == Layout::kPadded;
  if ((fixed && (feature.in_list || (feature.has_fallback && given != feature.stride))) ||
      (padded && (feature.stride == 0 || (feature.has_fallback && given != 1)))) {
    throw nb::value_error("a feature's layout, shape and default disagree");
  }
  return feature;
}

[[noreturn, gnu::noinline]] void FailMissing() { throw BadFeature{"is required but missing"}; }

[[noreturn, gnu::noinline]] void FailKind(int kind, int wanted) {
  throw BadFeature{std::string("holds ") + kKindNames[kind] + " values, not " + kKindNames[wanted]};
}

[[noreturn, gnu::noinline]] void FailCount(int64_t count, const char* relation, int64_t stride) {
  throw BadFeature{"has " + std::to_string(count) + " values, not " + relation +
                   std::to_string(stride)};
}

int KindOf(Bytes serialized) {
  for (int kind = 0; kind < 3; ++kind) {
    if (static_cast<uint8_t>(serialized[0]) == Delimited(kind + 1)) return kind;
  }
  FailMalformed();
}

// Appends the values of one Feature message, and returns how many there were.
template <bool kStrict, typename T>
int64_t ReadValues(const Feature& feature, Bytes serialized, std::vector<T>& values) {
  if (serialized.empty()) return 0;
  if (const int kind = KindOf(serialized); kind != feature.kind) FailKind(kind, feature.kind);
  const int64_t before = std::ssize(values);
  Reader<kStrict> reader(serialized.substr(1));
  reader.Message().ReadList(values);
  if (kStrict && !reader.done()) FailMalformed();
  return std::ssize(values) - before;
}

template <bool kSequence, typename T>
[[gnu::flatten]] void AppendRecord(const Feature& feature, std::optional<Bytes> serialized,
                                   std::vector<T>& values, Column& column) {
  const bool fixed = feature.layout == Layout::kFixed, padded = feature.layout == Layout::kPadded;
  if (!serialized && !feature.has_fallback && (fixed || padded)) FailMissing();
  if (feature.in_list) {
    for (Reader<true> steps(serialized.value_or(Bytes())); !steps.done();) {
      steps.Expect(Delimited(1));
      const int64_t count = ReadValues<true>(feature, steps.String(), values);
      if (padded && count != feature.stride) FailCount(count, "", feature.stride);
      column.rows.push_back(std::ssize(values));
    }
    column.records.push_back(std::ssize(column.rows) - 1);
    return;
  }
  if (serialized) {
    const int64_t count = ReadValues<kSequence>(feature, *serialized, values);
    if (fixed && count != feature.stride) FailCount(count, "", feature.stride);
    if (padded && count % feature.stride) FailCount(count, "a multiple of ", feature.stride);
  } else if (fixed) {
    const auto& fallback = std::get<std::vector<T>>(feature.fallback);
    values.insert(values.end(), fallback.begin(), fallback.end());
  }
  if (!fixed) column.rows.push_back(std::ssize(values));
}

PyObject* ToElement(Bytes value) { return NewBytes(value); }
float ToElement(float value) { return value; }
int64_t ToElement(int64_t value) { return value; }

// Builds the tensors of each feature. A lone record's tensors have no batch axis.
class Output {
 public:
  Output(int64_t batch, bool batched) : batch_(batch), batched_(batched) {}

  template <typename T>
  void Add(const Feature& feature, const Column& column, const std::vector<T>& values) {
    using Tensor = Array<decltype(ToElement(T()))>;
    auto copy = [&](Tensor tensor) {
      for (int64_t i = 0; i < tensor.size(); ++i) tensor[i] = ToElement(values[i]);
      Append(tensor);
    };
    switch (feature.layout) {
      case Layout::kFixed:
        return copy(Tensor::New(Dims({}, feature.shape)));
      case Layout::kPadded:
        return AddPadded<Tensor>(feature, column, values);
      case Layout::kSparse:
        Append(Indices(feature, column));
        copy(Tensor::New({std::ssize(values)}));
        return Append(DenseShape(feature, column));
      case Layout::kRagged:
        copy(Tensor::New({std::ssize(values)}));
        if (feature.in_list) Append(ToArray(column.records));
        return Append(ToArray(column.rows));
    }
  }

  nb::tuple Finish() const { return nb::tuple(tensors_); }

 private:
  void Append(nb::handle tensor) { tensors_.append(tensor); }

  Shape Dims(std::initializer_list<npy_intp> outer, Shape inner = {}) {
    dims_.assign(batched_, batch_);
    dims_.insert(dims_.end(), outer);
    dims_.insert(dims_.end(), inner.begin(), inner.end());
    return dims_;
  }

  template <typename Tensor, typename T>
  void AddPadded(const Feature& feature, const Column& column, const std::vector<T>& values) {
    Splits steps = feature.in_list ? column.records : column.rows;
    if (!feature.in_list) {
      for (int64_t& split : steps) split /= feature.stride;
    }
    const int64_t longest = LongestRow(steps);
    auto tensor = Tensor::New(Dims({longest}, feature.shape));
    const T padding = feature.has_fallback ? std::get<std::vector<T>>(feature.fallback)[0] : T();
    auto* out = tensor.data();
    for (int64_t record = 0; record < batch_; ++record) {
      const int64_t start = steps[record] * feature.stride;
      const int64_t end = steps[record + 1] * feature.stride;
      for (int64_t i = start; i < start + longest * feature.stride; ++i) {
        *out++ = ToElement(i < end ? values[i] : padding);
      }
    }
    Append(tensor);
    if (!feature.in_list) return;
    auto lengths = Integers::New(Dims({}));
    for (int64_t i = 0; i < batch_; ++i) lengths[i] = steps[i + 1] - steps[i];
    Append(lengths);
  }

  Integers Indices(const Feature& feature, const Column& column) const {
    if (batched_ && !feature.in_list) return SparseIndices(column.rows);
    auto indices = Integers::New({column.rows.back(), 1 + batched_ + feature.in_list});
    int64_t* out = indices.data();
    for (int64_t row = 0, record = 0; row + 1 < std::ssize(column.rows); ++row) {
      while (feature.in_list && column.records[record + 1] <= row) ++record;
      for (int64_t place = 0; place < column.rows[row + 1] - column.rows[row]; ++place) {
        if (batched_) *out++ = record;
        if (feature.in_list) *out++ = row - column.records[record];
        *out++ = place;
      }
    }
    return indices;
  }

  Integers DenseShape(const Feature& feature, const Column& column) const {
    auto shape = Integers::New({1 + batched_ + feature.in_list});
    int64_t* out = shape.data();
    if (batched_) *out++ = batch_;
    if (feature.in_list) *out++ = LongestRow(column.records);
    *out = LongestRow(column.rows);
    return shape;
  }

  int64_t batch_;
  bool batched_;
  std::vector<npy_intp> dims_;
  nb::list tensors_;
};

class RecordParser {
 public:
  RecordParser(nb::tuple features, bool sequence) : names_(features.size()), sequence_(sequence) {
    for (nb::handle source : features) {
      Feature& feature = features_.emplace_back(ReadFeature(source));
      const nb::object name = source.attr("name");
      if (names_.Find(View(name)) < 0) names_.Append(View(name));
      feature.slot = names_.Find(View(name));
    }
  }

  nb::tuple Parse(nb::handle source) const {
    auto records = Strings::From(source);
    if (records.rank() > 1) {
      Reject("serialized records must have rank 0 or 1, not " + std::to_string(records.rank()));
    }
    std::vector<Column> columns = NewColumns(records.size());
    if (sequence_) {
      Read<true>(records, columns);
    } else {
      Read<false>(records, columns);
    }
    Output output(records.size(), records.rank() == 1);
    for (size_t f = 0; f < features_.size(); ++f) {
      std::visit([&](auto& values) { output.Add(features_[f], columns[f], values); },
                 columns[f].values);
    }
    return output.Finish();
  }

 private:
  std::vector<Column> NewColumns(int64_t batch) const {
    std::vector<Column> columns(features_.size());
    for (size_t f = 0; f < features_.size(); ++f) {
      const Feature& feature = features_[f];
      if (feature.layout == Layout::kFixed) {
        // Defaults let a batch of empty records claim a large tensor.
        const npy_intp shape[] = {batch, feature.stride};
        CheckAllocation(shape, feature.kind == 1 ? 4 : 8);
      } else {
        columns[f].rows.reserve(batch + 1);
      }
      Values& values = columns[f].values;
      std::visit([&]<typename Vector>(const Vector&) { values.emplace<Vector>().reserve(batch); },
                 feature.fallback);
    }
    return columns;
  }

  template <bool kSequence>
  void Read(const Strings& records, std::vector<Column>& columns) const {
    std::vector<Found> found(2 * names_.size());
    NameCache names(names_);
    for (int64_t record = 0; record < records.size(); ++record) {
      const Feature* current = nullptr;
      auto reject = [&](const std::string& problem) {
        const std::string subject = current ? ": " + current->label : "";
        Reject("record " + std::to_string(record) + subject + " " + problem);
      };
      try {
        Scan<kSequence>(View(records[record]), record, names, found);
        for (size_t f = 0; f < features_.size(); ++f) {
          current = &features_[f];
          const auto serialized = Choose<kSequence>(*current, found, record, records.rank() == 1);
          Column& column = columns[f];
          std::visit(
              [&](auto& values) { AppendRecord<kSequence>(*current, serialized, values, column); },
              column.values);
        }
      } catch (const Malformed&) {
        reject(current     ? "is malformed"
               : kSequence ? "is not a serialized tf.SequenceExample"
                           : "is not a serialized tf.Example");
      } catch (const BadFeature& bad) {
        reject(bad.problem);
      }
    }
  }

  template <bool kSequence>
  [[gnu::flatten]] static void Scan(Bytes serialized, int64_t record, NameCache& names,
                                    std::vector<Found>& found) {
    names.StartRecord();
    for (Reader<kSequence> reader(serialized); !reader.done();) {
      const bool in_list = kSequence && reader.Accept(Delimited(2));
      if (!in_list && !reader.Accept(Delimited(1))) {
        reader.SkipField();
        continue;
      }
      reader.Message().ForEachEntry([&](Bytes name, Bytes value) {
        const int64_t slot = names.Find(name);
        if (slot < 0) return;
        Found& entry = found[2 * slot + in_list];
        if (entry.record != record) entry = {record, {}, {}};
        entry.last = value;
        if (kSequence || value.empty()) return;
        KindOf(value);  // Even an entry that a later one replaces must have a known kind.
        entry.last_with_kind = value;
      });
    }
  }

  // The last entry of a name counts. An Example's entries with no kind are skipped, except for the
  // sparse and ragged features of a batch.
  template <bool kSequence>
  static std::optional<Bytes> Choose(const Feature& feature, const std::vector<Found>& found,
                                     int64_t record, bool batched) {
    const Found& entry = found[2 * feature.slot + feature.in_list];
    if (entry.record != record) return std::nullopt;
    const bool dense = feature.layout == Layout::kFixed || feature.layout == Layout::kPadded;
    if (kSequence || (batched && !dense)) return entry.last;
    return entry.last_with_kind.empty() ? std::nullopt : std::optional(entry.last_with_kind);
  }

  std::vector<Feature> features_;
  StringSet names_;
  bool sequence_;
};

}  // namespace

void DefineRecords(nb::module_& module) {
  nb::class_<RecordParser>(module, "RecordParser")
      .def(nb::init<nb::tuple, bool>())
      .def("parse", &RecordParser::Parse);
}

}  // namespace text
