#include "passes/channels_last.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "graph/op.h"
#include "passes/rewriter.h"

namespace mg {
namespace {

constexpr std::string_view kSuffix = "_nhwc";
const Op kChannelsLastOps[] = {
    {"conv_nhwc"},          {"conv_input_grad_nhwc"}, {"conv_weight_grad_nhwc"}, {"max_pool_nhwc"},
    {"max_pool_grad_nhwc"}, {"avg_pool_nhwc"},        {"group_norm_nhwc"}};

const Op* channels_last_op(const Node& node) {
  for (const Op& op : kChannelsLastOps) {
    if (node.is(op.name.substr(0, op.name.size() - kSuffix.size()))) return &op;
  }
  return nullptr;
}

// The axes of the transpose that moves the channels last, and of the one that moves them back.
Ints channels_to_last(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Ints channels_to_first(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

bool works_in_any_order(const Node& node) {
  if (node.op->traits & kElementwise) return true;
  for (const char* name : {"sum", "prod", "max", "min", "argmax", "argmin", "slice", "slice_update",
                           "concatenate", "broadcast_to"}) {
    if (node.is(name)) return true;
  }
  return false;
}

Attrs with_channels_last(Attrs attrs, size_t rank) {
  const Ints new_axis = channels_to_first(rank);
  for (const char* name : {"starts", "steps", "shape"}) {
    if (attrs.has(name)) attrs.set({name, permuted(attrs.ints(name), channels_to_last(rank))});
  }
  if (attrs.has("axis")) attrs.set({"axis", new_axis[attrs.integer("axis")]});
  if (attrs.has("axes")) {
    Ints axes = permuted(new_axis, attrs.ints("axes"));
    std::sort(axes.begin(), axes.end());
    attrs.set({"axes", axes});
  }
  return attrs;
}

class ChannelsLast {
 public:
  explicit ChannelsLast(const Graph& source) : source_(source), out_(source) {}

  Graph run() {
    std::vector<bool> is_convolved(source_.nodes.size());
    for (const Node& node : source_.nodes) {
      if (node.is("conv")) is_convolved[node.inputs[0].node] = true;
    }
    for (const Node& node : source_.nodes) {
      // An image that was turned for a convolution has its channels last, as its other readers
      // should.
      const bool was_last = is_convolved[forms_.size()] && node.is("transpose") &&
                            node.attrs.ints("axes") == channels_to_first(node.outputs[0].rank());
      forms_.push_back(was_last ? Forms{.last = plain(node.inputs[0]), .computed_last = true}
                                : translate(node));
    }
    Values parameters = plain(source_.parameters);
    return out_.finish(std::move(parameters), plain(source_.results));
  }

 private:
  // A source node in the new graph. The order that it was not computed in is made on demand.
  struct Forms {
    std::optional<Value> plain = {}, last = {};
    bool computed_last = false;
  };

  Forms translate(Node node) {
    const Op* own_op = channels_last_op(node);
    if (is_resampling(node)) return resample(std::move(node));
    if (regroups_pixels(node) && forms_[node.inputs[0].node].computed_last) {
      return {.last = regrouped(last(node.inputs[0], source_.type(node.inputs[0]).rank()),
                                node.outputs[0].shape),
              .computed_last = true};
    }
    if (!own_op && !follows_channels_last(node)) {
      if (node.is("transpose") && forms_[node.inputs[0].node].computed_last) {
        if (node.attrs.ints("axes") == channels_to_last(node.outputs[0].rank()))
          return {.plain = forms_[node.inputs[0].node].last};
        return {.plain = out_.transpose(plain(node.inputs[0]), node.attrs.ints("axes"))};
      }
      node.inputs = plain(node.inputs);
      return {.plain = out_.add(std::move(node))};
    }
    const size_t rank = node.outputs[0].rank();
    std::optional<Value> plain_form;
    if (node.is("cast") && was_resampled_plain(node.inputs[0])) {
      plain_form = out_.apply("cast", plain(node.inputs), node.attrs, node.outputs[0]);
    }
    for (Value& input : node.inputs) {
      const size_t input_rank = source_.type(input).rank();
      input = input_rank == 0 || (own_op && input_rank == 1) ? plain(input) : last(input, rank);
    }
    if (own_op) node.op = own_op;
    node.attrs = with_channels_last(std::move(node.attrs), rank);
    node.outputs[0].shape = permuted(node.outputs[0].shape, channels_to_last(rank));
    // An optimiser's arithmetic stays in the order of its variables.
    const bool leads = !node.is("conv_weight_grad_nhwc");
    return {.plain = plain_form, .last = out_.add(std::move(node)), .computed_last = leads};
  }

  bool was_resampled_plain(Value value) const {
    const std::optional<Value>& form = forms_[value.node].plain;
    return form && out_.graph.producer(*form).is("interpolate");
  }

  bool is_resampling(const Node& node) const {
    if (!node.is("interpolate") && !node.is("take")) return false;
    return forms_[node.inputs[0].node].computed_last && node.attrs.integer("axis") >= 2 &&
           node.outputs[0].rank() == source_.type(node.inputs[0]).rank();
  }

  // An image that grows along an outer axis is better transposed before than after, so that is
  // how its plain form is made. The form that nothing uses is dropped.
  Forms resample(Node node) {
    const Value image = node.inputs[0];
    const size_t rank = node.outputs[0].rank();
    Forms forms{.computed_last = true};
    node.inputs = plain(node.inputs);
    if (node.outputs[0].size() > source_.type(image).size() &&
        node.attrs.integer("axis") + 1 < int64_t(rank)) {
      forms.plain = out_.add(node);
    }
    node.inputs[0] = last(image, rank);
    node.attrs = with_channels_last(std::move(node.attrs), rank);
    node.outputs[0].shape = permuted(node.outputs[0].shape, channels_to_last(rank));
    forms.last = out_.add(std::move(node));
    return forms;
  }

  // Whether it is a reshape of the spatial axes alone.
  bool regroups_pixels(const Node& node) const {
    if (!node.is("reshape")) return false;
    const Shape &from = source_.type(node.inputs[0]).shape, &to = node.outputs[0].shape;
    return from.size() > 2 && to.size() > 2 && from[0] == to[0] && from[1] == to[1];
  }

  Value regrouped(Value last, const Shape& shape) {
    return out_.reshape(last, permuted(shape, channels_to_last(shape.size())));
  }

  bool follows_channels_last(const Node& node) const {
    if (node.outputs.size() != 1 || !works_in_any_order(node)) return false;
    return std::any_of(node.inputs.begin(), node.inputs.end(), [&](Value input) {
      return forms_[input.node].computed_last &&
             source_.type(input).rank() == node.outputs[0].rank();
    });
  }

  Value plain(Value value) {
    Forms& forms = forms_[value.node];
    if (!forms.plain) {
      forms.plain = out_.transpose(*forms.last, channels_to_first(source_.type(value).rank()));
    }
    return value.index == 0 ? *forms.plain : Value{forms.plain->node, value.index};
  }

  Values plain(Values values) {
    for (Value& value : values) value = plain(value);
    return values;
  }

  // The value, broadcast to `rank` axes, with its channels last.
  Value last(Value value, size_t rank) {
    Shape shape = source_.type(value).shape;
    if (value.index == 0 && shape.size() == rank) {
      Forms& forms = forms_[value.node];
      const Node& node = source_.producer(value);
      // Tokens that are turned and reshaped into an image have their channels last already.
      if (!forms.last && regroups_pixels(node) &&
          source_.producer(node.inputs[0]).is("transpose")) {
        forms.last = regrouped(last(node.inputs[0], source_.type(node.inputs[0]).rank()), shape);
      }
      if (!forms.last) forms.last = out_.transpose(*forms.plain, channels_to_last(rank));
      return *forms.last;
    }
    shape.insert(shape.begin(), rank - shape.size(), 1);
    return out_.transpose(out_.reshape(plain(value), shape), channels_to_last(rank));
  }

  const Graph& source_;
  Rewriter out_;
  std::vector<Forms> forms_;  // by source node
};

}  // namespace

Graph to_channels_last(Graph graph) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), channels_last_op)) return graph;
  return ChannelsLast(graph).run();
}

}  // namespace mg
