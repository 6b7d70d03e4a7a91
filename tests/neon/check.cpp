// Checks the CPU backend's vector routines against plain C++, without Python, so that it can run
// under an emulator. See scripts/test-neon.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "cpu/kernels/fft.h"
#include "cpu/loops/routines.h"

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
         const ChainOp* chain = nullptr) {
  const uintptr_t origin = 0;
  routine({&origin, views.data(), int(views.size()), rows, columns, chain, 4});
}

// Loads `from`, applies `ops` with `other` as their operand, and stores.
void run_ops(LaneOp load, std::vector<LaneOp> ops, LaneOp store, const void* from,
             const void* other, void* to, int64_t count) {
  std::vector<ChainOp> chain;
  const auto add = [&](LaneOp op, int view) {
    chain.push_back(chain_op(op, false, false));
    chain.back().a.view = chain.back().b.view = view;
  };
  add(load, 0);
  for (LaneOp op : ops) add(op, 1);
  add(store, 2);
  add(LaneOp::End, 0);
  run(run_chain, {view_of(from, 4), view_of(other, 4), view_of(to, 4)}, 1, count, chain.data());
}

Numbers apply(std::vector<LaneOp> ops, const Numbers& x, const Numbers& y) {
  Numbers result(x.size());
  run_ops(LaneOp::Load, ops, LaneOp::Store, x.data(), y.data(), result.data(), x.size());
  return result;
}

// Bit patterns from the whole range, then everyday numbers.
Numbers samples(uint32_t step) {
  Numbers x = {0.f, -0.f, 1.f, -1.f, INFINITY, -INFINITY, NAN};
  for (uint32_t i = 1; i < 4001; ++i) {
    x.push_back(__builtin_bit_cast(float, i* step));
    x.push_back(int32_t(i * step) * (i % 2 ? 0x1p-30f : 0x1p-26f));
  }
  return x;
}

double ulps(float found, double wanted) {
  if (found == float(wanted) || (std::isnan(found) && std::isnan(wanted))) return 0;
  const double unit = std::ldexp(1.0, std::max(std::ilogb(wanted), -126) - 23);
  const double error = std::abs(found - wanted) / unit;
  return std::isnan(error) ? INFINITY : error;
}

void check_function(const char* name, LaneOp op, double (*reference)(double, double),
                    double bound) {
  const Numbers x = samples(0x9e3779b9), y = samples(0x85ebca6b), found = apply({op}, x, y);
  double worst = 0;
  for (size_t i = 0; i < x.size(); ++i)
    worst = std::fmax(worst, ulps(found[i], reference(x[i], y[i])));
  expect(worst <= bound, name, worst);
}

#define CHECK(op, bound, formula)                                                             \
  check_function(                                                                             \
      #op, LaneOp::op, [](double x, [[maybe_unused]] double y) -> double { return formula; }, \
      bound)

void check_functions() {
  CHECK(Add, 0.5, x + y);
  CHECK(DivideInto, 0.5, y / x);
  CHECK(MultiplyAdd, 0, float(x) * float(y) + float(y));
  CHECK(Maximum, 0, x != x || y != y ? NAN : std::fmax(x, y));
  CHECK(Minimum, 0, x != x || y != y ? NAN : std::fmin(x, y));
  CHECK(Relu, 0, x < 0 ? 0 : x);
  CHECK(Sqrt, 0.5, std::sqrt(x));
  CHECK(Floor, 0, std::floor(x));
  CHECK(Rint, 0, std::rint(x));
  CHECK(Fmod, 0, std::fmod(x, y));
  CHECK(Exp, 3, std::exp(x));
  CHECK(Expm1, 3, std::expm1(x));
  CHECK(Log, 3, std::log(x));
  CHECK(Log1p, 3, std::log1p(x));
  CHECK(Sin, 3, std::sin(x));
  CHECK(Cos, 3, std::cos(x));
  CHECK(Tanh, 6, std::tanh(x));
  CHECK(Arccos, 3, std::acos(x));
  CHECK(Arctan2, 3, std::atan2(x, y));
  CHECK(Power, 4, std::pow(x, y));
  CHECK(Erf, 3, std::erf(x));
  CHECK(Gelu, 10, x < -99 ? 0 : x * std::erfc(-x / std::sqrt(2.0)) / 2);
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

Numbers counting(size_t count) {
  Numbers x(count);
  for (size_t i = 0; i < count; ++i) x[i] = float(i * 7919 % 1009) - 500;
  return x;
}

void check_transpose(int64_t rows, int64_t columns) {
  Numbers x = counting(rows * columns), y(x.size());
  copy_plane({reinterpret_cast<std::byte*>(y.data()), 4, 4 * rows},
             {reinterpret_cast<std::byte*>(x.data()), 4 * columns, 4}, rows, columns, 4);
  bool same = true;
  for (int64_t i = 0; i < rows * columns; ++i) same &= x[i] == y[i % columns * rows + i / columns];
  expect(same, "transpose", rows * 1000 + columns);
}

void check_reductions(int64_t rows, int64_t columns) {
  const Numbers x = counting(rows * columns);
  Numbers sums(rows), wanted_sums(rows);
  std::vector<int64_t> tops(columns), wanted_tops(columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    wanted_sums[i / columns] += x[i];
    int64_t& top = wanted_tops[i % columns];
    if (x[i] > x[top * columns + i % columns]) top = i / columns;
  }
  const View input = view_of(x.data(), 4, 4 * columns);
  run(reducer(ReduceOp::Sum, ReduceType::Float).whole_across, {view_of(sums.data(), 0, 4), input},
      rows, columns);
  run(reducer(ReduceOp::ArgMaximum, ReduceType::Float).whole_down,
      {view_of(tops.data(), 8), input, view_of(nullptr, 0, 1)}, rows, columns);
  expect(sums == wanted_sums && tops == wanted_tops, "reductions", rows * 1000 + columns);
}

void check_wide(int64_t count) {
  std::vector<int64_t> x(count), found(count), wanted(count);
  const int64_t factor = -3000000019;
  for (int64_t i = 0; i < count; ++i) wanted[i] = (x[i] = i * 1000003 - 7) * factor;
  run(wide_routine(WideOp::Multiply),
      {view_of(found.data(), 8), view_of(x.data(), 8), view_of(&factor, 0)}, 1, count);
  expect(found == wanted, "int64", count);
}

// A pass of radix 4 over one butterfly per lane is a whole transform of length 4.
void check_fft(int64_t lanes) {
  Numbers re = counting(4 * lanes), im(re.size()), out_re(re.size()), out_im(re.size()), unused(8);
  fft_pass({4, 1, lanes, unused.data(), unused.data()}, {re.data(), im.data()},
           {out_re.data(), out_im.data()});
  bool same = true;
  for (int64_t i = 0; i < lanes; ++i) {
    same &= out_re[lanes + i] == re[i] - re[2 * lanes + i] &&
            out_im[lanes + i] == re[3 * lanes + i] - re[lanes + i];
  }
  expect(same, "fft", lanes);
}

}  // namespace

int main() {
  check_functions();
  check_narrow_types();
  const int64_t sizes[] = {1, 2, 3, 4, 5, 8, 15, 16, 17, 67};
  for (int64_t rows : sizes) {
    check_wide(rows);
    check_fft(rows);
    for (int64_t columns : sizes) check_transpose(rows, columns), check_reductions(rows, columns);
  }
  std::printf("%d of %d checks passed\n", checks - failures, checks);
  return failures != 0;
}
