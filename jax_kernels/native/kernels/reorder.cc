// An entry's coordinates, cut to the ranges in the data, are packed above its position into one
// word, and the words are radix sorted. Where the coordinates need more bits than that, the word
// holds their leading bits and ties are settled by comparing the entries themselves.
#include <atomic>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "machine.h"

namespace sparsejit {
namespace {

using Word = uint64_t;
using Counter = std::uint32_t;

constexpr int kMostDigitBits = 11;
constexpr int64_t kWordsWorthRadix = 40;
constexpr int kBucketBits = 11;  // A bucket of 2**11 words is sorted within the fastest caches.
constexpr int64_t kWordsWorthBuckets = 1 << 15;

Word low_bits(int bits) { return (Word{1} << bits) - 1; }
int bit_width(uint64_t value) { return std::bit_width(value); }

// Calls f(first, size) for each run of two or more words that agree from bit `shift` up.
template <class F>
void for_each_tie(Word* words, int64_t size, int shift, const F& f) {
  for (int64_t i = 1; i < size; ++i) {
    if ((words[i] ^ words[i - 1]) >> shift) [[likely]]
      continue;
    const int64_t first = i - 1;
    while (i < size && (words[i] ^ words[first]) >> shift == 0) ++i;
    f(words + first, i - first);
  }
}

// A stable sort on two digits, from bit `shift` up.
[[gnu::noinline]] void sort_two_digits(Word* words, Word* spare, int64_t size, int shift,
                                       int bits) {
  Counter lower[1 << kMostDigitBits], upper[1 << kMostDigitBits];
  const Word mask = low_bits(bits);
  const int upper_shift = shift + bits;
  std::fill_n(lower, mask + 1, 0);
  std::fill_n(upper, mask + 1, 0);
  for (int64_t i = 0; i < size; ++i) {
    prefetch_onward(words + i);
    ++lower[words[i] >> shift & mask];
    ++upper[words[i] >> upper_shift & mask];
  }
  for (Counter digit = 0, lower_sum = 0, upper_sum = 0; digit <= mask; ++digit) {
    lower_sum += std::exchange(lower[digit], lower_sum);
    upper_sum += std::exchange(upper[digit], upper_sum);
  }
  for (int64_t i = 0; i < size; ++i) spare[lower[words[i] >> shift & mask]++] = words[i];
  for (int64_t i = 0; i < size; ++i) words[upper[spare[i] >> upper_shift & mask]++] = spare[i];
}

// Sorts words that agree from bit `high` up, and are already in order in their bits below `low`.
// The leading two digits tell nearly all words apart, so few need the rest.
void sort_words(Word* words, Word* spare, int64_t size, int low, int high) {
  if (high <= low) return;
  if (size < kWordsWorthRadix) {
    for (int64_t i = 1, at; i < size; ++i) {
      const Word word = words[i];
      for (at = i; at > 0 && words[at - 1] > word; --at) words[at] = words[at - 1];
      words[at] = word;
    }
    return;
  }
  const int bits = std::min({kMostDigitBits, bit_width(size), (high - low + 1) / 2});
  const int shift = std::max(low, high - 2 * bits);
  sort_two_digits(words, spare, size, shift, bits);
  if (shift == low) return;
  for_each_tie(words, size, shift,
               [=](Word* tied, int64_t count) { sort_words(tied, spare, count, low, shift); });
}

// A coordinate's place in the word: ((coordinate - low) >> dropped) << shift.
struct Field {
  Word low, mask;
  int dropped, shift;
};

template <class I, class Rank>
class Reorder {
 public:
  Reorder(const Call& call, Rank rank) : call_(call), rank_(rank), fields_(rank) {
    const Array indices = call.operand(0), values = call.operand(1);
    const int64_t capacity = indices.dim(0);
    count_ = read_length(call.operand(2), capacity);
    require(rank > 0 && count_ <= std::numeric_limits<Counter>::max());
    value_bytes_ = values.bytes(1);
    indices_ = indices.as<I>(capacity * rank);
    values_ = values.as_rows(capacity, value_bytes_);
    out_indices_ = call.result(0).as<I>(capacity * rank);
    out_values_ = call.result(1).as_rows(capacity, value_bytes_);
  }

  void run() {
    if (copy_if_sorted()) return;
    const Scratch<Word> words(count_), spare(count_);
    if (count_ < kWordsWorthBuckets) {
      lay_out_fields(exact_ranges());
      pack(0, count_, words.get());
      return sort_and_write(words.get(), spare.get(), count_, used_bits_, 0);
    }
    // A good guess saves a pass over the indices. A bad one shows while packing.
    lay_out_fields(guessed_ranges());
    if (exact_ && sort_in_buckets(words.get(), spare.get())) return;
    lay_out_fields(exact_ranges());
    sort_in_buckets(words.get(), spare.get());
  }

 private:
  using Ranges = std::vector<std::pair<I, I>>;  // The lowest and highest coordinate on each axis.

