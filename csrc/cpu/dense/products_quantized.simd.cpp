// Turns packed levels into float32 weights in registers. A vector spans neighbouring columns.
#include "cpu/dense/products_quantized.h"
#include "cpu/simd/vec.h"
#include "graph/rounding.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kMostRows = 4;
// Terms are added up in blocks of this many, so that long sums do not drift.
constexpr int64_t kBlockDepth = 256;
constexpr int kPrefetchedLines = 48;
constexpr uint32_t kExponentBits = 0x7f800000;

MG_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// A field that starts at bit `shift` of a float's fraction counts in ones if the float has the
// exponent of this number.
constexpr float carrier(int shift) { return static_cast<float>(1 << (23 - shift)); }

// One vector of columns.
template <int Bits>
class Columns {
 public:
  static constexpr int kPerWord = kWordBits / Bits;

  MG_INLINE Columns(const QuantizedMatrix& matrix, int64_t column)
      : group_size_(matrix.group_size), flip_(splat(matrix.is_signed ? sign_bits(Bits) : 0)) {
    const int64_t panel = column / kQuantizedPanel, lane = column % kQuantizedPanel;
    const auto start = [&](int64_t lines) { return panel * lines * kQuantizedPanel + lane; };
    levels_ = matrix.levels + start(matrix.groups * group_size_ / kPerWord);
    scales_ = matrix.scales + start(matrix.groups);
    zero_points_ = matrix.zero_points;
    if (zero_points_) zero_points_ += start(divide_up(matrix.groups, kPerWord));
  }

  // Calls use(k, field, steps, scale) for the rows `k + field` from `row` up to `end`, and
  // end_group(scale) where a group or those rows end. The weights are steps * scale.
  template <class Use, class EndGroup>
  MG_INLINE void each(int64_t row, int64_t end, Use use, EndGroup end_group) const {
    const uint32_t* words = levels_ + row / kPerWord * kQuantizedPanel;
    for (uint64_t group = row / group_size_; row < end; ++group) {
      const Floats scale = load(scales_ + group * kQuantizedPanel);
      __builtin_prefetch(scales_ + (group + kPrefetchedLines / 4) * kQuantizedPanel);
      const UInt32s zeros = zero_points_
                                ? unsigned_word(zero_points_ + group / kPerWord * kQuantizedPanel)
                                : splat(sign_bits(Bits));
      const Floats zero = __builtin_convertvector(
          bits_as<Int32s>(zeros >> static_cast<uint32_t>(group % kPerWord * Bits) & kMask), Floats);
      Floats offsets[kInPlace];
      MG_UNROLL
      for (int i = 0; i < kInPlace; ++i) offsets[i] = zero + carrier(i * Bits);

      const int64_t stop = least(end, (group + 1) * group_size_);
      for (; row < stop; row += kPerWord, words += kQuantizedPanel) {
        const UInt32s word = unsigned_word(words);
        __builtin_prefetch(words + kPrefetchedLines * kQuantizedPanel);
        MG_UNROLL
        for (int field = 0; field < kPerWord; ++field) {
          const int place = field % kInPlace, shift = place * Bits;
          const uint32_t kept = kMask << shift | bits_as<uint32_t>(carrier(shift));
          const UInt32s carried = (word >> (field * Bits - shift) | kExponentBits) & kept;
          use(row, field, bits_as<Floats>(carried) - offsets[place], scale);
        }
      }
      end_group(scale);
    }
  }

 private:
  static constexpr uint32_t kMask = (1 << Bits) - 1;
  // So many fields are read between shifts. Each takes two registers.
  static constexpr int kInPlace = kVectorRegisters > 16 ? 16 / Bits : 2;

  MG_INLINE UInt32s unsigned_word(const uint32_t* at) const { return load<UInt32s>(at) ^ flip_; }

  const uint32_t *levels_, *zero_points_;
  const float* scales_;
  int64_t group_size_;
  UInt32s flip_;
};

