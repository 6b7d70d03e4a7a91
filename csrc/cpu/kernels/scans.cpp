// Inclusive scans, from first to last. Running sums of floats are kept in a Total.
#include "cpu/kernels/scans.h"

#include "cpu/kernels/kernels.h"
#include "cpu/sums.h"

namespace mg::cpu {
namespace {

template <class T, Combiner kCombiner>
void scan_row(const T* from, T* to, int64_t length) {
  if constexpr (kCombiner == Combiner::Add) {
    Total<T> total = to[0] = from[0];
    for (int64_t i = 1; i < length; ++i) to[i] = total += from[i];
  } else {
    T running = to[0] = from[0];
    for (int64_t i = 1; i < length; ++i) to[i] = running = combined<kCombiner>(running, from[i]);
  }
}

// These scan the lines, or the strips of lines, from `begin` to `end`.
using Scan = void (*)(const AroundAxis&, const std::byte* from, std::byte* to, int64_t begin,
                      int64_t end);

template <class T, Combiner kCombiner>
void scan_rows(const AroundAxis& shape, const std::byte* from, std::byte* to, int64_t begin,
               int64_t end) {
  const int64_t length = shape.length;
  if constexpr (std::is_floating_point_v<T>) {
    begin += MG_FOR_ACTIVE_ISA(scan_routines<T>)(kCombiner).rows(
        as<T>(from) + begin * length, as<T>(to) + begin * length, length, end - begin);
  }
  for (; begin < end; ++begin)
    scan_row<T, kCombiner>(as<T>(from) + begin * length, as<T>(to) + begin * length, length);
}

template <class T, Combiner kCombiner>
void scan_strips(const AroundAxis& shape, const std::byte* from, std::byte* to, int64_t begin,
                 int64_t end) {
  const int64_t length = shape.length, inner = shape.inner, strips = divide_up(inner, kScanStrip);
  for (int64_t strip = begin; strip < end; ++strip) {
    const int64_t left = strip % strips * kScanStrip, width = std::min(kScanStrip, inner - left);
    const T* source = as<T>(from) + strip / strips * length * inner + left;
    T* target = as<T>(to) + (source - as<T>(from));
    if constexpr (std::is_floating_point_v<T>) {
      MG_FOR_ACTIVE_ISA(scan_routines<T>)(kCombiner).columns(source, target, length, inner, width);
    } else {
      std::copy_n(source, width, target);
      for (int64_t row = inner; row < length * inner; row += inner) {
        for (int64_t i = row; i < row + width; ++i)
          target[i] = combined<kCombiner>(target[i - inner], source[i]);
      }
    }
  }
}

}  // namespace

std::unique_ptr<Kernel> prepare_scan(const KernelRequest& request) {
  const TensorType& type = request.input_type(0);
  const AroundAxis shape(type.shape, request.node.attrs.integer("axis"));
  const Scan apply = with_combiner(
      type.dtype, request.node.attrs.text("combine"), [&]<class T, Combiner kCombiner>() -> Scan {
        return shape.inner == 1 ? scan_rows<T, kCombiner> : scan_strips<T, kCombiner>;
      });
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(
        shape.outer * divide_up(shape.inner, kScanStrip),
        6 * shape.length * std::min(kScanStrip, shape.inner),
        [&](int64_t begin, int64_t end, int) { apply(shape, in[0], out[0], begin, end); });
  });
}

}  // namespace mg::cpu
