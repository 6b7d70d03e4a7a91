// Random numbers.
#include "graph/expr.h"
#include "graph/rule.h"

namespace mg {
namespace {

void random_rule(Rule& r) {
  r.expect_inputs(1);
  r.require(r.type(0).is_compatible({DType::Int64, {2}}), "the state must be int64 (2,)");
  r.output(DType::Float32);
  r.set_shape(r.extents("shape"));
}

Expr word(Expr like, uint64_t value) {
  return integer_scalar(like.builder(), static_cast<int64_t>(value), DType::UInt64);
}

// SplitMix64's output function (Steele, Lea and Flood, 2014).
Expr mix(Expr z) {
  z = (z ^ binary("right_shift", z, 30)) * word(z, 0xBF58476D1CE4E5B9);
  z = (z ^ binary("right_shift", z, 27)) * word(z, 0x94D049BB133111EB);
  return z ^ binary("right_shift", z, 31);
}

// Each element is a function of its own position, so the draw fuses with whatever uses it.
Exprs decompose_random(Call& c) {
  const Expr state = cast(c[0], DType::UInt64);
  const Expr start = mix(mix(slice(state, 0, 0, 1)) + slice(state, 0, 1, 1));
  const Expr position = iota(c.builder, {c.outputs[0].size()}, 0, DType::UInt64);
  const Expr bits =
      binary("right_shift", mix(start + position * word(state, 0x9E3779B97F4A7C15)), 40);
  return {reshape(cast(cast(bits, DType::Int32), DType::Float32) * 0x1p-24, c.shape())};
}

}  // namespace

Ops random_ops() {
  return {
      // random_uniform(state; shape): float32 in [0, 1), a function of the key and the run number.
      {"random_uniform(shape)", random_rule, 0, nullptr, decompose_random},
  };
}

}  // namespace mg
