// Reductions of a tile. Float sums are added in shallow trees, and those trees' totals in a Total,
// which is about as accurate as pairwise summation.
#include "cpu/loops/routines.h"
#include "cpu/simd/arithmetic.h"
#include "cpu/simd/transpose.h"
#include "cpu/sums.h"

namespace mg::cpu::MG_ISA {
namespace {

template <class T>
using Limits = std::numeric_limits<T>;
template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;
template <class T>
constexpr T kLowest = kIsFloat<T> ? -Limits<T>::infinity() : Limits<T>::min();
template <class T>
constexpr T kHighest = kIsFloat<T> ? Limits<T>::infinity() : Limits<T>::max();

template <class T>
T& element(Plane plane, int64_t row, int64_t column = 0) {
  return *reinterpret_cast<T*>(plane.at(row, column));
}

// The first `count` elements, then `filler`.
template <class T>
MG_INLINE Vec<T> load_some(const T* from, int64_t count, T filler) {
  if (count >= kLanesOf<T>) return load<Vec<T>>(from);
  return lane_numbers<T>() < SignedAs<T>(count) ? load_first(from, count) : splat(filler);
}

// `combine` takes scalars or vectors.
template <class Element>
struct Sum {
  using T = Element;
  using State = Total<T>;
  static constexpr T kIdentity = 0;
  MG_INLINE static auto combine(auto a, auto b) { return a += b; }
};

template <class Element>
struct Product {
  using T = Element;
  using State = T;
  static constexpr T kIdentity = 1;
  MG_INLINE static auto combine(auto a, auto b) { return a * b; }
};

template <class Element, bool kLargest>
struct Extreme {
  using T = Element;
  using State = T;
  static constexpr T kIdentity = kLargest ? kLowest<T> : kHighest<T>;
  MG_INLINE static auto beats(auto a, auto b) {
    return (kLargest ? a > b : a < b) | ((a != a) & (b == b));
  }
  MG_INLINE static auto combine(auto a, auto b) {
    if constexpr (kIsFloat<T> && sizeof a > sizeof(T)) {
      return kLargest ? maximum(a, b) : minimum(a, b);
    } else {
      return beats(b, a) ? b : a;
    }
  }
};

template <class Op, class T = typename Op::T>
MG_INLINE T reduce_segment(const T* row, int64_t columns) {
  using V = Vec<T>;
  constexpr int kStride = 4 * kLanesOf<T>, kRun = 16 * kStride;
  const V identity = splat(Op::kIdentity);
  V total = identity;
  int64_t i = 0;
  while (i + kStride <= columns) {
    V parts[] = {identity, identity, identity, identity};
    const int64_t end = i + kRun < columns ? i + kRun : columns;
    for (; i + kStride <= end; i += kStride) {
      MG_UNROLL
      for (int k = 0; k < 4; ++k)
        parts[k] = Op::combine(parts[k], load<V>(row + i + k * kLanesOf<T>));
    }
    total = Op::combine(
        total, Op::combine(Op::combine(parts[0], parts[1]), Op::combine(parts[2], parts[3])));
  }
  for (; i < columns; i += kLanesOf<T>) {
    total = Op::combine(total, load_some(row + i, columns - i, Op::kIdentity));
  }
  return fold_lanes(total, [](V a, V b) { return Op::combine(a, b); });
}

template <class Op, class T = typename Op::T, class State = typename Op::State>
MG_INLINE State reduce_row(const T* row, int64_t columns) {
  constexpr int64_t kSegment = 256 * kLanesOf<T>;
  State total{Op::kIdentity};
  for (int64_t i = 0; i < columns; i += kSegment) {
    const int64_t count = columns - i < kSegment ? columns - i : kSegment;
    total = Op::combine(total, reduce_segment<Op>(row + i, count));
  }
  return total;
}

MG_INLINE void add_to_states(Compensated<double>* states, Doubles terms) {
  Compensated<double>* const middle = states + kLanesOf<double> / 2;
  Doubles parts[] = {load<Doubles>(states), load<Doubles>(middle)};
  deinterleave(parts);
  Compensated<Doubles> totals{parts[0], parts[1]};
  totals += terms;
  Doubles updated[] = {totals.sum, totals.error};
  interleave(updated);
  store(states, updated[0]);
  store(middle, updated[1]);
}

template <class Op>
struct Folding {
  using T = typename Op::T;
  using State = typename Op::State;
  using Result = T;
  static constexpr State kStart{Op::kIdentity};
  static constexpr bool kIsCompensated = std::is_same_v<State, Compensated<double>>;
  static State merged(State a, State b) {
    if constexpr (kIsCompensated) a.error += std::exchange(b.error, 0);
    return Op::combine(a, b);
  }
  static Result finished(State state) { return state; }

