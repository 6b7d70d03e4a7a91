#include "cpu/kernels/sorting_quick.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <span>

namespace mg::cpu {
namespace {

constexpr int64_t kChunk = 1 << 12;  // elements of short lines that become keys together
constexpr int64_t kColumns = 16, kLongestChunk = 1 << 20;  // the same, where lines are strided
constexpr int64_t kShortestShared = 1 << 13;               // of ranges that threads split together
constexpr int64_t kShortestSharedPass = 1 << 17;
constexpr int kMostRanges = 256, kMostSamples = 256;

// Calls body(begin, end) on parts of a pass. What fits one core's cache is quicker left there.
template <class Body>
void in_parts(int64_t count, Body body) {
  if (count < kShortestSharedPass) return body(0, count);
  parallel_ranges(count, 1, [&](int64_t begin, int64_t end, int) { body(begin, end); });
}

// In rising order. None stands for all.
using Places = std::span<const int64_t>;

template <class Key>
class Quicksort {
 public:
  Quicksort(KeyKind kind, int64_t length, Places places)
      : routines_(MG_FOR_ACTIVE_ISA(sort_routines<Key>)()),
        kind_(kind),
        length_(length),
        places_(places) {}

  // Leaves keys in `to`. Returns whether any stands for a NaN or a -0.
  bool arrange(const Key* from, Key* to, int64_t lines) const {
    std::atomic<bool> is_odd = false;
    in_parts(lines * length_, [&](int64_t begin, int64_t end) {
      if (routines_.to_keys(from + begin, to + begin, end - begin, kind_)) is_odd = true;
    });
    for (Key* line = to; line < to + lines * length_; line += length_) {
      if (length_ <= routines_.few) {
        routines_.sort_few(line, length_);
      } else {
        share(line);
      }
    }
    return is_odd;
  }

  void restore(Key* keys, int64_t count) const {
    if (kind_ == KeyKind::Signed) return;
    in_parts(count, [&](int64_t begin, int64_t end) {
      routines_.from_keys(keys + begin, keys + begin, end - begin, kind_);
    });
  }

  void sort(const Key* from, Key* to, int64_t lines) const {
    const bool is_odd = arrange(from, to, lines);
    restore(to, lines * length_);
    if (!is_odd || !places_.empty()) return;
    for (int64_t i = 0; i < lines; ++i) keep_ties_in_order(from + i * length_, to + i * length_);
  }

 private:
  struct Range {
    int64_t begin = 0, end = 0;
    int splits_left = 0;

    int64_t size() const { return end - begin; }
  };

  // Splits the ranges of one depth side by side, until there are enough for the threads to share.
  void share(Key* line) const {
    const Range whole{0, length_, 2 * int(std::bit_width(uint64_t(length_)))};
    const int64_t enough = std::min(kMostRanges, 16 * thread_count());
    const int64_t shortest = places_.empty() ? 2 * kShortestShared : kShortestSharedPass;
    if (length_ < shortest || thread_count() == 1) return finish(line, whole);
    Range ranges[2 * kMostRanges] = {whole};
    int64_t count = 1;
    const auto is_long = [](Range range) { return range.size() >= kShortestShared; };
    while (count < enough && std::any_of(ranges, ranges + count, is_long)) {
      parallel_for(count, [&](int64_t i, int) {
        ranges[count + i] = is_long(ranges[i]) ? split(line, ranges[i]) : Range{};
      });
      count = std::remove_if(ranges, ranges + 2 * count, [](Range r) { return r.size() == 0; }) -
              ranges;
    }
    parallel_for(count, [&](int64_t i, int) { finish(line, ranges[i]); });
  }

  void finish(Key* line, Range range) const {
    while (range.size() > routines_.few) {
      Range other = split(line, range);
      if (other.size() > range.size()) std::swap(range, other);
      finish(line, other);
    }
    routines_.sort_few(line + range.begin, range.size());
  }

  Places places_in(Range range) const {
    return {std::ranges::lower_bound(places_, range.begin),
            std::ranges::lower_bound(places_, range.end)};
  }

