// The parts of a quicksort: a split around a pivot, and a sorting network in registers.
#include "cpu/kernels/sorting.h"
#include "cpu/simd/lanes.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kMostVectors = 16;  // in the network
constexpr int kSplitVectors = 8;  // that a split reads at a time

template <class Key>
using Bits = Vec<UnsignedAs<Key>>;  // whose sums wrap

template <class Key>
MG_INLINE Vec<Key> flipped_if_negative(Vec<Key> v) {
  return v < 0 ? v ^ FloatBits<Key>::kMagnitude : v;
}

// The negative NaNs would come first, so the keys are turned until those wrap round to the end.
template <class Key>
bool to_keys(const Key* numbers, Key* keys, int64_t count, KeyKind kind) {
  using F = FloatBits<Key>;
  if (kind != KeyKind::Float) {
    const Key flip = kind == KeyKind::Unsigned ? ~F::kMagnitude : 0;
    for_lanes<Key>(count, [=](Lanes<Key> at) { at.write(keys, at.read(numbers) ^ flip); });
    return false;
  }
  Vec<Key> is_odd = {};
  for_lanes<Key>(count, [&](Lanes<Key> at) MG_INLINE_LAMBDA {
    const Vec<Key> v = at.read(numbers);
    is_odd |= ((v & F::kMagnitude) > F::kInfinity) | (v == ~F::kMagnitude);
    at.write(keys, bits_as<Vec<Key>>(bits_as<Bits<Key>>(flipped_if_negative<Key>(v)) - F::kNans));
  });
  return any(is_odd);
}

template <class Key>
void from_keys(const Key* keys, Key* numbers, int64_t count, KeyKind kind) {
  if (kind == KeyKind::Signed && keys == numbers) return;
  if (kind != KeyKind::Float) return void(to_keys(keys, numbers, count, kind));
  for_lanes<Key>(count, [=](Lanes<Key> at) MG_INLINE_LAMBDA {
    const Bits<Key> turned = bits_as<Bits<Key>>(at.read(keys)) + FloatBits<Key>::kNans;
    at.write(numbers, flipped_if_negative<Key>(bits_as<Vec<Key>>(turned)));
  });
}

template <class V>
MG_INLINE void order(V& low, V& high) {
  const V least = low < high ? low : high;
#if defined(__AVX512F__)
  // Only one port takes a minimum or a maximum, and two take this.
  high = bits_as<V>(_mm512_ternarylogic_epi32(bits_as<__m512i>(low), bits_as<__m512i>(high),
                                              bits_as<__m512i>(least), 0x96));
#else
  high = low < high ? high : low;
#endif
  low = least;
}

template <int kCount, int kBit>
constexpr int second_if_set(int lane) {
  return lane & kBit ? lane + kCount : lane;
}
template <int kCount, int kFirst>
constexpr int zipped(int lane) {
  return kFirst + lane / 2 + lane % 2 * kCount;
}

// A bitonic sort. Element i is in lane i / kVectors of vector i % kVectors, so that most steps
// compare whole vectors.
template <class Key, int kVectors>
struct Network {
  using V = Vec<Key>;
  static constexpr int kCount = kLanesOf<Key>;

