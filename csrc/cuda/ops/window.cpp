#include "cuda/ops/window.h"

namespace mg::cuda {

Window::Window(const Attrs& attrs, const Shape& input, const Shape& output, Ints taps)
    : batch(input[0]),
      inputs(spatial_extents(input)),
      outputs(spatial_extents(output)),
      taps(std::move(taps)),
      stride(attrs.ints("stride")),
      dilation(attrs.has("dilation") ? attrs.ints("dilation") : Ints(inputs.size(), 1)),
      before(attrs.ints("before")) {}

std::optional<int64_t> pixel_pitch(const Shape& shape, const Ints& strides) {
  if (shape.back() > 1 && strides.back() != 1) return std::nullopt;
  std::optional<int64_t> pitch;
  int64_t pixels = 1;
  for (size_t d = shape.size() - 1; d-- > 0; pixels *= shape[d]) {
    if (shape[d] == 1) continue;
    if (!pitch) pitch = strides[d];
    if (*pitch < shape.back() || strides[d] != *pitch * pixels) return std::nullopt;
  }
  return pitch.value_or(shape.back());
}

Source Window::source(Source source) const {
  source.include("window").number("kBatch", batch);
  if (inputs.size() < 3) source.line("using D = Axis<1, 1, 1, 1, 1, 0>;");
  if (inputs.size() < 2) source.line("using H = D;");
  for (size_t d = 0; d < inputs.size(); ++d) {
    source.line("using ", std::string_view("DHW").substr(d + 3 - inputs.size(), 1), " = Axis<",
                inputs[d], ", ", outputs[d], ", ", taps[d], ", ", stride[d], ", ", dilation[d],
                ", ", before[d], ">;");
  }
  return source.line("using Window = Slide<D, H, W>;");
}

}  // namespace mg::cuda