  // The sample that splits the range in the middle, or else just beyond all its places.
  int64_t pivot_rank(Range range, int64_t samples) const {
    if (places_.empty()) return samples / 2;
    const Places places = places_in(range);
    const auto rank = [&](int64_t place) { return (place - range.begin) * samples / range.size(); };
    const int64_t margin = int64_t(std::sqrt(double(samples))) / 2 + 1;
    if (rank(places.back()) + margin < samples / 2) return rank(places.back()) + margin;
    return std::max(samples / 2, rank(places.front()) - margin);
  }

  // Leaves the lower part in `range`, and returns the upper. A part that is done is empty.
  Range split(Key* line, Range& range) const {
    Key* const keys = line + range.begin;
    const int64_t size = range.size();
    if (range.splits_left-- == 0) {  // the pivots were so bad that the time could be quadratic
      std::make_heap(keys, keys + size);
      std::sort_heap(keys, keys + size);
      return range = {};
    }
    const int64_t samples = std::min<int64_t>(routines_.few, size < 1024    ? 8
                                                             : size < 8192  ? 16
                                                             : size < 65536 ? 64
                                                                            : kMostSamples);
    Key sample[kMostSamples];
    // One from a random place in each stretch, so that no period in the data misleads them.
    const uint64_t stretch = size >> std::countr_zero(uint64_t(samples));
    uint32_t random = uint32_t(size + range.begin) * 0x9e3779b9;
    for (int64_t i = 0; i < samples; ++i, random = random * 0x2c9277b5 + 0x9e3779b9) {
      sample[i] = keys[i * stretch + (random * stretch >> 32)];
    }
    routines_.sort_few(sample, samples);
    if (sample[0] == sample[samples - 1] && routines_.are_equal(keys, size)) return range = {};

    const int64_t rank = pivot_rank(range, samples);
    Key pivot = sample[rank];
    // The pivot's equals go to the side that has fewer others. A part that is all equal ends above.
    const auto [first, end] = std::equal_range(sample, sample + samples, pivot);
    const bool goes_low = first - sample < sample + samples - end;
    pivot += goes_low;
    int64_t under = routines_.split(keys, size, pivot);
    if (under == 0 && pivot < FloatBits<Key>::kMagnitude)
      under = routines_.split(keys, size, pivot + 1);
    Range upper{range.begin + under, range.end, range.splits_left};
    range.end = upper.begin;
    for (Range* part : {&range, &upper}) {
      if (!places_.empty() && places_in(*part).empty()) *part = {};
    }
    return upper;
  }

  // The zeros are equal, and so are the NaNs, but their bits have sorted them.
  void keep_ties_in_order(const Key* given, Key* sorted) const {
    using F = FloatBits<Key>;
    const auto size = [](Key bits) { return bits & F::kMagnitude; };
    Key* const end = sorted + length_;
    Key* nans = std::partition_point(sorted, end, [&](Key x) { return size(x) <= F::kInfinity; });
    Key* zeros = std::partition_point(sorted, nans, [&](Key x) { return x < 0 && size(x) > 0; });
    Key* positive = std::partition_point(zeros, nans, [&](Key x) { return x <= 0; });
    if (nans < end && *nans != end[-1]) {
      routines_.collect(given, length_, F::kInfinity + 1, F::kMagnitude, nans, end - nans);
    }
    if (zeros < positive && *zeros != positive[-1]) {
      routines_.collect(given, length_, 0, 0, zeros, positive - zeros);
    }
  }

  const SortRoutines<Key>& routines_;
  KeyKind kind_;
  int64_t length_;
  Places places_;
};

enum class Result { Sorted, Partitioned, Selected };

// Works on a chunk of lines at a time. Strided lines are first copied side by side.
template <class Key>
class Sorter final : public Kernel {
 public:
  Sorter(const KernelRequest& request, Result result)
      : shape_(request.input_type(0).shape, request.node.attrs.integer("axis")),
        kind_(key_kind(request.input_type(0).dtype)),
        result_(result),
        place_count_(result == Result::Sorted ? 0 : request.input_type(1).size()),
        neighbours_(is_strided() ? shape_.inner : shape_.outer),
        width_(chunk_width()),
        chunks_(divide_up(neighbours_, width_)),
        shares_(chunks_ * (is_strided() ? shape_.outer : 1), 8 * width_ * shape_.length,
                (is_strided() ? 2 : result == Result::Selected) * width_ * shape_.length *
                    sizeof(Key)) {
    scratch_bytes = shares_.scratch_bytes() + 2 * place_count_ * sizeof(int64_t);
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    int64_t* const places = as<int64_t>(scratch + shares_.scratch_bytes());
    int64_t* const rising = places + place_count_;
    for (int64_t i = 0; i < place_count_; ++i) {
      rising[i] = places[i] = std::clamp<int64_t>(as<int64_t>(inputs[1])[i], 0, shape_.length - 1);
    }
    std::sort(rising, rising + place_count_);
    const Quicksort<Key> quicksort(kind_, shape_.length, {rising, size_t(place_count_)});
    shares_.run(scratch, [&](int64_t chunk, std::byte* own) {
      run_chunk(quicksort, places, chunk, as<Key>(inputs[0]), as<Key>(outputs[0]), as<Key>(own));
    });
  }