// Adds one block of the depth to `totals`. It is quicker to scale a group's sum than its weights.
template <int Bits, int Rows, bool kScalesSums>
MG_INLINE void add_block(const float* x, int64_t depth, int64_t start, const Columns<Bits>& columns,
                         Floats* totals) {
  constexpr int kChains = Rows == 1 ? 4 : Rows == 2 ? 2 : 1;  // of sums that wait for each other
  Floats block[Rows] = {}, sums[Rows][kChains] = {};
  columns.each(
      start, least(depth, start + kBlockDepth),
      [&](int64_t k, int field, Floats steps, Floats scale) MG_INLINE_LAMBDA {
        const Floats factor = kScalesSums ? steps : steps * scale;
        MG_UNROLL
        for (int row = 0; row < Rows; ++row) {
          Floats& sum = sums[row][field % kChains];
          sum = fma(splat(x[row * depth + k + field]), factor, sum);
        }
      },
      [&](Floats scale) MG_INLINE_LAMBDA {
        MG_UNROLL
        for (int row = 0; row < Rows; ++row) {
          Floats sum = std::exchange(sums[row][0], Floats{});
          MG_UNROLL
          for (int chain = 1; chain < kChains; ++chain)
            sum += std::exchange(sums[row][chain], Floats{});
          block[row] = kScalesSums ? fma(sum, scale, block[row]) : block[row] + sum;
        }
      });
  MG_UNROLL
  for (int row = 0; row < Rows; ++row) totals[row] += block[row];
}

// Rows rows of the result's first panel.
template <int Bits, int Rows, bool kScalesSums = true>
void multiply_panel(const float* x, const QuantizedMatrix& matrix, int64_t column,
                    const Block<float>& result) {
  const int64_t depth = matrix.groups * matrix.group_size;
  const int vectors = divide_up(least(result.columns, kQuantizedPanel), kLanes);
  Floats totals[kQuantizedPanel / kLanes][Rows] = {};
  for (int64_t start = 0; start < depth; start += kBlockDepth) {
    for (int v = 0; v < vectors; ++v) {
      add_block<Bits, Rows, kScalesSums>(x, depth, start, {matrix, column + v * kLanes}, totals[v]);
    }
  }
  for (int row = 0; row < Rows; ++row) {
    float* const to = result.data + row * result.stride;
    bool is_finite = true;
    for (int v = 0; v < vectors; ++v) {
      const Floats total = totals[v][row];
      store_first(to + v * kLanes, total, least(kLanes, result.columns - v * kLanes));
      is_finite = is_finite && !any(total - total != 0);
    }
    // A sum may have overflowed only for want of its scale.
    if (kScalesSums && !is_finite) {
      multiply_panel<Bits, 1, false>(x + row * depth, matrix, column, {to, 1, result.columns, 0});
    }
  }
}

template <int Bits>
void multiply(const float* x, const QuantizedMatrix& matrix, int64_t column,
              const Block<float>& result) {
  static constexpr decltype(&multiply<Bits>) kByRows[kMostRows] = {
      multiply_panel<Bits, 1>, multiply_panel<Bits, 2>, multiply_panel<Bits, 3>,
      multiply_panel<Bits, 4>};
  for (int64_t done = 0; done < result.columns; done += kQuantizedPanel) {
    for (int64_t row = 0; row < result.rows; row += kMostRows) {
      const int64_t rows = least(kMostRows, result.rows - row);
      kByRows[rows - 1](
          x + row * matrix.groups * matrix.group_size, matrix, column + done,
          {result.data + row * result.stride + done, rows, result.columns - done, result.stride});
    }
  }
}

template <int Bits>
void unpack(const QuantizedMatrix& matrix, int64_t row, int64_t column, const Block<float>& to) {
  const int64_t stride = to.stride;
  for (int64_t done = 0; done < to.columns; done += kLanes) {
    float* const first = to.data + done;
    const auto write = [&](int64_t k, int field, Floats steps, Floats scale) MG_INLINE_LAMBDA {
      store(first + (k - row + field) * stride, steps * scale);
    };
    Columns<Bits>(matrix, column + done).each(row, row + to.rows, write, [](Floats) {});
  }
}

}  // namespace

const QuantizedRoutines& quantized_table(int bits) {
  static constexpr QuantizedRoutines kFour{multiply<4>, unpack<4>}, kEight{multiply<8>, unpack<8>};
  return bits == 4 ? kFour : kEight;
}

}  // namespace mg::cpu::MG_ISA
