// Checks the CPU backend's vector routines against plain C++, without Python, so that it can run
// under an emulator. See scripts/test-neon.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

#include "cpu/dense/attention_routines.h"
#include "cpu/dense/gradient_routines.h"
#include "cpu/dense/products_quantized.h"
#include "cpu/kernels/activations_softmax.h"
#include "cpu/kernels/encoding.h"
#include "cpu/kernels/fft.h"
#include "cpu/kernels/normalization.h"
#include "cpu/kernels/scans.h"
#include "cpu/kernels/sorting.h"
#include "cpu/loops/routines.h"
#include "cpu/strided.h"

using namespace mg::cpu;
using namespace mg::cpu::MG_ISA;

namespace {

using Numbers = std::vector<float>;

int failures = 0, checks = 0;

void expect(bool holds, const char* what, double detail = 0) {
  ++checks;
  if (!holds) ++failures, std::printf("FAILED %s (%g)\n", what, detail);
}

View view_of(const void* data, int64_t column_step, int64_t row_step = 0) {
  return {0, reinterpret_cast<int64_t>(data), row_step, column_step};
}

void run(Routine routine, std::vector<View> views, int64_t rows, int64_t columns,
         const ChainOp* chain = nullptr, int itemsize = 4) {
  const uintptr_t origin = 0;
  routine({&origin, views.data(), int(views.size()), rows, columns, chain, itemsize});
}

// Loads `from`, applies `ops` with `other` as their operand, and stores.
void run_ops(LaneOp load, std::vector<LaneOp> ops, LaneOp store, const void* from,
             const void* other, void* to, int64_t count, int lane_bytes = 4) {
  std::vector<ChainOp> chain;
  const auto add = [&](LaneOp op, int view) {
    chain.push_back(chain_op(op, lane_bytes, false, false));
    chain.back().a.view = chain.back().b.view = view;
  };
  add(load, 0);
  for (LaneOp op : ops) add(op, 1);
  add(store, 2);
  add(LaneOp::End, 0);
  run(run_chain, {view_of(from, 4), view_of(other, 4), view_of(to, 4)}, 1, count, chain.data(),
      lane_bytes);
}

template <class T>
std::vector<T> apply(LaneOp op, const std::vector<T>& x, const std::vector<T>& y) {
  std::vector<T> result(x.size());
  run_ops(LaneOp::Load, {op}, LaneOp::Store, x.data(), y.data(), result.data(), x.size(),
          sizeof(T));
  return result;
}

// Bit patterns from the whole range, and everyday numbers.
template <class T>
std::vector<T> samples(uint64_t step) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  std::vector<T> x = {0.0, -0.0, 1, -1, INFINITY, -INFINITY, NAN};
  for (uint64_t i = 1; i <= (sizeof(T) == 4 ? 4000 : 1000); ++i) {
    x.push_back(__builtin_bit_cast(T, Bits(i * step >> (64 - 8 * sizeof(T)))));
    x.push_back(int64_t(i * step) * T(i % 2 ? 0x1p-62 : 0x1p-58));
  }
  return x;
}

template <class T, class Wide>
double ulps(T found, Wide wanted) {
  using Limits = std::numeric_limits<T>;
  if (found == T(wanted) || (std::isnan(found) && std::isnan(wanted))) return 0;
  const int exponent = std::max(std::ilogb(wanted), Limits::min_exponent - 1);
  const double error =
      std::abs(found - wanted) / std::ldexp(Wide{1}, exponent + 1 - Limits::digits);
  return std::isnan(error) ? INFINITY : error;
}

template <class T, class Wide, class Reference>
void check_function(const char* name, LaneOp op, Reference reference, double bound) {
  const auto x = samples<T>(0x9e3779b97f4a7c15), y = samples<T>(0x85ebca6bc2b2ae35),
             found = apply(op, x, y);
  double worst = 0;
  for (size_t i = 0; i < x.size(); ++i)
    worst = std::fmax(worst, ulps(found[i], reference(Wide{x[i]}, Wide{y[i]})));
  expect(worst <= bound, name, worst);
}

#define CHECK(op, float_bound, double_bound, formula)                                   \
  check_function<T, Wide>(                                                              \
      #op, LaneOp::op, [](Wide x, [[maybe_unused]] Wide y) -> Wide { return formula; }, \
      sizeof(T) == 4 ? float_bound : double_bound)

