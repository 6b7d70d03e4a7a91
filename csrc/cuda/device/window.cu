// Windows that slide over channels-last images of three spatial axes.
template <int kInputs, int kOutputs, int kTaps, int kStride, int kDilation, int kBefore>
struct Axis {
  static constexpr u32 inputs = kInputs, outputs = kOutputs, taps = kTaps;
  static constexpr u32 stride = kStride, dilation = kDilation, before = kBefore;

  // The input under a tap of a window; `inputs` or more in the padding.
  static u32 input(u32 output, u32 tap) { return output * kStride + tap * kDilation - kBefore; }
  // Of a window that is longer than the input, only `reach` taps in a row can meet that.
  static constexpr u32 spread = (kInputs + kDilation - 1) / kDilation;
  static constexpr u32 reach = spread < taps ? spread : taps;
  static u32 near_tap(u32 output, u32 step) {
    const int outside = kBefore - int(output) * kStride;
    return step + at_most(outside > 0 ? (outside + kDilation - 1) / kDilation : 0, taps - reach);
  }
  // The window that has this input under that tap; `outputs` or more if none has.
  static u32 output(u32 input, u32 tap) {
    const int distance = int(input + kBefore - tap * kDilation);
    return distance >= 0 && distance % kStride == 0 ? distance / kStride : outputs;
  }
};

// A pixel is counted over the whole batch, and a tap over the whole window.
template <class D, class H, class W>
struct Slide {
  static constexpr u32 taps = D::taps * H::taps * W::taps;
  static constexpr u32 inputs = D::inputs * H::inputs * W::inputs;
  static constexpr u32 outputs = D::outputs * H::outputs * W::outputs;
  static constexpr u32 reach = D::reach * H::reach * W::reach;

  // As `step` runs through the reach, this gives every tap that meets an input.
  static u32 near_tap(u32 pixel, u32 step) {
    if (reach == taps) return step;
    const u32 d = D::near_tap(pixel / W::outputs / H::outputs % D::outputs, step / W::reach / H::reach);
    const u32 h = H::near_tap(pixel / W::outputs % H::outputs, step / W::reach % H::reach);
    return (d * H::taps + h) * W::taps + W::near_tap(pixel % W::outputs, step % W::reach);
  }

  static bool find_input(u32 pixel, u32 tap, u32& found) {
    const u32 d = D::input(pixel / W::outputs / H::outputs % D::outputs, tap / W::taps / H::taps);
    const u32 h = H::input(pixel / W::outputs % H::outputs, tap / W::taps % H::taps);
    const u32 w = W::input(pixel % W::outputs, tap % W::taps);
    found = pixel / outputs * inputs + (d * H::inputs + h) * W::inputs + w;
    return d < D::inputs && h < H::inputs && w < W::inputs;
  }

  static bool find_output(u32 pixel, u32 tap, u32& found) {
    const u32 d = D::output(pixel / W::inputs / H::inputs % D::inputs, tap / W::taps / H::taps);
    const u32 h = H::output(pixel / W::inputs % H::inputs, tap / W::taps % H::taps);
    const u32 w = W::output(pixel % W::inputs, tap % W::taps);
    found = pixel / inputs * outputs + (d * H::outputs + h) * W::outputs + w;
    return d < D::outputs && h < H::outputs && w < W::outputs;
  }
};
