#include "cpu/dense/finish.h"

#include "cpu/simd/math.h"

namespace mg::cpu::MG_ISA {
namespace {

template <class T, class Function>
MG_INLINE void map_block(const Block<T> block, const T* addend, Function function) {
  for (int64_t row = 0; row < block.rows; ++row) {
    T* values = block.data + row * block.stride;
    for_lanes<T>(block.columns, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      const Vec<T> y = function(lanes.read(values), lanes);
      lanes.write(values, addend ? y + lanes.read(addend + row * block.stride) : y);
    });
  }
}

template <class T>
void multiply_block(const Block<T> block, const T* factors) {
  for (int64_t row = 0; row < block.rows; ++row, factors += block.stride) {
    T* values = block.data + row * block.stride;
    for_lanes<T>(block.columns, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      lanes.write(values, lanes.read(values) * lanes.read(factors));
    });
  }
}

// For a long function, which is compiled once and not for the ragged end as well.
template <class T, class Function>
MG_INLINE void map_block_compactly(const Block<T> block, const T* addend, Function function) {
  for (int64_t row = 0; row < block.rows; ++row) {
    T* values = block.data + row * block.stride;
    for (int64_t start = 0; start < block.columns; start += kLanesOf<T>) {
      const int64_t left = block.columns - start;
      const Lanes<T> lanes{start, left < kLanesOf<T> ? static_cast<int>(left) : kLanesOf<T>};
      const Vec<T> y = function(lanes.read(values));
      lanes.write(values, addend ? y + lanes.read(addend + row * block.stride) : y);
    }
  }
}

MG_INLINE Doubles silu(Doubles x) { return x * sigmoid(x); }
MG_INLINE Floats silu(Floats x) {
  const Int32s is_moderate = abs(x) <= kNormalExpLimit;
  const Floats moderate = x / (normal_exp(-x) + 1.f);
  if (__builtin_expect(!any(~is_moderate), 1)) return moderate;
  return is_moderate ? moderate : x * sigmoid(x);
}

}  // namespace

template <class T>
void finish_late(const Block<T>& rows, const Finish<T>& finish, int64_t offset) {
  using V = Vec<T>;
  using L = Lanes<T>;
  const T* const addend = finish.late_residual ? finish.late_residual + offset : nullptr;
  const T* const factors = finish.factors;
  const int64_t size = rows.rows * rows.columns;
  const bool is_one_row = rows.stride == rows.columns && !factors;
  const Block<T> block = is_one_row ? Block<T>{rows.data, 1, size, size} : rows;
  const RampOf<T> r = finish.ramp;
  const auto ramp = [&](V x) MG_INLINE_LAMBDA {
    return (clamp(fma(x, splat(r.slope), splat(r.offset)), r.low, r.high) + r.shift) * r.scale;
  };
  const auto cheap = [&](auto function) MG_INLINE_LAMBDA { map_block(block, addend, function); };
  const auto costly = [&](auto function)
                          MG_INLINE_LAMBDA { map_block_compactly(block, addend, function); };
  switch (finish.activation) {
    case Activation::None:
    case Activation::Clip: return cheap([](V x, L) { return x; });
    case Activation::Scale: return cheap([&](V x, L at) { return x * at.read(factors); });
    case Activation::Ramp: return cheap([&](V x, L) { return ramp(x); });
    case Activation::GatedRamp: return cheap([&](V x, L) { return x * ramp(x); });
    case Activation::Leaky:
      return cheap(
          [&](V x, L at) { return x < 0 ? x * (factors ? at.read(factors) : splat(r.slope)) : x; });
    case Activation::Sigmoid: return costly([](V x) MG_INLINE_LAMBDA { return sigmoid(x); });
    case Activation::Silu: return costly([](V x) MG_INLINE_LAMBDA { return silu(x); });
    case Activation::QuickGelu:
      return costly([&](V x) MG_INLINE_LAMBDA { return x * sigmoid(x * r.slope); });
    case Activation::Gate: return multiply_block(block, addend);
    case Activation::Tanh: return costly([](V x) MG_INLINE_LAMBDA { return tanh(x); });
    case Activation::Gelu: return costly([](V x) MG_INLINE_LAMBDA { return gelu(x); });
    case Activation::GeluTanh: return costly([](V x) MG_INLINE_LAMBDA { return gelu_tanh(x); });
  }
}

template <class T>
void finish_block(const Block<T>& target, const Finish<T>& steps) {
  const Block<T> block = target;
  const Finish<T> finish = steps;
  for (int64_t row = 0; finish.has_early_steps() && row < block.rows; ++row) {
    T* values = block.data + row * block.stride;
    for_lanes<T>(block.columns, [&](Lanes<T> lanes) MG_INLINE_LAMBDA {
      lanes.write(values, finish_early(lanes.read(values), finish, lanes, row * block.stride));
    });
  }
  if (finish.has_late_steps()) finish_late(target, steps, 0);
}

template void finish_late(const Block<float>&, const Finish<float>&, int64_t);
template void finish_late(const Block<double>&, const Finish<double>&, int64_t);
template void finish_block(const Block<float>&, const Finish<float>&);
template void finish_block(const Block<double>&, const Finish<double>&);

}  // namespace mg::cpu::MG_ISA