template <class T, class Wide>
void check_functions() {
  CHECK(Add, 0.5, 0.5, x + y);
  CHECK(DivideInto, 0.5, 0.5, y / x);
  CHECK(MultiplyAdd, 0, 0, T(x) * T(y) + T(y));
  CHECK(Maximum, 0, 0, x != x || y != y ? NAN : std::fmax(x, y));
  CHECK(Minimum, 0, 0, x != x || y != y ? NAN : std::fmin(x, y));
  CHECK(Relu, 0, 0, x < 0 ? 0 : x);
  CHECK(Sqrt, 0.5, 0.5, std::sqrt(x));
  CHECK(Floor, 0, 0, std::floor(x));
  CHECK(Rint, 0, 0, std::rint(x));
  CHECK(Fmod, 0, 0, std::fmod(x, y));
  CHECK(Exp, 3, 2, std::exp(x));
  CHECK(Expm1, 3, 3, std::expm1(x));
  CHECK(Log, 3, 2, std::log(x));
  CHECK(Log1p, 3, 3, std::log1p(x));
  CHECK(Sin, 3, 2, std::sin(x));
  CHECK(Cos, 3, 2, std::cos(x));
  CHECK(Tanh, 6, 4, std::tanh(x));
  CHECK(Arccos, 3, 3, std::acos(x));
  CHECK(Arctan2, 3, 3, std::atan2(x, y));
  CHECK(Power, 4, 1, std::pow(x, y));
  CHECK(Erf, 3, 2, std::erf(x));
  CHECK(Gelu, 10, 7, x < -99 ? 0 : x * std::erfc(-x / std::sqrt(Wide{2})) / 2);
  // Its terms cancel at its zero, so the error is measured against 1.
  const std::vector<T> x = samples<T>(0x9e3779b97f4a7c15),
                       found = apply(LaneOp::GeluDerivative, x, x);
  bool holds = true;
  for (size_t i = 0; i < x.size(); ++i) {
    const Wide z = std::clamp<Wide>(x[i], -99, 99) / std::sqrt(Wide{2});
    const Wide wanted = std::erfc(-z) / 2 + z * std::exp(-z * z) / std::sqrt(std::acos(Wide{-1}));
    holds &= z != z ? found[i] != found[i]
                    : std::abs(found[i] - wanted) <= 2 * std::numeric_limits<T>::epsilon();
  }
  expect(holds, "GeluDerivative", sizeof(T));
}