  int64_t entry_bytes() const { return rank_ * sizeof(I) + value_bytes_; }
  const I* entry(int64_t position) const { return indices_ + position * rank_; }

  // Without branches: in sorted data, which axis decides is unpredictable.
  bool precedes(const I* a, const I* b) const {
    bool less = false;
    for (int64_t axis = rank_ - 1; axis >= 0; --axis) {
      less = (a[axis] < b[axis]) | ((a[axis] == b[axis]) & less);
    }
    return less;
  }

  bool in_order(int64_t begin, int64_t end) const {
    bool descends = false;
    for (int64_t i = std::max<int64_t>(begin, 1); i < end; ++i) {
      prefetch_onward(entry(i));
      descends |= precedes(entry(i), entry(i - 1));
    }
    return !descends;
  }

  bool copy_if_sorted() const {
    if (!in_order(0, std::min<int64_t>(count_, 16))) return false;  // Before waking any thread.
    std::atomic<bool> sorted = true;
    parallel_ranges(call_, count_, 2 * entry_bytes(), [&](int64_t begin, int64_t end) {
      for (int64_t stop; begin < end && sorted; begin = stop) {
        stop = std::min(begin + kBlock, end);
        if (!in_order(begin, stop)) sorted = false;
        std::copy(entry(begin), entry(stop), out_indices_ + begin * rank_);
        std::copy(values_ + begin * value_bytes_, values_ + stop * value_bytes_,
                  out_values_ + begin * value_bytes_);
      }
    });
    return sorted;
  }

  // The ranges of a sample, with a margin.
  Ranges guessed_ranges() const {
    constexpr int64_t kSample = 512;
    Ranges found(rank_);
    for (int64_t axis = 0; axis < rank_; ++axis) {
      I low = entry(count_ - 1)[axis], high = low;
      for (int64_t i = 0; i < count_; i += count_ / kSample) {
        low = std::min(low, entry(i)[axis]);
        high = std::max(high, entry(i)[axis]);
      }
      const __int128_t margin = (__int128_t{high} - low) / 128;
      const __int128_t lowest = low < 0 ? std::numeric_limits<I>::min() : 0;
      if (low >= 0 && low <= high / 8) low = 0;
      // A field that began near the top would wrap around, and seem to hold the lowest numbers.
      found[axis] = {std::clamp<__int128_t>(low - margin, lowest, int64_t{1} << 62),
                     std::min<__int128_t>(high + margin, std::numeric_limits<I>::max())};
    }
    return found;
  }

  Ranges exact_ranges() const {
    const int64_t tasks = count_tasks(call_, count_ * rank_ * sizeof(I));
    Ranges found(tasks * rank_, {std::numeric_limits<I>::max(), std::numeric_limits<I>::min()});
    parallel_tasks(call_, tasks, [&](int64_t task) {
      const int64_t end = share(count_, tasks, task + 1);
      for (int64_t begin = share(count_, tasks, task); begin < end; begin += kBlock) {
        const int64_t stop = std::min(begin + kBlock, end);
        for (int64_t axis = 0; axis < rank_; ++axis) {
          auto [low, high] = found[task * rank_ + axis];
          for (int64_t i = begin; i < stop; ++i) {
            low = std::min(low, entry(i)[axis]);
            high = std::max(high, entry(i)[axis]);
          }
          found[task * rank_ + axis] = {low, high};
        }
      }
    });
    for (int64_t i = rank_; i < std::ssize(found); ++i) {
      auto& [low, high] = found[i % rank_];
      low = std::min(low, found[i].first);
      high = std::max(high, found[i].second);
    }
    return found;
  }

  void lay_out_fields(const Ranges& range) {
    exact_ = true;
    position_bits_ = bit_width(count_ - 1);
    int free_from = 63;  // The top bit stays unused, so that no shift reaches 64.
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const Word low = range[axis].first;
      const int needed = bit_width(static_cast<Word>(range[axis].second) - low);
      const int kept = std::min(needed, free_from - position_bits_);
      exact_ &= kept == needed;
      free_from -= kept;
      fields_[axis] = {low, low_bits(kept), kept ? needed - kept : 0, free_from};
    }
    const int unused = free_from - position_bits_;
    for (int64_t axis = 0; axis < rank_; ++axis) fields_[axis].shift -= unused;
    used_bits_ = 63 - unused;
  }

  // Returns whether every coordinate fitted its field in full.
  bool pack(int64_t begin, int64_t end, Word* __restrict words) const {
    const Field* __restrict fields = fields_.get();
    Word lost = 0;
    for (int64_t i = begin; i < end; ++i) {
      prefetch_onward(entry(i));
      prefetch_onward(words + i);
      Word word = i;
      for (int64_t axis = 0; axis < rank_; ++axis) {
        const Field& field = fields[axis];
        const Word offset = static_cast<Word>(entry(i)[axis]) - field.low;
        const Word kept = offset >> field.dropped & field.mask;
        word |= kept << field.shift;
        lost |= kept ^ offset;
      }
      words[i] = word;
    }
    return lost == 0;
  }

