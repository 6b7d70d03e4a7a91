// Inclusive scans, from first to last. Running sums of floats are kept in a Total.
#include "cpu/kernels/kernels.h"
#include "cpu/sums.h"

namespace mg::cpu {
namespace {

constexpr int64_t kStrip = 256;  // inner positions that one task scans together

// Scans the strips from `begin` to `end`, counted over all outer positions.
using Scan = void (*)(const AroundAxis&, const std::byte* from, std::byte* to, int64_t begin,
                      int64_t end);

template <class T, class Combine>
struct Running {
  static constexpr bool kAdds = std::is_same_v<Combine, Add>;
  std::conditional_t<kAdds, Total<T>, T> value;

  T next(T element) {
    if constexpr (kAdds) {
      return T(value += element);
    } else {
      return value = Combine{}(value, element);
    }
  }
};

template <class T, class Combine>
void scan(const AroundAxis& shape, const std::byte* from, std::byte* to, int64_t begin,
          int64_t end) {
  const int64_t length = shape.length, inner = shape.inner, strips = divide_up(inner, kStrip);
  for (int64_t strip = begin; strip < end; ++strip) {
    const int64_t left = strip % strips * kStrip, width = std::min(kStrip, inner - left);
    const T* source = as<T>(from) + strip / strips * length * inner + left;
    T* target = as<T>(to) + (source - as<T>(from));
    if (inner == 1) {
      Running<T, Combine> running{{target[0] = source[0]}};
      for (int64_t i = 1; i < length; ++i) target[i] = running.next(source[i]);
      continue;
    }
    Running<T, Combine> running[kStrip];
    for (int64_t i = 0; i < width; ++i) running[i] = {{target[i] = source[i]}};
    for (int64_t row = inner; row < length * inner; row += inner) {
      for (int64_t i = 0; i < width; ++i) target[row + i] = running[i].next(source[row + i]);
    }
  }
}

}  // namespace

std::unique_ptr<Kernel> prepare_scan(const KernelRequest& request) {
  const TensorType& type = request.input_type(0);
  const AroundAxis shape(type.shape, request.node.attrs.integer("axis"));
  const Scan apply =
      with_combiner(type.dtype, request.node.attrs.text("combine"),
                    []<class T, class Combine>(T, Combine) -> Scan { return scan<T, Combine>; });
  return make_kernel([=](Inputs in, Outputs out, std::byte*) {
    parallel_ranges(
        shape.outer * divide_up(shape.inner, kStrip),
        6 * shape.length * std::min(kStrip, shape.inner),
        [&](int64_t begin, int64_t end, int) { apply(shape, in[0], out[0], begin, end); });
  });
}

}  // namespace mg::cpu