void check_narrow_types() {
  std::vector<uint16_t> all(0x7c01), back(all.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = i | (i % 2) << 15;
  Numbers wide(all.size());
  run_ops(LaneOp::LoadUInt16, {LaneOp::FromFloat16}, LaneOp::Store, all.data(), nullptr,
          wide.data(), all.size());
  expect(wide[1] == -0x1p-24f && wide[0x3c00] == 1 && wide[0x7c00] == INFINITY, "from float16");
  run_ops(LaneOp::Load, {LaneOp::ToFloat16}, LaneOp::Store16, wide.data(), nullptr, back.data(),
          all.size());
  expect(back == all, "to float16");

  for (size_t count = 1; count < 150; ++count) {
    std::vector<int8_t> bytes(count), copy(count + 1, 77);
    for (size_t i = 0; i < count; ++i) bytes[i] = int8_t(i * 37);
    run_ops(LaneOp::LoadInt8, {LaneOp::IntToFloat, LaneOp::FloatToInt}, LaneOp::Store8,
            bytes.data(), nullptr, copy.data(), count);
    bytes.push_back(77);
    expect(copy == bytes, "int8", count);
  }
}

void check_wide_lanes(int64_t count) {
  std::vector<int32_t> narrow(count), back(count + 1, 77);
  std::vector<int64_t> factors(count, -3000000019), found(count), wanted(count);
  Numbers singles(count);
  for (int64_t i = 0; i < count; ++i) wanted[i] = (narrow[i] = i * 1003 - 7) * factors[i];
  run_ops(LaneOp::LoadInt32, {LaneOp::IntMultiply}, LaneOp::Store, narrow.data(), factors.data(),
          found.data(), count, 8);
  expect(found == wanted, "int64", count);
  run_ops(LaneOp::LoadInt32AsFloat, {}, LaneOp::StoreFloat32, narrow.data(), nullptr,
          singles.data(), count, 8);
  run_ops(LaneOp::LoadFloat32, {}, LaneOp::StoreFloatAsInt32, singles.data(), nullptr, back.data(),
          count, 8);
  narrow.push_back(77);
  expect(back == narrow, "through float64", count);
}

template <class T>
constexpr int64_t kSize = sizeof(T);

template <class T>
std::vector<T> counting(size_t count) {
  std::vector<T> x(count);
  for (size_t i = 0; i < count; ++i) x[i] = T(i * 7919 % 1009) - 500;
  return x;
}

// Rows with gaps between them, each scaled by a number of its own.
template <class T>
void check_stacks(int64_t rows, int64_t columns) {
  const int64_t pitch = columns + 1;
  const std::vector<T> x = counting<T>(rows * pitch), factors = counting<T>(rows);
  std::vector<T> found(x.size(), 7);
  ChainOp chain[] = {chain_op(LaneOp::LoadMultiply, sizeof(T), false, true),
                     chain_op(LaneOp::StoreAndEnd, sizeof(T), false, false)};
  chain[0].b.view = 1, chain[1].a.view = 2;
  run(run_chain,
      {view_of(x.data(), kSize<T>, kSize<T> * pitch), view_of(factors.data(), 0, kSize<T>),
       view_of(found.data(), kSize<T>, kSize<T> * pitch)},
      rows, columns, chain, sizeof(T));
  bool same = true;
  for (int64_t i = 0; i < rows * pitch; ++i) {
    same &= found[i] == (i % pitch < columns ? x[i] * factors[i / pitch] : 7);
  }
  expect(same, "stacks", rows * 1000 + columns);
}

void check_byte_lanes(int64_t count) {
  std::vector<int8_t> x(count), y(count), found(count + 1, 7);
  for (int64_t i = 0; i < count; ++i) x[i] = int8_t(i * 37), y[i] = int8_t(i * 11 + 100);
  run_ops(LaneOp::Load, {LaneOp::IntMultiply, LaneOp::IntAdd, LaneOp::IntMaximum}, LaneOp::Store,
          x.data(), y.data(), found.data(), count, 1);
  bool same = found[count] == 7;
  for (int64_t i = 0; i < count; ++i)
    same &= found[i] == std::max(int8_t(x[i] * y[i] + y[i]), y[i]);
  expect(same, "lanes of bytes", count);
}

template <class T>
void check_transpose(int64_t rows, int64_t columns) {
  std::vector<T> x = counting<T>(rows * columns), y(x.size());
  copy_plane({reinterpret_cast<std::byte*>(y.data()), kSize<T>, kSize<T> * rows},
             {reinterpret_cast<std::byte*>(x.data()), kSize<T> * columns, kSize<T>}, rows, columns,
             kSize<T>);
  bool same = true;
  for (int64_t i = 0; i < rows * columns; ++i) same &= x[i] == y[i % columns * rows + i / columns];
  expect(same, "transpose", rows * 1000 + columns);
}

template <class T>
void check_reductions(int64_t rows, int64_t columns) {
  const std::vector<T> x = counting<T>(rows * columns);
  std::vector<T> sums(rows), wanted_sums(rows);
  std::vector<int64_t> tops(columns), wanted_tops(columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    wanted_sums[i / columns] += x[i];
    int64_t& top = wanted_tops[i % columns];
    if (x[i] > x[top * columns + i % columns]) top = i / columns;
  }
  const ReduceType type = sizeof(T) == 4 ? ReduceType::Float32 : ReduceType::Float64;
  const View input = view_of(x.data(), kSize<T>, kSize<T> * columns);
  run(reducer(ReduceOp::Sum, type).whole_across, {view_of(sums.data(), 0, kSize<T>), input}, rows,
      columns);
  run(reducer(ReduceOp::ArgMaximum, type).whole_down,
      {view_of(tops.data(), 8), input, view_of(nullptr, 0, 1)}, rows, columns);
  expect(sums == wanted_sums && tops == wanted_tops, "reductions", rows * 1000 + columns);
}

// A pass of radix 4 over one butterfly per lane is a whole transform of length 4.
template <class T>
void check_fft(int64_t lanes) {
  std::vector<T> re = counting<T>(4 * lanes), im(re.size()), out_re(re.size()), out_im(re.size()),
                 unused(8);
  fft_pass<T>({4, 1, lanes, unused.data(), unused.data()}, {re.data(), im.data()},
              {out_re.data(), out_im.data()});
  bool same = true;
  for (int64_t i = 0; i < lanes; ++i) {
    same &= out_re[lanes + i] == re[i] - re[2 * lanes + i] &&
            out_im[lanes + i] == re[3 * lanes + i] - re[lanes + i];
  }
  expect(same, "fft", lanes);
}

template <class T>
void check_scans(int64_t rows, int64_t columns) {
  const std::vector<T> x = counting<T>(rows * columns);
  std::vector<T> down(x.size()), across(x.size()), wanted_down = x, wanted_across = x;
  for (int64_t i = 0; i < rows * columns; ++i) {
    if (i >= columns) wanted_down[i] += wanted_down[i - columns];
    if (i % columns) wanted_across[i] += wanted_across[i - 1];
  }
  const ScanRoutines<T> sums = scan_routines<T>(Combiner::Add);
  sums.columns(x.data(), down.data(), rows, columns, columns);
  const int64_t done = sums.rows(x.data(), across.data(), columns, rows);
  std::fill(wanted_across.begin() + done * columns, wanted_across.end(), 0);
  expect(down == wanted_down && across == wanted_across, "scans", rows * 1000 + columns);
}

template <class T, class Wide>
void check_softmax(int64_t length) {
  std::vector<T> x = counting<T>(length), found(length);
  Wide total = 0;
  for (T& value : x) total += std::exp(Wide{value /= 16});
  softmax_rows(x.data(), found.data(), 1, length, false);
  double worst = 0;
  for (int64_t i = 0; i < length; ++i)
    worst = std::fmax(worst, ulps(found[i], std::exp(Wide{x[i]}) / total));
  expect(worst <= 6, "softmax", worst);
}

void check_row_norm(int64_t length, bool is_centred) {
  const Numbers x = counting<float>(length), weight(length, 2), grad(x.rbegin(), x.rend());
  Numbers y(length), of_x(length), of_weight(length), of_bias(length);
  const NormRows rows{x.data(), weight.data(), 1, length, 0.5, is_centred};
  normalise_rows(rows, is_centred ? grad.data() : nullptr, y.data());
  differentiate_rows(rows, grad.data(), of_x.data(), of_weight.data(), of_bias.data());
  double mean = 0, variance = 0, slope = 0;
  for (float value : x) mean += is_centred * double{value} / length;
  for (float value : x) variance += (value - mean) * (value - mean) / length;
  const double factor = 1 / std::sqrt(variance + 0.5);
  for (int64_t i = 0; i < length; ++i) slope += grad[i] * (x[i] - mean) * factor / length;
  for (int64_t i = 0; i < length; ++i) {
    const double unit = (x[i] - mean) * factor;
    const double error = std::abs(y[i] - 2 * unit - is_centred * grad[i]) +
                         std::abs(of_x[i] - 2 * (grad[i] - mean - unit * slope) * factor) +
                         std::abs(of_weight[i] - grad[i] * unit) + std::abs(of_bias[i] - grad[i]);
    expect(error < 1e-4, "row norm", error);
  }
}

// Four queries weigh the same masked keys, once as rows and once as columns.
template <class T>
void check_attention(int64_t keys) {
  constexpr int64_t kQueries = 4, kDepth = 8, kStride = 80;
  const AttentionRoutines<T>& routines = attention_table<T>();
  std::vector<T> q(kQueries * kDepth), columns(q.size()), k(keys * kDepth), mask(keys + kQueries);
  for (auto* all : {&q, &k, &mask}) {
    for (size_t i = 0; i < all->size(); ++i) (*all)[i] = (i % 7 - 3.0) / 4;
  }
  const T* mask_rows[] = {&mask[0], &mask[1], &mask[2], &mask[3]};
  const int64_t counts[] = {1, (keys + 1) / 2, keys, keys};
  const Masking<T> masking{mask_rows, false, NAN, counts, 1};
  std::vector<T> across(kQueries * kStride), down(across), peaks(8, -INFINITY), totals(8), spare(4);
  const Block<T> by_rows{across.data(), kQueries, keys, kStride};
  routines.score_rows({q.data(), kDepth, 1}, {k.data(), kDepth, 1}, kDepth, by_rows);
  routines.weigh_rows(by_rows, masking, 0, {&peaks[0], &totals[0], spare.data()});
  const Block<T> by_columns{down.data(), keys, kQueries, kQueries};
  T* const rows[] = {&q[0], &q[kDepth], &q[2 * kDepth], &q[3 * kDepth]};
  const std::vector<T> given = q, ones(kQueries, 1);
  const Block<T> turned{columns.data(), kDepth, kQueries, kQueries};
  routines.transpose(given.data(), kDepth, turned);
  std::fill(q.begin(), q.end(), 0);
  expect(routines.write_columns(turned, ones.data(), rows, kQueries, kDepth) && q == given,
         "columns");
  std::fill(columns.begin(), columns.end(), 0);
  routines.read_columns(rows, kDepth, 1, turned);
  routines.multiply({{k.data(), kDepth, 1}, columns.data(), kQueries, kDepth, by_columns});
  routines.mask_columns(by_columns, masking, 0);
  routines.weigh_columns(by_columns, {&peaks[4], &totals[4], spare.data()});
  double worst = 0;
  for (int64_t i = 0; i < kQueries; ++i) {
    std::vector<double> weights(keys);
    double total = 0;
    for (int64_t j = 0; j < counts[i]; ++j) {
      double score = mask_rows[i][j];
      for (int64_t d = 0; d < kDepth; ++d) score += q[i * kDepth + d] * k[j * kDepth + d];
      total += weights[j] = std::exp(score);
    }
    for (int64_t j = 0; j < keys; ++j) {
      worst += std::abs(across[i * kStride + j] / totals[i] - weights[j] / total);
      worst += std::abs(down[j * kQueries + i] / totals[4 + i] - weights[j] / total);
    }
  }
  expect(worst <= 32 * std::numeric_limits<T>::epsilon(), "attention", worst);
}

std::vector<uint32_t> scrambled(int64_t count) {
  std::vector<uint32_t> words(count);
  for (int64_t i = 0; i < count; ++i) words[i] = (i + count) * 2654435761u;
  return words;
}

// One panel, of 13 columns. Every sum is exact.
void check_quantized(int bits, int64_t rows) {
  constexpr int64_t kGroups = 12, kGroupSize = 24, kDepth = kGroups * kGroupSize, kColumns = 13;
  const auto levels = scrambled(kDepth * bits / 2), zeros = scrambled(3 * 16);
  const auto field = [&](const std::vector<uint32_t>& words, int64_t k, int64_t column) -> int {
    return words[k * bits / 32 * 16 + column] >> k * bits % 32 & ((1 << bits) - 1);
  };
  Numbers scales(kGroups * 16), x(rows * kDepth), found(rows * kColumns), wanted(found.size());
  for (size_t i = 0; i < scales.size(); ++i) scales[i] = i % 5 + 1;
  for (size_t i = 0; i < x.size(); ++i) x[i] = i % 7 - 3.0;
  Numbers weights(kDepth * 16), unpacked(weights.size());
  for (int64_t k = 0; k < kDepth; ++k) {
    for (int64_t n = 0, group = k / kGroupSize; n < 16; ++n) {
      weights[k * 16 + n] = (field(levels, k, n) - field(zeros, group, n)) * scales[group * 16 + n];
      for (int64_t row = 0; row < rows && n < kColumns; ++row)
        wanted[row * kColumns + n] += x[row * kDepth + k] * weights[k * 16 + n];
    }
  }
  const QuantizedMatrix q{levels.data(), scales.data(), zeros.data(), kGroups, kGroupSize, false};
  quantized_table(bits).multiply(x.data(), q, 0, {found.data(), rows, kColumns, kColumns});
  quantized_table(bits).unpack(q, 0, 0, {unpacked.data(), kDepth, 16, 16});
  expect(found == wanted && unpacked == weights, "quantized product", rows * 10 + bits);

  const DigitRoutines* by_digits = digit_table(bits);
  if (!by_digits) return;
  std::vector<uint32_t> digits(kDepth);
  std::vector<DigitRun> runs(kGroups);
  const DigitRow row{digits.data(), runs.data(), kGroups, kGroupSize};
  // A factor with bits in every digit.
  for (int64_t k = 0; k < kDepth; ++k) x[k] *= 0x1.35791p0f;
  bool holds = by_digits->write(x.data(), row) &&
               by_digits->multiply_panel(row, q, 0, found.data(), kColumns);
  for (int64_t n = 0; n < kColumns; ++n) {
    holds &= std::abs(found[n] - wanted[n] * 0x1.35791p0) <= (bits == 4 ? 5e-4 : 8e-3);
  }
  expect(holds, "product of digits", bits);
}

template <class Real, class Key>
void check_sorting(int64_t count) {
  const SortRoutines<Key>& routines = sort_routines<Key>();
  const auto bits = [](std::vector<Real>& x) { return reinterpret_cast<Key*>(x.data()); };
  std::vector<Real> x;
  for (const uint32_t word : scrambled(count)) x.push_back(Real(int32_t(word) >> 24));
  std::vector<Real> sorted = x, found = x;
  std::sort(sorted.begin(), sorted.end());
  Key* const keys = bits(found);
  routines.to_keys(keys, keys, count, KeyKind::Float);
  if (count <= routines.few) {
    routines.sort_few(keys, count);
  } else {
    const Key pivot = keys[3];
    Key* const middle = keys + routines.split(keys, count, pivot);
    std::sort(keys, middle), std::sort(middle, keys + count);
    expect(*middle == pivot && !routines.are_equal(keys, count), "split", count);
  }
  routines.from_keys(keys, keys, count, KeyKind::Float);
  expect(found == sorted, "sort", count);

  std::vector<Real> small;
  std::copy_if(x.begin(), x.end(), std::back_inserter(small),
               [](Real v) { return std::abs(v) <= 64; });
  found.assign(small.size(), 0);
  routines.collect(bits(x), count, 0, __builtin_bit_cast(Key, Real{64}), bits(found), found.size());
  expect(found == small, "collect", count);

  const Search<Key> search{KeyKind::Float, bits(sorted), (count + 1) / 2, bits(x), count};
  std::vector<int64_t> places(count);
  std::vector<char> is_in(count);
  found.resize(count);
  search_routines<Key>().places(search, true, places.data());
  search_routines<Key>().contains(search, reinterpret_cast<bool*>(is_in.data()));
  for (Real& v : x) v += 0.25;
  search_routines<Key>().interpolate(search, bits(sorted), bits(found));
  sorted.resize(search.length);
  bool holds = true;
  for (int64_t i = 0; i < count; ++i) {
    holds &= places[i] == std::upper_bound(sorted.begin(), sorted.end(), x[i]) - sorted.begin();
    holds &= is_in[i] == (x[i] - 0.25 <= sorted.back());
    holds &= std::abs(found[i] - std::min(x[i], sorted.back())) < 1e-4;
  }
  expect(holds, "searches", count);
}

void check_bytes(int64_t rows) {
  const int64_t words = 9, width = byte_table().panel_width, columns = width - 3;
  const auto a = scrambled(rows * words), b = scrambled(words * width);
  const auto* left = reinterpret_cast<const uint8_t*>(a.data());
  std::vector<int32_t> found(rows * columns), wanted(found.size());
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < 4 * words; ++k) {
      const int8_t right = b[k / 4 * width + i % columns] >> k % 4 * 8;
      wanted[i] += left[i / columns * 4 * words + k] * right;
    }
  }
  byte_table().multiply({left, words, b.data(), {found.data(), rows, columns, columns}});
  expect(found == wanted, "product of bytes", rows);
}