  static void across(const Tile& tile, bool whole) {
    const Plane to = tile.plane(0), from = tile.plane(1);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const State total = reduce_row<Op>(&element<T>(from, row), tile.columns);
      if (whole) {
        element<T>(to, row) = total;
      } else {
        element<State>(to, row) = merged(element<State>(to, row), total);
      }
    }
  }

  // Reduces N vectors' worth of columns, the last of which may be partial.
  template <int N>
  MG_INLINE static void down_strip(const Tile& tile, int64_t column, bool whole) {
    const Plane to = tile.plane(0), from = tile.plane(1);
    const int64_t count =
        N > 1 || tile.columns - column > kLanesOf<T> ? N * kLanesOf<T> : tile.columns - column;
    const auto read = [&](int64_t row, int k) {
      return load_some(&element<T>(from, row) + column + k * kLanesOf<T>, count, Op::kIdentity);
    };
    Vec<T> totals[N];
    for (int64_t first = 0; first < tile.rows; first += 16) {
      Vec<T> parts[N];
      MG_UNROLL
      for (int k = 0; k < N; ++k) parts[k] = read(first, k);
      for (int64_t row = first + 1; row < first + 16 && row < tile.rows; ++row) {
        MG_UNROLL
        for (int k = 0; k < N; ++k) parts[k] = Op::combine(parts[k], read(row, k));
      }
      MG_UNROLL
      for (int k = 0; k < N; ++k) totals[k] = first ? Op::combine(totals[k], parts[k]) : parts[k];
      if (first + 16 < tile.rows) continue;
      const T* values = reinterpret_cast<const T*>(totals);
      if (whole) {
        T* results = &element<T>(to, 0) + column;
        for (int i = 0; i < count; ++i) results[i] = values[i];
      } else if constexpr (kIsCompensated && N > 1) {
        MG_UNROLL
        for (int k = 0; k < N; ++k)
          add_to_states(&element<State>(to, 0) + column + k * kLanesOf<T>, totals[k]);
      } else {
        State* __restrict states = &element<State>(to, 0) + column;
        for (int i = 0; i < count; ++i) states[i] = Op::combine(states[i], values[i]);
      }
    }
  }

  static void down(const Tile& tile, bool whole) {
    int64_t column = 0;
    for (; column + 4 * kLanesOf<T> <= tile.columns; column += 4 * kLanesOf<T>) {
      down_strip<4>(tile, column, whole);
    }
    for (; column < tile.columns; column += kLanesOf<T>) down_strip<1>(tile, column, whole);
  }
};

template <class Op>
struct Locating {
  using T = typename Op::T;
  struct State {
    T value;
    int64_t position;
  };
  using Result = int64_t;
  static constexpr State kStart = {Op::kIdentity, INT64_MAX};
  static State merged(State a, State b) {
    const bool tie = !Op::beats(a.value, b.value);
    return Op::beats(b.value, a.value) || (tie && b.position < a.position) ? b : a;
  }
  static Result finished(State state) { return state.position; }