  // Orders each element i with element i ^ kMask, whose highest bit is kBit.
  template <int kMask, int kBit>
  static MG_INLINE void step(V* v) {
    constexpr int kAcross = kMask % kVectors;
    constexpr auto kPartner = partner_lane<kMask / kVectors>;
    constexpr auto kPick = second_if_set<kCount, kBit / kVectors>;
    MG_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if (i > (i ^ kAcross)) continue;
      V& other = v[i ^ kAcross];
      if constexpr (kBit < kVectors) {
        order(v[i], other);
      } else {
        V low = v[i], high = shuffle<kPartner>(other, other);
        order(low, high);
        const V theirs = shuffle<kPick>(high, low);
        other = shuffle<kPartner>(theirs, theirs);
        v[i] = shuffle<kPick>(low, high);
      }
    }
  }

  template <int kBit>
  static MG_INLINE void merge(V* v) {
    if constexpr (kBit > 0) step<kBit, kBit>(v), merge<kBit / 2>(v);
  }

  template <int kRun>
  static MG_INLINE void sort_runs(V* v) {
    if constexpr (kRun > 1) sort_runs<kRun / 2>(v), step<kRun - 1, kRun / 2>(v), merge<kRun / 4>(v);
  }

  template <int kRounds = kVectors>
  static MG_INLINE void to_memory_order(V* v) {
    if constexpr (kRounds > 1) {
      V was[kVectors];
      MG_UNROLL
      for (int i = 0; i < kVectors; ++i) was[i] = v[i];
      MG_UNROLL
      for (int i = 0; i < kVectors / 2; ++i) {
        v[2 * i] = shuffle<zipped<kCount, 0>>(was[i], was[i + kVectors / 2]);
        v[2 * i + 1] = shuffle<zipped<kCount, kCount / 2>>(was[i], was[i + kVectors / 2]);
      }
      to_memory_order<kRounds / 2>(v);
    }
  }

  // The keys fill more than half of the vectors.
  static void sort(Key* keys, int64_t count) {
    constexpr int kFull = kVectors / 2;
    const V last = splat(FloatBits<Key>::kMagnitude);
    V v[kVectors];
    MG_UNROLL
    for (int i = 0; i < kFull; ++i) v[i] = load<V>(keys + i * kCount);
    Key* const rest = keys + kFull * kCount;
    count -= kFull * kCount;
#if defined(__AVX512F__)
    // A bit for each four bytes. Eight vectors have 128.
    const auto words = ~static_cast<unsigned __int128>(0) >> (128 - count * sizeof(Key) / 4);
    MG_UNROLL
    for (int i = 0; i < kVectors - kFull; ++i) {
      v[kFull + i] = bits_as<V>(_mm512_mask_loadu_epi32(
          bits_as<__m512i>(last), __mmask16(words >> 16 * i), rest + i * kCount));
    }
#else
    V padded[kVectors - kFull];
    for (V& vector : padded) vector = last;
    __builtin_memcpy(padded, rest, count * sizeof(Key));
    MG_UNROLL
    for (int i = kFull; i < kVectors; ++i) v[i] = padded[i - kFull];
#endif
    sort_runs<kVectors * kCount>(v);
    to_memory_order(v);
    MG_UNROLL
    for (int i = 0; i < kFull; ++i) store(keys + i * kCount, v[i]);
#if defined(__AVX512F__)
    MG_UNROLL
    for (int i = 0; i < kVectors - kFull; ++i) {
      _mm512_mask_storeu_epi32(rest + i * kCount, __mmask16(words >> 16 * i),
                               bits_as<__m512i>(v[kFull + i]));
    }
#else
    MG_UNROLL
    for (int i = kFull; i < kVectors; ++i) padded[i - kFull] = v[i];
    __builtin_memcpy(rest, padded, count * sizeof(Key));
#endif
  }
};

template <class Key, int kVectors = 1>
void sort_few(Key* keys, int64_t count) {
  if constexpr (kVectors < kMostVectors) {
    if (count > kVectors * kLanesOf<Key>) return sort_few<Key, 2 * kVectors>(keys, count);
  }
  if (count > 1) Network<Key, kVectors>::sort(keys, count);
}

// For each mask of kCount lanes, the lanes whose bit is set and then the others, in order. A lane
// is kParts parts.
template <int kCount, int kParts>
struct Orders {
  uint8_t parts[1 << kCount][kCount * kParts] = {};

  constexpr Orders() {
    for (int mask = 0; mask < 1 << kCount; ++mask) {
      for (int i = 0, next = 0; i < 2 * kCount * kParts; ++i) {
        const int part = i % (kCount * kParts);
        if ((mask >> part / kParts & 1) == (part == i)) parts[mask][next++] = part;
      }
    }
  }
};

// Writes the lanes under the pivot from `front` on, in order, and the others just before `back`.
// Returns how many are under it. It overwrites a vector's worth at both places. `keys` decide, and
// `v` is what moves.
template <class Key>
MG_INLINE int deal(Vec<Key> keys, Vec<Key> pivot, Vec<Key> v, Key* front, Key* back) {
  constexpr int kCount = kLanesOf<Key>;
#if defined(__AVX512F__)
  const __m512i a = bits_as<__m512i>(keys), b = bits_as<__m512i>(pivot), x = bits_as<__m512i>(v);
  __m512i dealt;
  int under;
  if constexpr (sizeof(Key) == 4) {  // too many masks for a table
    __mmask16 mask = _mm512_cmplt_epi32_mask(a, b);
    asm("" : "+k"(mask));  // or its complement would be a second comparison, on a busy port
    const Int32s others = bits_as<Int32s>(_mm512_maskz_compress_epi32(_knot_mask16(mask), x));
    const Int32s reversed = shuffle<partner_lane<kCount - 1>>(others, others);
    dealt = _mm512_mask_compress_epi32(bits_as<__m512i>(reversed), mask, x);
    under = __builtin_popcount(mask);
  } else {
    static constexpr Orders<8, 1> kOrders;
    const unsigned mask = _mm512_cmplt_epi64_mask(a, b);
    const __m128i lanes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(kOrders.parts[mask]));
    dealt = _mm512_maskz_permutexvar_epi64(0xff, _mm512_maskz_cvtepu8_epi64(0xff, lanes), x);
    under = __builtin_popcount(mask);
  }
#elif defined(__AVX2__)
  static constexpr Orders<8, 1> kOrders;
  const unsigned mask = _mm256_movemask_ps(bits_as<__m256>(keys < pivot));
  const auto* lanes = reinterpret_cast<const __m128i*>(kOrders.parts[mask]);
  const __m256i dealt = _mm256_permutevar8x32_epi32(bits_as<__m256i>(v),
                                                    _mm256_cvtepu8_epi32(_mm_loadl_epi64(lanes)));
  const int under = __builtin_popcount(mask) / (sizeof(Key) / 4);