void check_encoding(int64_t count) {
  std::vector<float> x(count);
  for (int64_t i = 0; i < count; ++i) x[i] = 5.25f * i - 30;
  const Extremes found = encoding_table().extremes(x.data(), count);
  expect(found.low == -30 && found.high == std::max(x.back(), 0.f), "extremes", count);
  x.back() = NAN;
  expect(std::isnan(encoding_table().extremes(x.data(), count).high), "extremes of NaN", count);
  std::vector<uint8_t> levels(count + 1, 7), wanted = levels;
  encoding_table().quantize(x.data(), count, 0.5, 20, levels.data());
  for (int64_t i = 0; i < count; ++i) {
    wanted[i] = std::fmin(std::fmax(std::rint(2 * x[i]) + 20, 0), 255);
  }
  expect(levels == wanted, "levels", count);
}

template <class T>
void check_strided(int64_t count, int64_t step) {
  std::vector<T> x(2 * count), found(count + 1, 7);
  for (int64_t i = 0; i < 2 * count; ++i) x[i] = i % 5;
  const auto at = [](T* data, int64_t by) {
    return Strided{reinterpret_cast<std::byte*>(data), 0, by * int64_t{sizeof(T)}};
  };
  const Strided arrays[] = {at(found.data(), 1), at(x.data(), 1), at(x.data() + 1, step)};
  const StridedRoutines routines = strided_routines<T>();
  routines.ops[int(StridedOp::Subtract)](arrays, 1, count);
  T sum = 0, dot = 0;
  for (int64_t i = 0; i < count; ++i) {
    expect(found[i] == x[i] - x[1 + i * step], "strided difference", count);
    sum += x[i] * x[1 + i * step];
  }
  routines.dot(arrays[1].data, sizeof(T), arrays[2].data, arrays[2].column_step, count,
               reinterpret_cast<std::byte*>(&dot));
  expect(dot == sum && found[count] == 7, "strided dot", count);
}

