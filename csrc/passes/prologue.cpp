#include "passes/prologue.h"

#include <algorithm>

#include "graph/op.h"
#include "graph/pruning.h"
#include "passes/epilogue_activations.h"

namespace mg {
namespace {

constexpr size_t kMostParts = 64;
constexpr int64_t kLeastPartChannels = 8;

// Walks back from a convolution's image.
class Reader {
 public:
  Reader(const Graph& graph, const std::vector<uint32_t>& uses, Value image)
      : graph_(graph), uses_(uses), image_(image), x_(unlifted(image)), type_(graph.type(x_)) {}

  // A convolution along one axis meets its image through a reshape, which then takes the operand.
  void rewire(Graph& graph) const {
    if (type_.rank() == 3) graph.nodes[image_.node].inputs[0] = x_;
  }

  // False if there is nothing to add.
  bool add_to(Node& conv) {
    read_activation();
    Prologue& p = prologue_;
    p.offsets = read_step("add");
    p.factors = read_step("multiply");
    p.centres = read_step("subtract");
    if (type_.rank() == 3 || !read_parts(x_)) parts_ = {type_.rank() == 3 ? image_ : x_};
    p.parts = parts_.size();
    if (p.is_empty()) return false;
    conv.inputs[0] = parts_[0];
    conv.inputs.insert(conv.inputs.end(), parts_.begin() + 1, parts_.end());
    conv.inputs.insert(conv.inputs.end(), vectors_.rbegin(), vectors_.rend());
    conv.attrs.set({"prologue", Ints{int64_t(p.parts), p.centres, p.factors, p.offsets}});
    conv.attrs.set({"prologue_slope", p.ramp.slope});
    conv.attrs.set({"prologue_low", p.ramp.low});
    conv.attrs.set({"prologue_high", p.ramp.high});
    return true;
  }

 private:
  Value unlifted(Value image) const {
    const Node& node = graph_.producer(image);
    if (!node.is("reshape") || uses_[image.node] != 1) return image;
    const Shape& from = graph_.type(node.inputs[0]).shape;
    return from.size() == 3 && from[2] == node.outputs[0].shape[3] ? node.inputs[0] : image;
  }

  void read_activation() {
    if (uses_[x_.node] != 1 || !(graph_.producer(x_).op->traits & kElementwise)) return;
    const auto found = find_activation(graph_, x_.node, uses_, [&](Value x) {
      constexpr std::string_view kInside[] = {"where",   "less", "less_equal", "minimum",
                                              "maximum", "relu", "multiply",   "constant"};
      return std::ranges::count(kInside, graph_.producer(x).name()) == 0;
    });
    if (!found || (found->name != "relu" && found->name != "clip" && found->name != "leaky_relu"))
      return;
    prologue_.ramp = found->ramp;
    if (found->name == "relu") prologue_.ramp.low = 0;
    x_ = found->operand;
  }

  bool read_step(std::string_view op) {
    const Node& node = graph_.producer(x_);
    if (!node.is(op) || uses_[x_.node] != 1) return false;
    const Shape for_each_image = {type_.shape[0], 1, 1, type_.shape.back()};
    for (size_t i = op == "subtract"; i < 2; ++i) {
      const TensorType& type = graph_.type(node.inputs[i]);
      if (graph_.type(node.inputs[1 - i]) != type_) continue;
      if (!is_row_of(type, type_) && (op != "multiply" || type.shape != for_each_image)) continue;
      vectors_.push_back(node.inputs[i]);
      x_ = node.inputs[1 - i];
      return true;
    }
    return false;
  }

  // Joins of joins are read through. False if there are too many parts, or one is too narrow.
  bool read_parts(Value x, size_t depth = 0) {
    const Node& node = graph_.producer(x);
    if (depth == kMostParts || !node.is("concatenate") || node.attrs.integer("axis") != 3) {
      parts_.push_back(x);
      return parts_.size() <= kMostParts && graph_.type(x).shape[3] >= kLeastPartChannels;
    }
    return std::ranges::all_of(node.inputs,
                               [&](Value part) { return read_parts(part, depth + 1); });
  }

  const Graph& graph_;
  const std::vector<uint32_t>& uses_;
  const Value image_;
  Value x_;
  const TensorType type_;
  Prologue prologue_;
  Values parts_, vectors_;
};

}  // namespace

Prologue prologue_of(const Node& conv) {
  const Attrs& attrs = conv.attrs;
  if (!attrs.has("prologue")) return {};
  const Ints& counts = attrs.ints("prologue");
  return {size_t(counts[0]),
          counts[1] != 0,
          counts[2] != 0,
          counts[3] != 0,
          {.slope = attrs.real("prologue_slope"),
           .low = attrs.real("prologue_low"),
           .high = attrs.real("prologue_high")}};
}

Graph gather_prologues(Graph graph, SupportsPrologue supports) {
  const auto is_conv = [](const Node& node) { return node.is("conv_nhwc"); };
  if (std::ranges::none_of(graph.nodes, is_conv)) return graph;
  const std::vector<uint32_t> uses = graph.use_counts();
  for (Node& node : graph.nodes) {
    if (!is_conv(node)) continue;
    Node grown = node;
    Reader reader(graph, uses, node.inputs[0]);
    if (!reader.add_to(grown) || !supports(graph, grown)) continue;
    node = std::move(grown);
    reader.rewire(graph);
  }
  drop_dead_nodes(graph);
  return graph;
}

}  // namespace mg
