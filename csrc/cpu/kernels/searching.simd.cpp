// Binary searches without branches, a block of them at a time so that their reads overlap.
#include "cpu/kernels/sorting.h"
#include "cpu/simd/lanes.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kBlock = 128;

template <class Key>
MG_INLINE Vec<Key> gather(const Key* from, Vec<Key> places) {
#if defined(__AVX512F__)
  const __m512i at = bits_as<__m512i>(places), zero = {};
  return bits_as<Vec<Key>>(sizeof(Key) == 4 ? _mm512_mask_i32gather_epi32(zero, 0xffff, at, from, 4)
                                            : _mm512_mask_i64gather_epi64(zero, 0xff, at, from, 8));
#else
  Vec<Key> found = {};
  MG_UNROLL
  for (int i = 0; i < kLanesOf<Key>; ++i) found[i] = from[places[i]];
  return found;
#endif
}

// Reads a table at places from `first` to `last`. A few neighbours are read from registers.
template <class Key>
class Table {
 public:
  MG_INLINE Table(const Key* numbers, int64_t first, int64_t last)
      : numbers_(numbers), first_(Key(first)), span_(last - first + 1) {
#if defined(__AVX512F__)
    if (span_ > 2 * kCount) return;
    low_ = load_first(numbers + first, int(span_ < kCount ? span_ : kCount));
    high_ = span_ > kCount ? load_first(numbers + first + kCount, int(span_ - kCount)) : low_;
#endif
  }

  MG_INLINE Vec<Key> operator[](Vec<Key> places) const {
#if defined(__AVX512F__)
    if (span_ <= 2 * kCount) {
      const __m512i low = bits_as<__m512i>(low_), high = bits_as<__m512i>(high_);
      const __m512i at = bits_as<__m512i>(places - first_);
      return bits_as<Vec<Key>>(sizeof(Key) == 4 ? _mm512_permutex2var_epi32(low, at, high)
                                                : _mm512_permutex2var_epi64(low, at, high));
    }
#else
    if (span_ <= 2)
      return places == first_ ? splat(numbers_[first_]) : splat(numbers_[first_ + span_ - 1]);
#endif
    return gather(numbers_, places);
  }

 private:
  const Key* numbers_;
  Key first_;
  int64_t span_;
#if defined(__AVX512F__)
  static constexpr int kCount = kLanesOf<Key>;
  Vec<Key> low_ = {}, high_ = {};
#endif
};

template <class V>
MG_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}
template <class V>
MG_INLINE V larger(V a, V b) {
  return a < b ? b : a;
}

// Of a number or a vector. Here the zeros are equal, and so are all NaNs.
template <class Key, class V>
MG_INLINE V key_of(V bits, KeyKind kind) {
  using F = FloatBits<Key>;
  if (kind != KeyKind::Float) return bits ^ (kind == KeyKind::Unsigned ? ~F::kMagnitude : 0);
  const V size = bits & F::kMagnitude;
  return size > F::kInfinity ? V{} + F::kMagnitude : bits < 0 ? -size : size;
}

// How many of the sorted are before each of a block of numbers.
template <class Key>
struct Block {
  using V = Vec<Key>;
  static constexpr int kCount = kLanesOf<Key>;

  Block(const Search<Key>& search, int64_t start, bool is_right)
      : count(int(smaller<int64_t>(kBlock, search.count - start))),
        vectors((count + kCount - 1) / kCount) {
    const KeyKind kind = search.kind;
    const Key* const sorted = search.sorted;
    V keys[kBlock / kCount];
    const V filler = splat(search.sought[start]);
    V least = key_of<Key>(filler, kind), most = least;
    for_lanes<Key>(count, [&](Lanes<Key> at) MG_INLINE_LAMBDA {
      const V v = sought[at.start / kCount] = at.keep(at.read(search.sought + start), filler);
      const V key = keys[at.start / kCount] = key_of<Key>(v, kind);
      least = smaller(least, key), most = larger(most, key);
    });

    // Neighbours are often close, so the block's extremes narrow the range for all.
    const Key ends[] = {fold_lanes(least, smaller<V>), fold_lanes(most, larger<V>)};
    int64_t bounds[2] = {};
    for (int64_t left = search.length + 1; left > 1; left -= left / 2) {
      MG_UNROLL
      for (int i = 0; i < 2; ++i) {
        const Key probe = key_of<Key>(sorted[bounds[i] + left / 2 - 1], kind);
        bounds[i] += -int64_t((probe < ends[i]) | (is_right & (probe == ends[i]))) & left / 2;
      }
    }
    first = larger<int64_t>(bounds[0] - 1, 0);
    last = larger(first, smaller(bounds[1], search.length - 1));
    const Table<Key> table = table_of(sorted);
    for (int i = 0; i < vectors; ++i) places[i] = splat(Key(bounds[0]));
    for (int64_t left = bounds[1] - bounds[0] + 1; left > 1; left -= left / 2) {
      const Key half = Key(left / 2);
      for (int i = 0; i < vectors; ++i) {
        const V probe = key_of<Key>(table[places[i] + (half - 1)], kind);
        if (is_right) {
          places[i] = probe <= keys[i] ? places[i] + half : places[i];
        } else {
          places[i] = probe < keys[i] ? places[i] + half : places[i];
        }
      }
    }
  }