// Small whole numbers, whose sums of products are exact.
Numbers whole_numbers(int64_t count, int period) {
  Numbers x(count);
  for (int64_t i = 0; i < count; ++i) x[i] = i * 7 % period - period / 2;
  return x;
}

// One strip with each kind of last step, and the same sums as dot products.
void check_tiles(int64_t rows, int64_t columns) {
  const int64_t width = matrix_table<float>().panel_width, depth = 11;
  if (columns > width) return;
  const Numbers a = whole_numbers(rows * depth, 9), panel = whole_numbers(depth * width, 5);
  const Numbers bias = whole_numbers(columns, 3), addend = whole_numbers(rows * columns, 11);
  Numbers filters(columns * depth), sums(rows * columns), found(sums.size());
  std::vector<const float*> starts;
  for (int64_t row = 0; row < rows; ++row) starts.push_back(&a[row * depth]);
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0, column = i % columns; k < depth; ++k)
      sums[i] += starts[i / columns][k] * (filters[column * depth + k] = panel[k * width + column]);
  }
  const Run runs[] = {{0, 5}, {5, depth - 5}};
  const Block<float> result{found.data(), rows, columns, columns};
  if (columns <= kMostDottedFilters) {
    dot_windows({starts.data(), runs, 2, filters.data(), depth, result});
    expect(found == sums, "dot products of windows", rows);
  }
  const std::pair<Activation, double (*)(double)> activations[] = {
      {Activation::Clip, [](double x) { return std::clamp(x, -1.0, 2.0); }},
      {Activation::GatedRamp, [](double x) { return x * std::clamp(x / 2 + 1, -1.0, 2.0); }},
      {Activation::Leaky, [](double x) { return x < 0 ? x / 2 : x; }},
      {Activation::Silu, [](double x) { return x / (1 + std::exp(-x)); }}};
  for (const auto& [activation, reference] : activations) {
    Strip<float> strip{starts.data(), runs, 2, panel.data(), width, depth, result, false, {}, {}};
    strip.finish = {bias.data(),           nullptr, activation,
                    {0.5, 1, -1, 2, 0, 1}, nullptr, addend.data()};
    matrix_table<float>().multiply_strip(strip);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const double wanted = reference(sums[i] + bias[i % columns]) + addend[i];
      expect(std::abs(found[i] - wanted) < 2e-5, "tile", int(activation));
    }
  }
}

