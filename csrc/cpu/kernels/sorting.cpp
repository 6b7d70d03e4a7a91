// Stable sorts that give indices. Elements become unsigned keys in the same order, which are sorted
// by radix.
#include <bit>
#include <new>
#include <utility>

#include "cpu/kernels/sorting_quick.h"

namespace mg::cpu {
namespace {

// Up to this length, counting the smaller keys for each key is quicker: it has no branches.
constexpr int64_t kLongestRanked = 32;

// Longer lines are first dealt into buckets, which fit the cache and which threads can share.
constexpr int64_t kLongestUnsplit = 1 << 16;
constexpr int kBuckets = 256, kParts = 16, kSamples = 4096, kSlotBits = 15;

template <class Key>
struct Entry {
  Key key;
  uint32_t index;
};

// Zeros of either sign are equal, and every NaN is last.
template <class Key>
Key key_of(Key bits, DType dtype) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if (is_integer(dtype)) return is_signed(dtype) ? bits ^ kSign : bits;
  const Key magnitude = bits & Key(kSign - 1), negative = 0 - (bits >> (8 * sizeof(Key) - 1));
  const Key infinity = kSign - (Key{1} << (info_of(dtype).digits - 1));
  return magnitude > infinity ? Key(~Key{0}) : Key(kSign + (magnitude ^ negative) - negative);
}

template <size_t N>
void counts_to_starts(uint32_t (&counts)[N]) {
  uint32_t start = 0;
  for (uint32_t& entry : counts) {
    const uint32_t count = std::exchange(entry, start);
    start += count;
  }
}

// Returns whichever of the two arrays ends up sorted.
template <class Key>
Entry<Key>* sort_entries(Entry<Key>* entries, Entry<Key>* spare, int64_t length) {
  if (length <= kLongestRanked) {
    for (int64_t i = 0; i < length; ++i) {
      int rank = 0;
      for (int64_t j = 0; j < i; ++j) rank += entries[j].key <= entries[i].key;
      for (int64_t j = i + 1; j < length; ++j) rank += entries[j].key < entries[i].key;
      spare[rank] = entries[i];
    }
    return spare;
  }
  // Wide keys are sorted by the leading 32 bits of their range, which leaves few ties to settle.
  constexpr int kDigits = std::min<int>(sizeof(Key), 4);
  Key least = 0;
  int dropped = 0;
  if constexpr (sizeof(Key) > kDigits) {
    Key most = least = entries[0].key;
    for (int64_t i = 1; i < length; ++i) {
      least = std::min(least, entries[i].key);
      most = std::max(most, entries[i].key);
    }
    if (least == most) return entries;
    dropped = std::max(0, int(std::bit_width(most - least)) - 8 * kDigits);
  }
  const auto leading = [=](Entry<Key> entry) { return uint32_t((entry.key - least) >> dropped); };
  uint32_t counts[kDigits][256] = {};
  for (int64_t i = 0; i < length; ++i) {
    const uint32_t bits = leading(entries[i]);
#pragma GCC unroll 4
    for (int byte = 0; byte < kDigits; ++byte) ++counts[byte][uint8_t(bits >> 8 * byte)];
  }
  for (int byte = 0; byte < kDigits; ++byte) {
    const auto digit = [=](Entry<Key> entry) { return uint8_t(leading(entry) >> 8 * byte); };
    uint32_t* next = counts[byte];
    if (next[digit(entries[0])] == length) continue;
    counts_to_starts(counts[byte]);
    for (int64_t i = 0; i < length; ++i) spare[next[digit(entries[i])]++] = entries[i];
    std::swap(entries, spare);
  }
  for (int64_t first = 0, end; dropped > 0 && first < length; first = end) {
    for (end = first + 1; end < length && leading(entries[end]) == leading(entries[first]);) ++end;
    if (end - first > 1 &&
        sort_entries(entries + first, spare + first, end - first) != entries + first) {
      std::copy(spare + first, spare + end, entries + first);
    }
  }
  return entries;
}

// Ranges of keys that hold about as many elements each. Floats crowd into a small part of their
// range, so a table leads from many equal slots to the buckets.
template <class Key>
class Buckets {
 public:
  void fit(const Entry<Key>* samples) {
    for (int i = 0; i < kSamples; ++i) {
      least_ = std::min(least_, samples[i].key);
      most_ = std::max(most_, samples[i].key);
    }
    shift_ = std::max(0, int(std::bit_width(Key(most_ - least_))) - kSlotBits);
    for (int i = 0; i < kSamples; ++i) ++table_[slot_of(samples[i].key)];
    int before = 0;
    for (uint16_t& slot : table_)
      before += std::exchange(slot, std::min(before * kBuckets / kSamples, kBuckets - 1));
  }

  int of(Key key) const { return table_[slot_of(key)]; }