#elif defined(__aarch64__)
  static constexpr Orders<4, 4> kOrders;
  // One sum gives the mask, and above it the count.
  const unsigned both = vaddvq_u32(bits_as<uint32x4_t>(keys < pivot) & uint32x4_t{17, 18, 20, 24});
  const uint8x16_t dealt = vqtbl1q_u8(bits_as<uint8x16_t>(v), vld1q_u8(kOrders.parts[both % 16]));
  const int under = both / 16 / (sizeof(Key) / 4);
#else
  Key dealt[kCount];
  int under = 0;
  for (int i = 0; i < kCount; ++i) under += keys[i] < pivot[i];
  for (int i = 0, low = 0, high = under; i < kCount; ++i) {
    const bool is_under = keys[i] < pivot[i];
    dealt[is_under ? low : high] = v[i];
    low += is_under, high += !is_under;
  }
#endif
  __builtin_memcpy(front, &dealt, sizeof dealt);
  __builtin_memcpy(back - kCount, &dealt, sizeof dealt);
  return under;
}

// A block from each end is held aside, which makes room to write. The next block is read from the
// end that has less room.
template <class Key>
int64_t split(Key* keys, int64_t count, Key pivot) {
  using V = Vec<Key>;
  constexpr int64_t kCount = kLanesOf<Key>, kBlock = kSplitVectors * kCount;
  const V pivots = splat(pivot);
  Key *front = keys, *back = keys + count;
  const auto write = [&](V v) MG_INLINE_LAMBDA {
    const int under = deal(v, pivots, v, front, back);
    front += under, back += under - kCount;
  };
  V held[3 * kSplitVectors];
  const Key *first = keys + kBlock, *end = back - kBlock;
  MG_UNROLL
  for (int i = 0; i < kSplitVectors; ++i) {
    held[i] = load<V>(keys + i * kCount), held[kSplitVectors + i] = load<V>(end + i * kCount);
  }
  while (end - first >= kBlock) {
    const bool reads_front = first - front <= back - end;
    const Key* from = reads_front ? first : end - kBlock;
    first += reads_front ? kBlock : 0, end -= reads_front ? 0 : kBlock;
    V block[kSplitVectors];
    MG_UNROLL
    for (int i = 0; i < kSplitVectors; ++i) block[i] = load<V>(from + i * kCount);
    MG_UNROLL
    for (int i = 0; i < kSplitVectors; ++i) write(block[i]);
  }
  MG_UNROLL
  for (int i = 0; i < kSplitVectors; ++i) held[2 * kSplitVectors + i] = load<V>(first + i * kCount);

  // The ragged vector goes first, so that the last one fills the gap exactly. Its spare lanes count
  // as under the pivot, where they come last and are overwritten.
  const int64_t whole = 2 * kSplitVectors + (end - first) / kCount;
  const Key ragged = Key((end - first) % kCount);
  const V is_real = lane_numbers<Key>() < ragged;
  const int under =
      deal(is_real ? held[whole] : V{}, is_real ? pivots : splat(Key{1}), held[whole], front, back);
  front += under - (kCount - ragged), back += under - kCount;
  for (int64_t i = 0; i < whole; ++i) write(held[i]);
  return front - keys;
}

template <class Key>
bool are_equal(const Key* keys, int64_t count) {
  constexpr int64_t kCount = kLanesOf<Key>;
  const Vec<Key> first = splat(keys[0]);
  for (int64_t i = 0; i + kCount < count; i += kCount) {
    if (any(load<Vec<Key>>(keys + i) != first)) return false;
  }
  return !any(load<Vec<Key>>(keys + count - kCount) != first);
}

template <class Key>
void collect(const Key* numbers, int64_t count, Key least, Key most, Key* to, int64_t room) {
  using V = Vec<Key>;
  constexpr int64_t kCount = kLanesOf<Key>;
  Key found[kCount], others[kCount];
  for (int64_t i = 0; i < count && room > 0; i += kCount) {
    const Lanes<Key> at{i, int(count - i < kCount ? count - i : kCount)};
    const V v = at.read(numbers), size = v & FloatBits<Key>::kMagnitude;
    const V is_wanted = at.keep((size >= least) & (size <= most), V{});
    int64_t taken = deal<Key>(is_wanted, V{}, v, room < kCount ? found : to, others + kCount);
    if (room < kCount && taken > 0) {
      if (taken > room) taken = room;
      __builtin_memcpy(to, found, taken * sizeof(Key));
    }
    to += taken, room -= taken;
  }
}

}  // namespace

template <class Key>
const SortRoutines<Key>& sort_routines() {
  static_assert(kMostVectors >= 2 * kSplitVectors);
  static constexpr SortRoutines<Key> kRoutines{kMostVectors * kLanesOf<Key>,
                                               to_keys<Key>,
                                               from_keys<Key>,
                                               sort_few<Key>,
                                               split<Key>,
                                               are_equal<Key>,
                                               collect<Key>};
  return kRoutines;
}
template const SortRoutines<int32_t>& sort_routines();
template const SortRoutines<int64_t>& sort_routines();

}  // namespace mg::cpu::MG_ISA