// Of one row of 19 pixels.
void check_image_row(int64_t channels) {
  constexpr int64_t kPixels = 19;
  const Numbers image = whole_numbers(kPixels * channels, 9), weights = whole_numbers(1000, 5);
  const auto pixel = [&](int64_t x, int64_t c) {
    return x >= 0 && x < kPixels ? image[x * channels + c] : 0;
  };
  const int64_t lanes = matrix_table<float>().lanes;
  const float* row = image.data();
  Numbers found(image.size());
  for (int64_t taps : {2, 3, 5, 7, 9}) {
    for (int64_t stride : {1, 2}) {
      const int64_t count = kPixels / stride;
      if (!narrow_depthwise(taps, stride, count)) continue;
      narrow_depthwise(taps, stride, count)({&row,
                                             1,
                                             taps,
                                             kPixels,
                                             channels,
                                             -2,
                                             1,
                                             weights.data(),
                                             {found.data(), count, channels, channels},
                                             {}});
      for (int64_t i = 0; i < count * channels; ++i) {
        float sum = 0;
        for (int64_t k = 0, c = i % channels; k < taps; ++k)
          sum += pixel(i / channels * stride - 2 + k, c) *
                 weights[(c / lanes * taps + k) * lanes + c % lanes];
        expect(found[i] == sum, "depthwise", taps);
      }
    }
  }
  if (const int64_t taps[] = {0, channels}; channels % 2 == 0) {
    convolve_small_groups({{row,
                            channels,
                            taps,
                            2,
                            weights.data(),
                            0,
                            {found.data(), kPixels - 1, channels, channels}},
                           2,
                           2});
    for (int64_t i = 0; i < (kPixels - 1) * channels; ++i) {
      float sum = 0;
      for (int64_t k = 0, c = i % channels; k < 4; ++k)
        sum += pixel(i / channels + k / 2, c / 2 * 2 + k % 2) *
               weights[(c / lanes * 4 + k) * lanes + c % lanes];
      expect(found[i] == sum, "small groups", channels);
    }
  }
  const int32_t indices[] = {4, 99};
  image_table<float>().interpolate(
      {kPixels, channels, 2, 1, row, indices, weights.data(), 1, found.data()});
  for (int64_t c = 0; c < channels; ++c)
    expect(found[c] == pixel(4, c) * weights[0] + pixel(kPixels - 1, c) * weights[1], "resize");
  image_table<float>().normalize({row,
                                  {found.data(), kPixels, channels, channels},
                                  &weights[1],
                                  &weights[2],
                                  &weights[3],
                                  1,
                                  0,
                                  6});
  for (int64_t i = 0; i < kPixels * channels; ++i) {
    const float* v = &weights[i % channels];
    expect(found[i] == std::clamp((image[i] - v[1]) * v[2] + v[3], 0.f, 6.f), "prologue");
  }
}

