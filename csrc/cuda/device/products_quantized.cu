// A matrix in the layout of ops/products_quantized.h, for device/products_vector.cu. An item is
// kWords words of one group, for each of four columns.
#define MATRIX_PARAMETERS const u32 *levels, const float *scales, const u32 *zero_points
#define MATRIX_ARGUMENTS levels, scales, zero_points
using Sum = float;

constexpr u32 kPanel = 16, kFields = 32 / kBits, kGroups = kDepth / kGroupSize;

// Field i of a word, less the zero point. Under the right exponent its bits are a float already,
// which is several times as fast as a conversion.
inline float level_of(u32 word, int i, float zero) {
  const int shift = i * kBits % 16;
  const u32 exponent = (127 + 23 - shift) << 23, mask = ((1 << kBits) - 1) << shift;
  u32 bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;"
      : "=r"(bits)
      : "r"((word ^ kSignBits) >> i * kBits / 16 * 16), "r"(mask), "r"(exponent));
  return bit_cast<float>(bits) - (bit_cast<float>(exponent) + zero);
}

struct Matrix {
  static constexpr u32 kSteps = kWords * kFields, kItems = kDepth / kSteps;
  struct Item {
    Word<16> levels[kWords], scales, zero_points;
  };

  const u32* levels;
  const float* scales;
  const u32* zero_points;

  Matrix(u32 column, const u32* all_levels, const float* all_scales, const u32* all_zero_points) {
    const auto start = [&](u32 lines) {
      return column / kPanel * lines * kPanel + column % kPanel;
    };
    levels = all_levels + start(kDepth / kFields);
    scales = all_scales + start(kGroups);
    zero_points = all_zero_points + start((kGroups + kFields - 1) / kFields);
  }

  static u32 group_of(u32 item) { return item / (kGroupSize / kSteps); }

  Item read(u32 item) const {
    Item read;
    EACH(w, kWords) read.levels[w] = read_once(levels + (item * kWords + w) * kPanel);
    read.scales = read_once(scales + group_of(item) * kPanel);
    if (kHasZeroPoints)
      read.zero_points = read_once(zero_points + group_of(item) / kFields * kPanel);
    return read;
  }

  static float zero_point(const Item& read, u32 item, int column) {
    if (!kHasZeroPoints) return 1 << (kBits - 1);
    const u32 word = read.zero_points.parts[column] ^ kSignBits;
    return (word >> group_of(item) % kFields * kBits) % (1 << kBits);
  }

  template <u32 kRows>
  static void add_terms(Sum (&sums)[kRows][4], const Item& read, const X* const* rows, u32 item) {
    float unscaled[kRows][4] = {};
    EACH(w, kWords) {
      X values[kRows][kFields];
      constexpr u32 kBytes = sizeof values[0] < 16 ? sizeof values[0] : 16;
      EACH(r, kRows) load<kFields, kBytes>(values[r], rows[r] + item * kSteps + w * kFields);
      EACH(c, 4) EACH(i, kFields) {
        const float level = level_of(read.levels[w].parts[c], i, zero_point(read, item, c));
        EACH(r, kRows) unscaled[r][c] = fma(level, widen(values[r][i]), unscaled[r][c]);
      }
    }
    EACH(r, kRows) EACH(c, 4) {
      sums[r][c] = fma(unscaled[r][c], bit_cast<float>(read.scales.parts[c]), sums[r][c]);
    }
  }
};