  MG_INLINE static void record(const Tile& tile, int64_t row, int64_t column, T value, bool whole) {
    const View& counter = tile.views[2];
    const int64_t position =
        tile.address(2) + row * counter.row_step + column * counter.column_step;
    std::byte* to = tile.plane(0).at(row, column);
    whole ? store(to, position) : store(to, merged(load<State>(to), {value, position}));
  }

  static void across(const Tile& tile, bool whole) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      const T* values = &element<T>(tile.plane(1), row);
      const T best = reduce_row<Op>(values, tile.columns);
      int64_t i = 0;
      for (; i + kLanesOf<T> < tile.columns; i += kLanesOf<T>) {
        const Vec<T> some = load<Vec<T>>(values + i);
        if (any((some == best) | (some != some))) break;
      }
      // The bound matters only if the caller changes its array during the run.
      while (i + 1 < tile.columns && Op::beats(best, values[i])) ++i;
      record(tile, row, i, best, whole);
    }
  }

  static void down(const Tile& tile, bool whole) {
    const Plane from = tile.plane(1);
    for (int64_t column = 0; column < tile.columns; column += kLanesOf<T>) {
      const int64_t left = tile.columns - column, count = left < kLanesOf<T> ? left : kLanesOf<T>;
      Vec<T> best = splat(Op::kIdentity);
      decltype(best < best) winner = {}, current = {};
      for (int64_t row = 0; row < tile.rows; ++row, current += 1) {
        const Vec<T> next = load_some(&element<T>(from, row) + column, count, Op::kIdentity);
        const auto wins = Op::beats(next, best);
        best = wins ? next : best;
        winner = wins ? current : winner;
      }
      for (int i = 0; i < count; ++i) record(tile, winner[i], column + i, best[i], whole);
    }
  }
};

template <class Method>
Reducer make() {
  using State = typename Method::State;
  return {
      sizeof(State),
      [](const Tile& tile) {
        State* states = &element<State>(tile.plane(0), 0);
        for (int64_t i = 0, end = tile.columns; i < end; ++i) states[i] = Method::kStart;
      },
      [](const Tile& tile) { Method::across(tile, false); },
      [](const Tile& tile) { Method::down(tile, false); },
      [](const Tile& tile) { Method::across(tile, true); },
      [](const Tile& tile) { Method::down(tile, true); },
      [](const Tile& tile) {
        State* states = &element<State>(tile.plane(0), 0);
        const State* others = &element<State>(tile.plane(1), 0);
        for (int64_t i = 0, end = tile.columns; i < end; ++i) {
          states[i] = Method::merged(states[i], others[i]);
        }
      },
      [](const Tile& tile) {
        auto* results = &element<typename Method::Result>(tile.plane(0), 0);
        const State* states = &element<State>(tile.plane(1), 0);
        for (int64_t i = 0, end = tile.columns; i < end; ++i)
          results[i] = Method::finished(states[i]);
      },
  };
}

// Arithmetic is done in `Wrapping`.
template <class T, class Wrapping = T>
Reducer make(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return make<Folding<Sum<Wrapping>>>();
    case ReduceOp::Product: return make<Folding<Product<Wrapping>>>();
    case ReduceOp::Maximum: return make<Folding<Extreme<T, true>>>();
    case ReduceOp::Minimum: return make<Folding<Extreme<T, false>>>();
    case ReduceOp::ArgMaximum: return make<Locating<Extreme<T, true>>>();
    case ReduceOp::ArgMinimum: return make<Locating<Extreme<T, false>>>();
  }
  return {};
}

}  // namespace

Reducer reducer(ReduceOp op, ReduceType type) {
  switch (type) {
    case ReduceType::Float32: return make<float>(op);
    case ReduceType::Float64: return make<double>(op);
    case ReduceType::Int32: return make<int32_t, uint32_t>(op);
    case ReduceType::Int64: return make<int64_t, uint64_t>(op);
  }
  return {};
}

}  // namespace mg::cpu::MG_ISA
