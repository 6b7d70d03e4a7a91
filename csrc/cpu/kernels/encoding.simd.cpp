#include "cpu/kernels/encoding.h"

#include "cpu/simd/arithmetic.h"

namespace mg::cpu::MG_ISA {
namespace {

Extremes extremes(const float* x, int64_t count) {
  Floats low = {}, high = {};
  Int32s is_nan = {};
  const auto add = [&](Floats v) MG_INLINE_LAMBDA {
    low = at_most(low, v);
    high = at_least(high, v);
    is_nan |= v != v;
  };
  for (; count >= kLanes; count -= kLanes, x += kLanes) add(load(x));
  add(load_first(x, int(count)));
  if (any(is_nan)) return {__builtin_nanf(""), __builtin_nanf("")};
  return {fold_lanes(low, [](Floats a, Floats b) { return at_most(a, b); }),
          fold_lanes(high, [](Floats a, Floats b) { return at_least(a, b); })};
}

void quantize(const float* x, int64_t count, float scale, float zero, uint8_t* levels) {
  const auto levels_of = [=](Floats v) MG_INLINE_LAMBDA {
    const Floats level = rint(v / scale) + zero;
    const Floats within = level > 0 ? at_most(level, splat(255.f)) : Floats{};
    return __builtin_convertvector(__builtin_convertvector(within, Int32s), Vec<uint8_t, kLanes>);
  };
  for (; count >= kLanes; count -= kLanes, x += kLanes, levels += kLanes) {
    store(levels, levels_of(load(x)));
  }
  const auto rest = levels_of(load_first(x, int(count)));
  __builtin_memcpy(levels, &rest, count);
}

}  // namespace

const EncodingRoutines& encoding_table() {
  static constexpr EncodingRoutines kRoutines{extremes, quantize};
  return kRoutines;
}

}  // namespace mg::cpu::MG_ISA