  // For the numbers on either side of the block's places.
  MG_INLINE Table<Key> table_of(const Key* numbers) const { return {numbers, first, last}; }

  int count, vectors;
  int64_t first, last;
  V sought[kBlock / kCount], places[kBlock / kCount];
};

template <class Key>
void places(const Search<Key>& search, bool is_right, int64_t* result) {
  for (int64_t start = 0; start < search.count; start += kBlock) {
    const Block<Key> block(search, start, is_right);
    const Key* found = reinterpret_cast<const Key*>(block.places);
    for (int i = 0; i < block.count; ++i) result[start + i] = found[i];
  }
}

template <class Key>
void contains(const Search<Key>& search, bool* result) {
  using V = Vec<Key>;
  const V last = splat(Key(search.length - 1));
  for (int64_t start = 0; start < search.count; start += kBlock) {
    const Block<Key> block(search, start, false);
    const Table<Key> table = block.table_of(search.sorted);
    Vec<int8_t, kLanesOf<Key>> truths[kBlock / kLanesOf<Key>];
    for (int i = 0; i < block.vectors; ++i) {
      const V key = key_of<Key>(block.sought[i], search.kind);
      V is_in = key == key_of<Key>(table[smaller(block.places[i], last)], search.kind);
      if (search.kind == KeyKind::Float) is_in &= key != FloatBits<Key>::kMagnitude;
      truths[i] = __builtin_convertvector(is_in & 1, Vec<int8_t, kLanesOf<Key>>);
    }
    __builtin_memcpy(result + start, truths, block.count);
  }
}

// As the op's decomposition has it, for points and values of any size.
template <class R>
R carefully_between(R x, R x0, R x1, R f0, R f1) {
  const R zero = {}, one = zero + 1;
  const auto is_infinite = [](R v) { return (v == v) & (v - v != 0); };
  const R shrink = is_infinite(x1 - x0) ? one / 2 : one;
  const R before = x * shrink - x0 * shrink, after = x1 * shrink - x * shrink;
  const R width = x1 * shrink - x0 * shrink, gap = f1 - f0;
  const R part = x0 == x1 ? zero : is_infinite(before) ? one : before / width;
  const R rest = is_infinite(after) ? one : after / width;
  const R from_nearer = part < one / 2 ? f0 + gap * part : f1 - gap * rest;
  const R blend = part == 0 ? f0 : rest == 0 ? f1 : f0 * rest + f1 * part;
  return x != x ? x : gap - gap == 0 ? from_nearer : blend;
}

template <class Key>
void interpolate(const Search<Key>& search, const Key* values, Key* result) {
  using V = Vec<Key>;
  using R = std::conditional_t<sizeof(Key) == 4, Floats, Doubles>;
  const V last = splat(Key(search.length - 1));
  for (int64_t start = 0; start < search.count; start += kBlock) {
    const Block<Key> block(search, start, true);
    const Table<Key> xs = block.table_of(search.sorted), fs = block.table_of(values);
    for_lanes<Key>(block.count, [&](Lanes<Key> at) MG_INLINE_LAMBDA {
      const V place = block.places[at.start / kLanesOf<Key>];
      const V lower = larger(place - 1, V{}), upper = smaller(place, last);
      const R x = bits_as<R>(block.sought[at.start / kLanesOf<Key>]);
      const R x0 = bits_as<R>(xs[lower]), f0 = bits_as<R>(fs[lower]);
      const R x1 = bits_as<R>(xs[upper]), f1 = bits_as<R>(fs[upper]);
      const R before = x - x0, after = x - x1, width = x0 == x1 ? R{} + 1 : x1 - x0;
      const auto is_nearer_start = before < -after;
      R y = (is_nearer_start ? f0 : f1) + (f1 - f0) * ((is_nearer_start ? before : after) / width);
      if (any((y - y) + (width - width) != 0)) y = carefully_between(x, x0, x1, f0, f1);
      at.write(result + start, bits_as<V>(y));
    });
  }
}

}  // namespace

template <class Key>
const SearchRoutines<Key>& search_routines() {
  static constexpr SearchRoutines<Key> kRoutines{places<Key>, contains<Key>, interpolate<Key>};
  return kRoutines;
}
template const SearchRoutines<int32_t>& search_routines();
template const SearchRoutines<int64_t>& search_routines();

}  // namespace mg::cpu::MG_ISA
