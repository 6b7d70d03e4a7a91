// Recognises a layer norm of whole channels of a convolution's images, which is how group and
// instance norms are recorded, and then their weight and bias.
#include "graph/expr.h"
#include "graph/op.h"
#include "passes/patterns.h"

namespace mg {
namespace {

constexpr size_t kSearchedNodes = 32;

bool holds_only(Expr x, double wanted) {
  double value;
  if (x.is("constant") && x.size() > 1)
    return is_uniform(reduce("min", equal(x, wanted), all_axes(x.rank())), value) && value != 0;
  return is_uniform(x, value) && value == wanted;
}

// Other tensors, such as a transformer's tokens, are better left in their order.
bool is_image(Expr x) {
  Exprs found = {x};
  for (size_t i = 0; i < found.size() && i < kSearchedNodes; ++i) {
    const Expr y = found[i];
    if (y.rank() < 3 || y.extent(0) != x.extent(0)) continue;
    for (const char* op : {"conv", "conv_input_grad", "max_pool", "avg_pool", "group_norm",
                           "resize", "pixel_shuffle"}) {
      if (y.is(op)) return true;
    }
    const bool shuffles = y.is("transpose") && y.rank() > 4;  // channels or pixels
    if (!(y.node().op->traits & kElementwise) && !y.is("reshape") && !y.is("concatenate") &&
        !shuffles)
      continue;
    for (size_t k = 0; k < y.node().inputs.size(); ++k) found.push_back(y.input(k));
  }
  return false;
}

Expr from_layer_norm(const Match& m) {
  if (m[0].dtype() != DType::Float32 || m[0].size() == 0) return {};
  const Expr x = m[0].is("reshape") ? m[0].input(0) : m[0];
  if (x.rank() < 3 || x.rank() > 4 || !is_image(x)) return {};
  if (!holds_only(m[1], 1) || !holds_only(m[2], 0)) return {};
  const int64_t batch = x.extent(0), channels = x.extent(1), rows = x.size() / m[1].size();
  if (rows % batch != 0 || channels % (rows / batch) != 0) return {};
  const TensorType vector{x.dtype(), {channels}};
  const Expr image = x.rank() == 3 ? expand_dims(x, 2) : x;
  return reshape(
      apply("group_norm", {image, full(x.builder(), vector, 1), full(x.builder(), vector, 0)},
            {{"groups", rows / batch}, {"eps", m.node.attrs.real("eps")}}),
      m[0].shape());
}

// `factor` with an element for each of the channels, if it varies along those alone. It broadcasts
// to `shape`, whose axis 1 is the channels or groups of them.
Expr by_channel(Expr factor, const Shape& shape, int64_t channels) {
  const int64_t axis = factor.rank() + 1 - std::ssize(shape);
  const int64_t count = axis >= 0 ? factor.extent(axis) : 1;
  if (factor.size() != count || channels % count != 0) return {};
  return reshape(broadcast_to(reshape(factor, {count, 1}), {count, channels / count}), {channels});
}

// Slot 1 is the weight, and slot 2 the bias.
template <size_t Slot>
Expr with_vector(const Match& m) {
  for (size_t side : {0, 1}) {
    const Expr y = m[side], norm = y.is("reshape") ? y.input(0) : y;
    if (!norm.is("group_norm") || m.is_shared(y) || m.is_shared(norm)) continue;
    if (y.rank() < 2 || y.extent(0) != norm.extent(0) || y.type() != m.node.outputs[0]) continue;
    if (holds_only(m[1 - side], Slot == 1)) return y;
    Exprs inputs = {norm.input(0), norm.input(1), norm.input(2)};
    if (!holds_only(inputs[2], 0) || (Slot == 1 && !holds_only(inputs[1], 1))) continue;
    inputs[Slot] = by_channel(m[1 - side], y.shape(), norm.extent(1));
    if (inputs[Slot]) return reshape(apply("group_norm", inputs, norm.node().attrs), y.shape());
  }
  return {};
}

}  // namespace

Patterns group_norm_patterns() {
  return {{"layer_norm", from_layer_norm}, {"multiply", with_vector<1>}, {"add", with_vector<2>}};
}

}  // namespace mg