// One tile, in which each channel has a filter of its own.
void check_winograd() {
  constexpr int64_t kChannels = 8;
  const Numbers image = whole_numbers(16 * kChannels, 9), weights = whole_numbers(9 * kChannels, 5);
  Numbers terms(image.size()), factors(image.size()), found(4 * kChannels), wanted(found.size());
  const float* pixels[kWinogradTerms];
  for (int i = 0; i < kWinogradTerms; ++i) pixels[i] = &image[i * kChannels];
  winograd_table().transform_input(pixels, kChannels, terms.data(), kChannels);
  winograd_table().transform_weights(weights.data(), kChannels, factors.data(), kChannels);
  for (size_t i = 0; i < terms.size(); ++i) terms[i] *= factors[i];
  const int64_t offsets[][4] = {{0, kChannels, 2 * kChannels, 3 * kChannels}};
  winograd_table().transform_output(
      {terms.data(), kChannels, kChannels, 1, 0, offsets, found.data(), kChannels, {}});
  for (int64_t i = 0; i < 4 * kChannels; ++i) {
    for (int64_t k = 0, at = i / kChannels, c = i % kChannels; k < 9; ++k)
      wanted[i] += pixels[(at / 2 + k / 3) * 4 + at % 2 + k % 3][c] * weights[k * kChannels + c];
  }
  expect(found == wanted, "Winograd");
}

