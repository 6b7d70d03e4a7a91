// The register tile of exact products of bytes. A lane holds four neighbours along the depth.
#include "cpu/dense/products_quantized.h"
#include "cpu/simd/dot_product.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kTileVectors = kVectorRegisters / 8;
constexpr int kPanelWidth = kTileVectors * kLanes;

// What DotProduct does, but through 16 bits, since x86's older product of bytes saturates.
struct Widening {
  static constexpr int kOffset = 0;
  using Pairs = Vec<int16_t>;
  using UnsignedPairs = Vec<uint16_t>;

  static MG_INLINE UInt32s dot(Pairs a, Pairs b) {
#if defined(__AVX512F__)
    return bits_as<UInt32s>(_mm512_madd_epi16(bits_as<__m512i>(a), bits_as<__m512i>(b)));
#elif defined(__AVX2__)
    return bits_as<UInt32s>(_mm256_madd_epi16(bits_as<__m256i>(a), bits_as<__m256i>(b)));
#elif defined(__SSE2__)
    return bits_as<UInt32s>(_mm_madd_epi16(bits_as<__m128i>(a), bits_as<__m128i>(b)));
#else
    const UInt32s products = bits_as<UInt32s>(a * b);  // of bytes, so each fits
    return bits_as<UInt32s>((bits_as<Int32s>(products << 16) >> 16) +
                            (bits_as<Int32s>(products) >> 16));
#endif
  }

  static MG_INLINE UInt32s add(UInt32s sum, UInt32s a, UInt32s b) {
    const auto left = bits_as<UnsignedPairs>(a), right = bits_as<UnsignedPairs>(b);
    return sum + dot(bits_as<Pairs>(left & 255), bits_as<Pairs>(right << 8) >> 8) +
           dot(bits_as<Pairs>(left >> 8), bits_as<Pairs>(right) >> 8);
  }
};

// Computes as much of the product as one tile of at most Rows holds.
template <class Method, int Rows>
void multiply_tile(const ByteProduct& tile) {
  if constexpr (Rows > 1) {
    if (tile.result.rows < Rows) return multiply_tile<Method, Rows - 1>(tile);
  }
  const int64_t words = tile.words;
  UInt32s sums[Rows][kTileVectors] = {};
  UInt32s of_zeros[kTileVectors] = {};  // what the offset adds to each row
  const uint32_t* panel = tile.panels;
  for (int64_t k = 0; k < words; ++k, panel += kPanelWidth) {
    UInt32s right[kTileVectors];
    MG_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      right[v] = load<UInt32s>(panel + v * kLanes);
      if (Method::kOffset) of_zeros[v] = Method::add(of_zeros[v], UInt32s{}, right[v]);
    }
    MG_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const UInt32s left = splat(load<uint32_t>(tile.rows + (row * words + k) * kWordBytes));
      MG_UNROLL
      for (int v = 0; v < kTileVectors; ++v)
        sums[row][v] = Method::add(sums[row][v], left, right[v]);
    }
  }
  MG_UNROLL
  for (int row = 0; row < Rows; ++row) {
    MG_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      int32_t* to = tile.result.data + row * tile.result.stride + v * kLanes;
      const Int32s sum = bits_as<Int32s>(sums[row][v] - of_zeros[v]);
      const int64_t left = tile.result.columns - v * kLanes;
      if (left >= kLanes) {
        store(to, sum);
      } else if (left > 0) {
        store_first(to, sum, static_cast<int>(left));
      }
    }
  }
}

template <class Method, int Rows>
void multiply(const ByteProduct& product) {
  const Block<int32_t>& result = product.result;
  for (int64_t column = 0; column < result.columns; column += kPanelWidth) {
    for (int64_t row = 0; row < result.rows; row += Rows) {
      multiply_tile<Method, Rows>({product.rows + row * product.words * kWordBytes,
                                   product.words,
                                   product.panels + column * product.words,
                                   {result.data + row * result.stride + column, result.rows - row,
                                    result.columns - column, result.stride}});
    }
  }
}

}  // namespace

const ByteRoutines& byte_table() {
#ifdef MG_MAY_HAVE_DOT_PRODUCT
  constexpr int kRows = DotProduct::kOffset ? 5 : 6;  // an offset takes the registers of a row
  static constexpr ByteRoutines kByDotProducts{kPanelWidth, multiply<DotProduct, kRows>};
  if (DotProduct::is_present()) return kByDotProducts;
#endif
  static constexpr ByteRoutines kByWidening{kPanelWidth, multiply<Widening, 4>};
  return kByWidening;
}

}  // namespace mg::cpu::MG_ISA
