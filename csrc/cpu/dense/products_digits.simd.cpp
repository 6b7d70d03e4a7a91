// One row times a quantised matrix, by products of bytes. The row is written in fixed point, as
// four digits of a byte each, so the levels never become floats, and the row is not rounded to 8
// bits.
#include "cpu/dense/products_quantized.h"
#include "cpu/simd/dot_product.h"
#include "graph/rounding.h"

namespace mg::cpu::MG_ISA {

#ifdef MG_MAY_HAVE_DOT_PRODUCT
namespace {

constexpr int kDigits = 4, kVectors = kQuantizedPanel / kLanes;
constexpr int kPrefetchedLines = 48;
// A result stands if, at the very worst, the bits that the row lost change it by this share.
constexpr float kTolerance = 0x1p-16f;
// Of floats, with their bias. Between these a unit and its inverse are normal numbers.
constexpr int32_t kLeastExponent = 40, kMostExponent = 226;

// Eight neighbours of the row become, for each four that meet one word of bytes, a word of each
// digit. With 4 bits, those are the even ones and the odd ones.
template <int Bits, int... kByte>
MG_INLINE auto by_digit(Vec<uint8_t, 32> bytes, std::integer_sequence<int, kByte...>) {
  return __builtin_shufflevector(
      bytes, bytes,
      (Bits == 4 ? kByte % 4 * 2 + kByte / 16 : kByte / 16 * 4 + kByte % 4) * 4 +
          kByte / 4 % 4 ...);
}

template <class V, class Combine>
MG_INLINE auto fold_eight(V v, Combine combine) {
  auto half =
      combine(__builtin_shufflevector(v, v, 0, 1, 2, 3), __builtin_shufflevector(v, v, 4, 5, 6, 7));
  half = combine(half, __builtin_shufflevector(half, half, 2, 3, 0, 1));
  return combine(half, __builtin_shufflevector(half, half, 1, 0, 3, 2))[0];
}

template <int Bits>
bool write_digits(const float* x, const DigitRow& row) {
  using Ints = Vec<int32_t, 8>;
  using Reals = Vec<float, 8>;
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  const auto plus = [](auto a, auto b) { return a + b; };
  const int64_t length = row.run_length;
  uint32_t* digits = row.digits;
  for (int64_t run = 0; run < row.run_count; ++run, x += length, digits += length) {
    Ints largest = {}, lows = {}, highs = {};
    for (int64_t k = 0; k < length; k += 8)
      largest = larger(largest, load<Ints>(x + k) & INT32_MAX);
    const int32_t exponent = larger(fold_eight(largest, larger) >> 23, kLeastExponent);
    if (exponent > kMostExponent) return false;
    // The largest element is under 2^30 units.
    const float unit = bits_as<float>((exponent - 29) << 23);
    const float per_unit = bits_as<float>((283 - exponent) << 23);
    Reals lost = {};
    for (int64_t k = 0; k < length; k += 8) {
      const Reals given = load<Reals>(x + k);
      const Ints whole = __builtin_convertvector(given * per_unit, Ints);
      const Reals rest = given - __builtin_convertvector(whole, Reals) * unit;
      lost += bits_as<Reals>(bits_as<Ints>(rest) & INT32_MAX);
      const Ints high = (whole + 0x8080) >> 16, signed_digits = (whole + 0x808080) ^ 0x808080;
      highs += high;
      lows += whole - (high << 16);
      store(digits + k, by_digit<Bits>(bits_as<Vec<uint8_t, 32>>(signed_digits),
                                       std::make_integer_sequence<int, 32>{}));
    }
    row.runs[run] = {unit, fold_eight(lost, plus) * ((1 << Bits) / kTolerance),
                     uint32_t(fold_eight(lows, plus)), uint32_t(fold_eight(highs, plus))};
  }
  return true;
}

MG_INLINE Floats magnitude(Floats x) { return bits_as<Floats>(bits_as<Int32s>(x) & INT32_MAX); }
MG_INLINE Floats as_floats(UInt32s x) {
  return __builtin_convertvector(bits_as<Int32s>(x), Floats);
}

template <int Bits>
bool multiply_panel(const DigitRow& row, const QuantizedMatrix& matrix, int64_t column,
                    float* result, int64_t count) {
  constexpr int kPerWord = kWordBits / Bits;
  constexpr uint32_t kMask = (1 << Bits) - 1;
  const uint32_t* words = matrix.levels + column * (matrix.groups * matrix.group_size / kPerWord);
  const float* scales = matrix.scales + column * matrix.groups;
  const uint32_t* zero_points = matrix.zero_points;
  if (zero_points) zero_points += column * divide_up(matrix.groups, kPerWord);
  const UInt32s flip = splat(matrix.is_signed ? sign_bits(Bits) : 0);
  const uint32_t* digits = row.digits;

  Floats totals[kVectors] = {}, doubts[kVectors] = {};
  uint64_t group = 0;
  int64_t done = 0;  // of the group
  for (const DigitRun* run = row.runs; run < row.runs + row.run_count; ++run) {
    UInt32s sums[kVectors][kDigits] = {};
    for (const uint32_t* end = digits + row.run_length; digits < end; digits += kPerWord) {
      __builtin_prefetch(words + kPrefetchedLines * kQuantizedPanel);
      MG_UNROLL
      for (int v = 0; v < kVectors; ++v, words += kLanes) {
        const UInt32s word = load<UInt32s>(words) ^ flip;
        MG_UNROLL
        for (int i = 0; i < kPerWord; ++i) {
          const UInt32s levels = Bits == 8 ? word : word >> (i / kDigits * 4) & 0x0f0f0f0f;
          sums[v][i % kDigits] = DotProduct::add(sums[v][i % kDigits], levels, splat(digits[i]));
        }
      }
    }
    __builtin_prefetch(scales + (group + kPrefetchedLines / 4) * kQuantizedPanel);
    MG_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      UInt32s zero = splat(uint32_t{1} << (Bits - 1));
      if (zero_points) {
        const uint32_t* at = zero_points + group / kPerWord * kQuantizedPanel + v * kLanes;
        zero = (load<UInt32s>(at) ^ flip) >> uint32_t(group % kPerWord * Bits) & kMask;
      }
      zero -= DotProduct::kOffset;
      // The zero point comes off in integers, where nothing cancels.
      const Floats low = as_floats(sums[v][0] + (sums[v][1] << 8) - zero * run->low_sum);
      const Floats high = as_floats(sums[v][2] + (sums[v][3] << 8) - zero * run->high_sum);
      const Floats scale = load(scales + group * kQuantizedPanel + v * kLanes);
      totals[v] = fma(fma(high, splat(65536.0f), low) * run->unit, scale, totals[v]);
      doubts[v] = fma(splat(run->doubt), magnitude(scale), doubts[v]);
    }
    done += row.run_length;
    if (done == matrix.group_size) done = 0, ++group;
  }

  bool stands = true;
  for (int v = 0; v < kVectors && v * kLanes < count; ++v) {
    const int lanes = count - v * kLanes < kLanes ? int(count - v * kLanes) : kLanes;
    const Floats total = totals[v];
    store_first(result + v * kLanes, total, lanes);
    stands &= !any(~(doubts[v] + (total - total) <= magnitude(total)) & (lane_numbers() < lanes));
  }
  return stands;
}

}  // namespace

const DigitRoutines* digit_table(int bits) {
  static constexpr DigitRoutines kFour{write_digits<4>, multiply_panel<4>};
  static constexpr DigitRoutines kEight{write_digits<8>, multiply_panel<8>};
  return !DotProduct::is_present() ? nullptr : bits == 4 ? &kFour : &kEight;
}
#else
const DigitRoutines* digit_table(int) { return nullptr; }
#endif

}  // namespace mg::cpu::MG_ISA