constexpr int64_t kSizes[] = {1, 2, 3, 4, 5, 8, 15, 16, 17, 67};

template <class T>
std::vector<T> small_numbers(int64_t count) {
  std::vector<T> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = T(i * i % 7 - 3);
  return numbers;
}

template <class T>
void check_weight_gradients(int64_t size) {
  const GradientRoutines<T>& routines = gradient_table<T>();
  const int64_t rows = kOuterRowStep * size, stride = rows + routines.panel_width;
  const std::vector<T> x = small_numbers<T>(12 * stride);
  const T* lefts[] = {&x[0], &x[stride], &x[2 * stride]};
  std::vector<T> gathered(3 * stride);
  routines.gather(lefts, 1, {gathered.data(), 3, size, stride});
  bool holds = std::equal(lefts[2] + 1, lefts[2] + 1 + size, &gathered[2 * stride]);
  for (int64_t width = routines.lanes; width <= routines.panel_width; width += routines.lanes) {
    std::vector<T> sums(rows * width, 1);
    routines.add_outer_products(
        {lefts, 1, 3, &x[5], stride, {sums.data(), rows, width, width}, true});
    for (int64_t i = 0; i < rows * width; ++i) {
      for (const T* left : lefts) sums[i] -= left[1 + i / width] * left[5 + i % width];
      holds &= sums[i] == 1;
    }
  }
  expect(holds, "outer products", size);

  int64_t taps[11];
  for (int64_t i = 0; i < 11; ++i) taps[i] = i * size;
  std::vector<T> sums(11 * size);
  routines.add_tap_products({x.data(), 0, size, taps, 11, &x[1], 0, 1, 2, size, sums.data()});
  for (int64_t i = 0; i < 11 * size; ++i) {
    holds &= sums[i] == x[i] * x[1 + i % size] + x[i + size] * x[1 + size + i % size];
  }
  expect(holds, "tap products", size);
}

// If the input is 1 everywhere, only its term 5 is not 0, and each tap is the gradients' sum.
void check_winograd_gradient(int64_t channels) {
  const WinogradGradientRoutines& routines = winograd_gradient_table();
  const int64_t stride = channels + 4;
  const Numbers x = small_numbers<float>(4 * channels);
  const float* pixels[] = {&x[0], &x[channels], &x[2 * channels], &x[3 * channels]};
  Numbers terms(kWinogradTerms * stride), taps(9 * channels);
  routines.transform_gradient(pixels, channels, terms.data(), stride);
  for (size_t i = 0; i < terms.size(); ++i) terms[i] *= i / stride == 5 ? 4 : 0;
  bool holds = routines.transform_sums(terms.data(), stride, channels, taps.data(), channels);
  for (int64_t i = 0; i < 9 * channels; ++i) {
    for (const float* pixel : pixels) taps[i] -= pixel[i % channels];
    holds &= taps[i] == 0;
  }
  expect(holds, "Winograd's gradient", channels);
}

// `Wide` is the type of the references.
template <class T, class Wide>
void check_type() {
  check_functions<T, Wide>();
  for (int64_t rows : kSizes) {
    check_fft<T>(rows);
    for (int64_t step : {0, 1, 2}) check_strided<T>(rows, step);
    check_weight_gradients<T>(rows);
    check_softmax<T, Wide>(rows);
    check_attention<T>(rows);
    for (int64_t columns : kSizes) check_scans<T>(rows, columns), check_stacks<T>(rows, columns);
    for (int64_t columns : kSizes)
      check_transpose<T>(rows, columns), check_reductions<T>(rows, columns);
  }
}

}  // namespace

int main() {
  check_type<float, double>();
  for (int64_t count : {1, 15, 16, 67, 300}) check_byte_lanes(count);
  check_type<double, long double>();
  check_narrow_types();
  check_winograd();
  for (int64_t rows : kSizes) {
    check_image_row(rows);
    for (int64_t columns : kSizes) check_tiles(rows, columns);
  }
  for (int64_t channels : kSizes) check_winograd_gradient(channels);
  for (int64_t count : kSizes) check_wide_lanes(count);
  for (int64_t count : kSizes) check_encoding(count);
  for (int64_t length : kSizes) check_row_norm(length, true), check_row_norm(length, false);
  for (int64_t rows : kSizes) check_quantized(4, rows), check_quantized(8, rows), check_bytes(rows);
  for (int64_t count = 1; count < 300; count += 1 + count / 20) {
    check_sorting<float, int32_t>(count), check_sorting<double, int64_t>(count);
  }
  std::printf("%d of %d checks passed\n", checks - failures, checks);
  return failures != 0;
}