  void turn_counts_to_starts() {
    uint32_t start = 0;
    for (int bucket = 0; bucket < kBuckets; ++bucket) {
      for (auto& part : places) start += std::exchange(part[bucket], start);
    }
  }

  uint32_t places[kParts][kBuckets] = {};

 private:
  size_t slot_of(Key key) const { return Key(std::clamp(key, least_, most_) - least_) >> shift_; }

  Key least_ = Key(~Key{0}), most_ = 0;
  int shift_ = 0;
  uint16_t table_[1 << kSlotBits] = {};
};

// One line, whose elements are `stride` apart.
template <class Key>
struct Line {
  DType dtype;
  int64_t length, stride;
  const Key* source;
  Key* values;
  int64_t* indices;

  // Writes out the entries that belong from position `first` on.
  void finish(Entry<Key>* entries, Entry<Key>* spare, int64_t first, int64_t count) const {
    const Line line = *this;
    const Entry<Key>* sorted = sort_entries(entries + first, spare + first, count);
    for (int64_t i = 0; i < count; ++i) {
      line.values[(first + i) * line.stride] = line.source[sorted[i].index * line.stride];
      line.indices[(first + i) * line.stride] = sorted[i].index;
    }
  }

  Entry<Key> entry(int64_t i) const { return {key_of(source[i * stride], dtype), uint32_t(i)}; }

  void sort(Entry<Key>* entries) const {
    const Line line = *this;
    if (length > kLongestUnsplit) return sort_by_buckets(entries);
    for (int64_t i = 0; i < line.length; ++i) entries[i] = line.entry(i);
    finish(entries, entries + length, 0, length);
  }

  // The parts of the line deal their entries in order, so ties keep theirs.
  void sort_by_buckets(Entry<Key>* entries) const {
    Entry<Key>* spare = entries + length;
    Buckets<Key>& buckets = *new (spare + length) Buckets<Key>;
    const auto for_parts = [&](auto visit) {
      parallel_for(kParts, [&](int64_t part, int) {
        const int64_t end = length * (part + 1) / kParts;
        for (int64_t i = length * part / kParts; i < end; ++i) visit(buckets.places[part], i);
      });
    };
    for (int64_t i = 0; i < kSamples; ++i) spare[i] = entry(length * i / kSamples);
    buckets.fit(spare);
    for_parts([&, line = *this](uint32_t* counts, int64_t i) {
      ++counts[buckets.of((entries[i] = line.entry(i)).key)];
    });
    buckets.turn_counts_to_starts();
    for_parts(
        [&](uint32_t* next, int64_t i) { spare[next[buckets.of(entries[i].key)]++] = entries[i]; });
    const uint32_t* ends = buckets.places[kParts - 1];
    parallel_for(kBuckets, [&](int64_t bucket, int) {
      const int64_t first = bucket ? ends[bucket - 1] : 0;
      finish(spare, entries, first, ends[bucket] - first);
    });
  }
};

template <class Key>
std::unique_ptr<Kernel> sorter(AroundAxis shape, DType dtype) {
  const int64_t length = shape.length, inner = shape.inner, lines = shape.outer * inner;
  const auto sort_line = [=](int64_t line, Inputs in, Outputs out, Entry<Key>* entries) {
    const int64_t start = line / inner * length * inner + line % inner;
    Line<Key>{dtype,
              length,
              inner,
              as<Key>(in[0]) + start,
              as<Key>(out[0]) + start,
              as<int64_t>(out[1]) + start}
        .sort(entries);
  };
  const LineShares shares(
      lines, 40 * length,
      2 * length * sizeof(Entry<Key>) + (length > kLongestUnsplit) * sizeof(Buckets<Key>));
  return make_kernel(
      [=](Inputs in, Outputs out, std::byte* scratch) {
        shares.run(scratch, [&](int64_t line, std::byte* own) {
          sort_line(line, in, out, as<Entry<Key>>(own));
        });
      },
      shares.scratch_bytes());
}

bool are_indices_read(const KernelRequest& request) {
  const Graph& graph = request.graph;
  const Value indices{uint32_t(&request.node - graph.nodes.data()), 1};
  const auto reads = [&](const Node& node) { return std::ranges::count(node.inputs, indices) > 0; };
  return std::ranges::count(graph.results, indices) || std::ranges::any_of(graph.nodes, reads);
}

}  // namespace

std::unique_ptr<Kernel> prepare_sort(const KernelRequest& request) {
  const TensorType& type = request.input_type(0);
  if (has_keys(type.dtype) && !are_indices_read(request)) return prepare_sort_of_values(request);
  const AroundAxis shape(type.shape, request.node.attrs.integer("axis"));
  return with_unsigned(type.dtype, [&]<class Key>(Key) { return sorter<Key>(shape, type.dtype); });
}

}  // namespace mg::cpu
