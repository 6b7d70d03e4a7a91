// Finds the masks that go by position, such as `arange(keys) <= position`.
#pragma once

#include <cstring>
#include <optional>

#include "graph/expr.h"

namespace mg {

// A tensor whose rows each hold one value up to some place, and another from there on.
class StepMask {
 public:
  static std::optional<StepMask> of(Expr x, int depth = 16) {
    if (depth == 0 || x.rank() == 0 || x.extent(-1) < 2) return {};
    if (x.is("constant")) return of_constant(x);
    if (x.is("band_part")) return of_band(x);
    if (x.is("broadcast_to") || x.is("reshape")) return of_view(x, depth);
    if (!(x.node().op->traits & kElementwise)) return {};
    const bool compares = x.is("less") || x.is("less_equal");
    return compares && is_integer(x.input(0).dtype()) ? of_comparison(x) : of_function(x, depth);
  }

  Expr counts;         // int32, from 0 to the length of a row; its last extent is 1
  Expr before, after;  // scalar constants
  bool is_causal;      // whether row i of each matrix has its step after element i

 private:
  // Whether x is each element's coordinate along the axis `from_end`, and has no other axes.
  static bool is_coordinate(Expr x, int64_t from_end) {
    if (x.rank() < from_end || x.size() != x.extent(-from_end)) return false;
    for (double value;;) {
      const bool widens = x.is("cast") && (x.dtype() == DType::Int32 || x.dtype() == DType::Int64);
      const bool keeps = (x.is("add") || x.is("multiply")) && is_uniform(x.input(1), value) &&
                         value == (x.is("multiply") ? 1 : 0);
      if (!widens && !keeps && !x.is("reshape")) break;
      x = x.input(0);
    }
    return x.is("iota") && x.extent(x.node().attrs.integer("axis")) == x.size();
  }

  static StepMask causal(Expr x, Expr before, Expr after) {
    const Expr counts = iota(x.builder(), {x.extent(-2), 1}, 0) + 1;
    return {minimum(counts, double(x.extent(-1))), before, after, true};
  }

  static std::optional<StepMask> of_constant(Expr x) {
    if (x.rank() < 2 || x.extent(-2) < 2 || x.size() != x.extent(-2) * x.extent(-1)) return {};
    const Bytes bytes = x.constant()->bytes();
    const int64_t size = itemsize(x.dtype()), columns = x.extent(-1);
    const auto repeats = [&](int64_t element, int64_t first, int64_t count) {
      const std::byte* run = bytes.get() + first * size;
      return count == 0 || (!std::memcmp(run, bytes.get() + element * size, size) &&
                            !std::memcmp(run, run + size, (count - 1) * size));
    };
    for (int64_t row = 0; row < x.extent(-2); ++row) {
      const int64_t count = std::min(row + 1, columns), first = row * columns;
      if (!repeats(0, first, count) || !repeats(1, first + count, columns - count)) return {};
    }
    const auto element = [&](int64_t i) {
      return x.builder().constant(Constant::copy_of({x.dtype()}, bytes.get() + i * size));
    };
    return causal(x, element(0), element(1));
  }

  static std::optional<StepMask> of_band(Expr x) {
    const Attrs& attrs = x.node().attrs;
    double value;
    if (attrs.integer("lower") >= 0 || attrs.integer("upper") != 0) return {};
    if (!is_uniform(x.input(0), value)) return {};
    return causal(x, scalar_of(x.input(0)), scalar_like(x, 0));
  }

  static std::optional<StepMask> of_view(Expr x, int depth) {
    const Expr source = x.input(0);
    if (source.rank() == 0 || source.extent(-1) != x.extent(-1)) return {};
    std::optional<StepMask> step = of(source, depth - 1);
    if (!step) return {};
    step->is_causal = step->is_causal && x.rank() > 1 && source.extent(-2) == x.extent(-2);
    if (x.is("reshape")) {
      step->counts = reshape(broadcast_to(step->counts, column_of(source)), column_of(x));
    }
    return step;
  }

  static std::optional<StepMask> of_comparison(Expr x) {
    const auto varies = [](Expr y) { return y.rank() > 0 && y.extent(-1) > 1; };
    const bool is_on_left = varies(x.input(0));
    const Expr place = x.input(!is_on_left), bound = x.input(is_on_left);
    if (varies(bound)) return {};
    const bool includes_bound = x.is("less_equal") == is_on_left;
    const Expr before = scalar_like(x, is_on_left), after = scalar_like(x, !is_on_left);
    if (double diagonal; place.is("subtract") && is_coordinate(place.input(0), 1) &&
                         is_coordinate(place.input(1), 2) && is_uniform(bound, diagonal)) {
      return diagonal + includes_bound == 1 ? std::optional(causal(x, before, after))
                                            : std::nullopt;
    }
    if (!is_coordinate(place, 1)) return {};
    if (includes_bound && is_coordinate(bound, 2)) return causal(x, before, after);
    const Expr last = minimum(maximum(bound, -1), double(x.extent(-1) - includes_bound));
    const Expr counts = cast(last, DType::Int32);
    return StepMask{includes_bound ? counts + 1 : maximum(counts, 0), before, after, false};
  }

  // An elementwise op whose other operands are constants does the same to the two values.
  static std::optional<StepMask> of_function(Expr x, int depth) {
    std::optional<StepMask> step;
    Exprs before, after;
    for (size_t i = 0; i < x.node().inputs.size(); ++i) {
      double value;
      const bool is_constant = is_uniform(x.input(i), value);
      if (!is_constant && (step || !(step = of(x.input(i), depth - 1)))) return {};
      before.push_back(is_constant ? scalar_of(x.input(i)) : step->before);
      after.push_back(is_constant ? scalar_of(x.input(i)) : step->after);
    }
    if (!step) return {};
    step->before = apply(x.node().name(), before, x.node().attrs);
    step->after = apply(x.node().name(), after, x.node().attrs);
    return step;
  }

  static Expr scalar_of(Expr uniform) {
    return reshape(uniform.is("broadcast_to") ? uniform.input(0) : uniform, {});
  }

  static Shape column_of(Expr x) {
    Shape shape = x.shape();
    shape.back() = 1;
    return shape;
  }
};

}  // namespace mg
