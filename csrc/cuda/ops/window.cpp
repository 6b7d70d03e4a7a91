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

Source Window::source() const {
  Source source;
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