  void unpack(const Word* __restrict words, int64_t size, I* __restrict out) const {
    const Field* __restrict fields = fields_.get();
    for (int64_t i = 0; i < size; ++i) {
      prefetch_onward(out + i * rank_);
      for (int64_t axis = 0; axis < rank_; ++axis) {
        const Field& field = fields[axis];
        out[i * rank_ + axis] = static_cast<I>((words[i] >> field.shift & field.mask) + field.low);
      }
    }
  }

  // Deals the words into buckets by their leading bits, then sorts each bucket on its own. Gives up
  // if the fields were laid out as exact, and prove too small.
  bool sort_in_buckets(Word* words, Word* dealt) const {
    const int bits =
        std::min({bit_width(count_) - kBucketBits, kMostDigitBits, used_bits_ - position_bits_});
    const int shift = used_bits_ - bits;
    const int64_t buckets = int64_t{1} << bits, tasks = count_tasks(call_, count_ * entry_bytes());
    std::vector<Counter> cursors(tasks * buckets), starts(buckets + 1);
    std::atomic<bool> fitted = true;
    parallel_tasks(call_, tasks, [&, shift](int64_t task) {
      if (!fitted) return;
      Counter* sizes = &cursors[task * buckets];
      const int64_t begin = share(count_, tasks, task), end = share(count_, tasks, task + 1);
      if (!pack(begin, end, words) && exact_) fitted = false;
      for (int64_t i = begin; i < end; ++i) ++sizes[words[i] >> shift];
    });
    if (!fitted) return false;
    Counter total = 0;
    for (int64_t bucket = 0; bucket < buckets; ++bucket) {
      for (int64_t task = 0; task < tasks; ++task) {
        total += std::exchange(cursors[task * buckets + bucket], total);
      }
      starts[bucket + 1] = total;
    }
    parallel_tasks(call_, tasks, [&](int64_t task) {
      deal(words + share(count_, tasks, task), words + share(count_, tasks, task + 1), shift,
           &cursors[task * buckets], dealt);
    });
    parallel_tasks(call_, buckets, [&](int64_t bucket) {
      const int64_t start = starts[bucket], size = starts[bucket + 1] - start;
      Word warm[4 << kBucketBits];
      sort_and_write(dealt + start, size <= std::ssize(warm) ? warm : words + start, size, shift,
                     start);
    });
    return true;
  }

  static void deal(const Word* word, const Word* end, int shift, Counter* cursors, Word* dealt) {
    for (; word < end; ++word) {
      Word* place = dealt + cursors[*word >> shift]++;
      *place = *word;
      prefetch(place, kCacheLine);
      prefetch_onward(word);
    }
  }

  // Sorts words that agree from bit `high` up, and writes their entries from position `start` on.
  void sort_and_write(Word* words, Word* spare, int64_t size, int high, int64_t start) const {
    sort_words(words, spare, size, position_bits_, high);
    const Word position_mask = low_bits(position_bits_);
    if (!exact_) {
      for_each_tie(words, size, position_bits_, [&](Word* tied, int64_t count) {
        std::sort(tied, tied + count, [&](Word a, Word b) {
          const I *first = entry(a & position_mask), *second = entry(b & position_mask);
          return a < b ? !precedes(second, first) : precedes(first, second);
        });
      });
    }
    int64_t sources[kBlock];
    for (int64_t done = 0; done < size; done += kBlock) {
      const int64_t count = std::min(kBlock, size - done);
      for (int64_t i = 0; i < count; ++i) sources[i] = words[done + i] & position_mask;
      take_rows(values_, value_bytes_, sources, count, out_values_ + (start + done) * value_bytes_,
                count_ * value_bytes_);
      I* out = out_indices_ + (start + done) * rank_;
      if (exact_) {
        unpack(words + done, count, out);
      } else {
        take_rows(reinterpret_cast<const std::byte*>(indices_), rank_ * sizeof(I), sources, count,
                  reinterpret_cast<std::byte*>(out), count_ * rank_ * sizeof(I));
      }
    }
  }

  const Call& call_;
  const Rank rank_;
  int64_t count_, value_bytes_;
  const I* indices_;
  const std::byte* values_;
  I* out_indices_;
  std::byte* out_values_;
  Scratch<Field> fields_;
  int position_bits_ = 0, used_bits_ = 0;
  bool exact_ = true;  // Whether the words hold the coordinates in full.
};

}  // namespace

// (indices, values, count) -> (indices, values)
void sparse_reorder(const Call& call) {
  const Array indices = call.operand(0);
  with_index_type(indices, [&]<class I>(I) {
    with_constant<2, 3>(indices.dim(1),
                        [&]<class Rank>(Rank rank) { Reorder<I, Rank>(call, rank).run(); });
  });
}

}  // namespace sparsejit