 private:
  bool is_strided() const { return shape_.inner > 1; }

  int64_t chunk_width() const {
    const int64_t columns = std::min(kColumns, kLongestChunk / shape_.length);
    const int64_t least = is_strided() ? columns : 1;
    return std::clamp<int64_t>(std::max(least, kChunk / shape_.length), 1, neighbours_);
  }

  void run_chunk(const Quicksort<Key>& quicksort, const int64_t* places, int64_t chunk,
                 const Key* from, Key* to, Key* own) const {
    const int64_t length = shape_.length, inner = shape_.inner, first = chunk % chunks_ * width_;
    const int64_t lines = std::min(width_, neighbours_ - first);
    const int64_t kept = result_ == Result::Selected ? place_count_ : length;
    const auto start = [&](int64_t n) {
      return is_strided() ? chunk / chunks_ * n * inner + first : first * n;
    };
    from += start(length), to += start(kept);
    if (is_strided()) {
      Key* const copy = own + lines * length;
      for (int64_t i = 0; i < length; ++i) {
        for (int64_t line = 0; line < lines; ++line)
          copy[line * length + i] = from[i * inner + line];
      }
      from = copy;
    }
    if (result_ != Result::Selected) {
      quicksort.sort(from, is_strided() ? own : to, lines);
      for (int64_t i = 0; is_strided() && i < length; ++i) {
        for (int64_t line = 0; line < lines; ++line) to[i * inner + line] = own[line * length + i];
      }
      return;
    }
    quicksort.arrange(from, own, lines);
    for (int64_t i = 0; i < kept; ++i) {
      for (int64_t line = 0; line < lines; ++line) {
        to[is_strided() ? i * inner + line : line * kept + i] = own[line * length + places[i]];
      }
      if (is_strided()) quicksort.restore(to + i * inner, lines);
    }
    if (!is_strided()) quicksort.restore(to, lines * kept);
  }

  AroundAxis shape_;
  KeyKind kind_;
  Result result_;
  int64_t place_count_;
  int64_t neighbours_, width_, chunks_;  // so many lines adjoin, and are cut into chunks this wide
  LineShares shares_;
};

std::unique_ptr<Kernel> make_sorter(const KernelRequest& request, Result result) {
  return with_key(request.input_type(0).dtype, [&]<class Key>(Key) {
    return std::unique_ptr<Kernel>(new Sorter<Key>(request, result));
  });
}

}  // namespace

template <class Key>
void sort_numbers(const Key* from, Key* to, int64_t length, KeyKind kind) {
  Quicksort<Key>(kind, length, {}).sort(from, to, 1);
}
template void sort_numbers(const int32_t*, int32_t*, int64_t, KeyKind);
template void sort_numbers(const int64_t*, int64_t*, int64_t, KeyKind);

bool supports_keys(const Node&, const std::vector<TensorType>& inputs) {
  return has_keys(inputs[0].dtype);
}

std::unique_ptr<Kernel> prepare_sort_of_values(const KernelRequest& request) {
  return make_sorter(request, Result::Sorted);
}
std::unique_ptr<Kernel> prepare_partition(const KernelRequest& request) {
  return make_sorter(request, Result::Partitioned);
}
std::unique_ptr<Kernel> prepare_order_statistics(const KernelRequest& request) {
  return make_sorter(request, Result::Selected);
}

}  // namespace mg::cpu
