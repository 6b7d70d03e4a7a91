#include "passes/in_place.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/expr.h"

namespace mg {
namespace {

// A smaller array is copied sooner than a step of its own can write to it.
constexpr size_t kLeastBytesInPlace = 16 << 10;
constexpr int64_t kLeastWholeToPart = 4;

bool is_large(const TensorType& type) { return type.nbytes() >= kLeastBytesInPlace; }

bool is_zero(const Constant& value) {
  const DType dtype = value.type().dtype;
  return value.type().size() == 1 && !is_complex(dtype) &&
         element_value(value.bytes().get(), dtype) == 0;
}

bool is_small_write(const TensorType& x, const TensorType& updates) {
  return is_large(x) && updates.size() * kLeastWholeToPart <= x.size();
}

// How often a value is an input or a result.
size_t uses_of(const Graph& graph, Value value) {
  size_t uses = std::count(graph.results.begin(), graph.results.end(), value);
  for (const Node& node : graph.nodes) {
    uses += std::count(node.inputs.begin(), node.inputs.end(), value);
  }
  return uses;
}

// Whether a value is the last carry of a loop that starts it at zero and only adds to it.
bool is_running_sum(const Graph& graph, Value value) {
  const Node& loop = graph.producer(value);
  if (!loop.is("loop") || value.index >= carry_count(loop)) return false;
  const Node& start = graph.producer(loop.inputs[value.index]);
  const ConstantPtr fill = start.is("broadcast_to") ? constant_of(graph, start.inputs[0]) : nullptr;
  const RegionPtr body = loop.attrs.object<Graph>("body");
  const Value carry = body->parameters[value.index], next = body->results[value.index];
  return fill && is_zero(*fill) && body->producer(next).is("add") &&
         body->producer(next).inputs[0] == carry && uses_of(*body, carry) == 1 &&
         uses_of(*body, next) == 1;
}

// The value before it was rounded to 16 bits and widened again, as the gradient of a 16-bit input
// is.
Value before_rounding(const Graph& graph, Value value) {
  const Node& widening = graph.producer(value);
  if (!widening.is("cast") || uses_of(graph, value) > 1) return value;
  const Value narrow = widening.inputs[0];
  const Node& rounding = graph.producer(narrow);
  const bool is_alone = rounding.is("cast") && uses_of(graph, narrow) == 1;
  return is_alone && is_half(graph.type(narrow).dtype) ? rounding.inputs[0] : value;
}

// A running sum that is then added to an array starts from that array. Nested loops so keep one
// sum for the gradient of what they read. Returns whether there was one.
bool continue_sums(Graph& graph) {
  bool found = false;
  for (Node& node : graph.nodes) {
    if (!node.is("add") || !is_large(node.outputs[0])) continue;
    const Value total = node.inputs[0], sum = before_rounding(graph, node.inputs[1]);
    if (total.node >= sum.node || graph.type(total) != graph.type(sum) ||
        graph.type(total) != node.outputs[0] || !is_running_sum(graph, sum) ||
        uses_of(graph, sum) > 1) {
      continue;
    }
    graph.nodes[sum.node].inputs[sum.index] = total;
    node.op = &op_named("reshape");
    node.inputs = {sum};
    node.attrs = {{"shape", node.outputs[0].shape}};
    found = true;
  }
  return found;
}

// Turns every small write into scatter_along_axis. The gradient of a small read is such a write to
// zeros, and adding that to an array becomes a write to the array.
class ScatterForms {
 public:
  Graph rewrite(const Graph& graph) {
    const Exprs parameters = parameters_like(builder_, graph);
    return builder_.finish(
        rebuild(builder_, graph, parameters, [&](const Node& n, const Exprs& in) {
          const size_t first_new = builder_.node_count();
          const Exprs outputs = translate(n, in);
          for (uint32_t id = first_new; id < builder_.node_count(); ++id) note({&builder_, {id}});
          return outputs;
        }));
  }

 private:
  Exprs translate(const Node& node, const Exprs& in) {
    if (node.is("add") && in[0].shape() == in[1].shape()) return {sum_of(in[0], in[1])};
    if (node.is("cast") && is_large(in[0].type())) return {converted(in[0], node.outputs[0].dtype)};
    const bool is_write =
        node.is("scatter_nd") || node.is("dynamic_update_slice") || is_plain_window(node);
    if (!is_write || !is_small_write(in[0].type(), in[1].type())) {
      return builder_.add(*node.op, in, node.attrs);
    }
    Exprs inputs = in;
    if (node.is("slice_update")) {
      for (const int64_t start : node.attrs.ints("starts")) {
        inputs.push_back(integer_scalar(builder_, start, DType::Int32));
      }
    }
    const Op& op = node.is("slice_update") ? op_named("dynamic_update_slice") : *node.op;
    Call call{builder_, op, inputs, node.attrs, node.outputs};
    return op.decompose(call);
  }

  Expr sum_of(Expr a, Expr b) {
    const bool is_mixed = is_sparse(a) != is_sparse(b);
    const Expr sum = !is_mixed ? a + b : is_sparse(b) ? added_to(a, b) : added_to(b, a);
    note(sum);
    const Expr narrow_a = narrow_form(a), narrow_b = narrow_form(b);
    if ((is_sparse(a) || is_sparse(b)) && narrow_a && narrow_b &&
        narrow_a.dtype() == narrow_b.dtype()) {
      const Expr narrow_sum = sum_of(narrow_a, narrow_b);
      narrow_[sum.value().key()] = narrow_sum;
    }
    return sum;
  }

  // Gradients of 16 bits are widened, added and rounded again, which would pass over all of them.
  Expr converted(Expr x, DType dtype) {
    if (const Expr narrow = narrow_form(x); narrow && narrow.dtype() == dtype) return narrow;
    const Expr result = cast(x, dtype);
    if (is_half(x.dtype()) && dtype == DType::Float32) narrow_[result.value().key()] = x;
    return result;
  }

  Expr narrow_form(Expr x) const {
    const auto found = narrow_.find(x.value().key());
    return found == narrow_.end() ? Expr{} : found->second;
  }

  static bool is_plain_window(const Node& node) {
    if (!node.is("slice_update")) return false;
    const Ints& steps = node.attrs.ints("steps");
    return std::all_of(steps.begin(), steps.end(), [](int64_t step) { return step == 1; });
  }

  // Whether x is zeros with a few small writes.
  bool is_sparse(Expr x) const { return sparse_.contains(x.value().node); }

  void note(Expr x) {
    if (!is_large(x.type())) return;
    bool sparse = false;
    if (x.is("reshape") || (x.is("cast") && is_float(x.dtype()) && is_float(x.input(0).dtype()))) {
      sparse = is_sparse(x.input(0));
    } else if (x.is("add")) {
      sparse = is_sparse(x.input(0)) && is_sparse(x.input(1)) &&
               x.input(0).shape() == x.input(1).shape();
    } else if (x.is("scatter_along_axis") && is_small_write(x.type(), x.input(2).type())) {
      const std::string& combine = x.node().attrs.text("combine");
      sparse = is_all_zeros(x.input(0)) ? combine == "add" || combine == "set"
                                        : combine == "add" && is_sparse(x.input(0));
    }
    // Rounding a sum is not the same as rounding its terms.
    if (x.is("cast") && x.type().nbytes() < x.input(0).type().nbytes()) sparse = false;
    if (sparse) sparse_.insert(x.value().node);
  }

  Expr added_to(Expr total, Expr sparse) const {
    const Shape shape = total.shape();
    for (Exprs pending = {sparse}; !pending.empty();) {
      const Expr x = pending.back();
      pending.pop_back();
      if (is_sparse(x.input(0))) pending.push_back(x.input(0));
      if (x.is("add")) pending.push_back(x.input(1));
      if (!x.is("scatter_along_axis")) continue;
      const int64_t axis = x.node().attrs.integer("axis");
      const std::string& combine = x.node().attrs.text("combine");
      Expr updates = cast(x.input(2), total.dtype());
      total = reshape(total, x.shape());
      if (combine == "set") updates = gather(total, x.input(1), axis) + updates;
      total = scatter(total, x.input(1), updates, axis, combine);
    }
    return reshape(total, shape);
  }

  Builder builder_;
  std::unordered_set<uint32_t> sparse_;
  std::unordered_map<uint64_t, Expr> narrow_;  // of a float32 value, the same in 16 bits
};

// Whether a scatter's indices are the same all across its axis.
bool writes_whole_rows(const Node& indices, const Shape& before_broadcast, int64_t axis) {
  const Shape& shape = indices.outputs[0].shape;
  if (!indices.is("broadcast_to")) return element_count(shape) == shape[axis];
  const int64_t own_axis = axis - int64_t(shape.size() - before_broadcast.size());
  return element_count(before_broadcast) == (own_axis < 0 ? 1 : before_broadcast[own_axis]);
}

bool can_be_put(const Graph& graph, const Node& scatter) {
  const TensorType &x = scatter.outputs[0], &updates = graph.type(scatter.inputs[2]);
  if (!is_small_write(x, updates)) return false;
  if (scatter.attrs.text("combine") == "set") return true;
  // The updates that meet are found by comparing all pairs of indices.
  const Node& indices = graph.producer(scatter.inputs[1]);
  const int64_t axis = scatter.attrs.integer("axis"), count = updates.shape[axis];
  const Shape given = indices.is("broadcast_to") ? graph.type(indices.inputs[0]).shape : Shape{};
  const int64_t compared = writes_whole_rows(indices, given, axis) ? count : updates.size();
  return count == 1 || compared * compared <= x.size();
}

// What the rows at `line` hold once the updates are combined with them.
Expr combined_rows(Expr x, Expr line, Expr updates, int64_t axis, const std::string& combine,
                   bool may_repeat) {
  if (combine == "set") return updates;
  const Expr old = take(x, line, axis);
  if (!may_repeat) return apply(combine, old, updates);
  const Expr meets = cast(equal(expand_dims(line, 1), line), DType::Int32);
  const Expr first =
      reshape(cast(apply("argmax", Exprs{meets}, {{"axis", 1}}), DType::Int32), {-1});
  Shape along(x.rank(), 1);
  along[axis] = -1;
  const Expr slots = broadcast_to(reshape(first, along), updates.shape());
  return take(scatter(old, slots, updates, axis, combine), first, axis);
}

Expr as_put(const Node& node, const Exprs& in) {
  Expr x = in[0], line = in[1], updates = in[2];
  int64_t axis = node.attrs.integer("axis");
  const int64_t count = updates.extent(axis);
  const Expr given = line.is("broadcast_to") ? line.input(0) : line;
  if (writes_whole_rows(line.node(), given.shape(), axis)) {
    line = broadcast_to(reshape(cast(given, DType::Int32), {-1}), {count});
  } else {
    Expr flat = scalar(x.builder(), 0, DType::Int32);
    for (int64_t i = 0; i < x.rank(); ++i) {
      flat = flat * double(x.extent(i)) +
             (i == axis ? cast(line, DType::Int32) : iota(x.builder(), line.shape(), i));
    }
    line = reshape(flat, {-1});
    x = reshape(x, {-1});
    updates = reshape(updates, {-1});
    axis = 0;
  }
  updates = combined_rows(x, line, updates, axis, node.attrs.text("combine"), count > 1);
  return reshape(apply("put", {x, line, updates}, {{"axis", axis}}), in[0].shape());
}

// The scatters between a value and a parameter, if only small writes lie between them.
std::vector<const Node*> writes_between(const Graph& graph, Value parameter, Value value) {
  std::vector<const Node*> writes;
  while (value != parameter) {
    const Node& node = graph.producer(value);
    std::optional<size_t> input = overwritten_input(node, value.index);
    if (node.is("scatter_along_axis") && can_be_put(graph, node)) {
      writes.push_back(&node);
      input = 0;
    }
    if (node.is("reshape") || node.is("check")) input = 0;
    if (!input) return {};
    value = node.inputs[*input];
  }
  return writes;
}

bool overwrites(const Node& node) { return overwritten_input(node, 0).has_value(); }

}  // namespace

RegionPtr body_with_puts(const Node& loop) {
  const auto carried = loop.outputs.begin(), end = carried + carry_count(loop);
  if (std::none_of(carried, end, is_large)) return nullptr;
  Graph body = *loop.attrs.object<Graph>("body");
  const bool continues_sums = continue_sums(body);
  body = ScatterForms().rewrite(body);
  std::unordered_set<const Node*> writes;
  for (size_t i = 0; i < carry_count(loop); ++i) {
    const auto found =
        writes_between(body, body.parameters[i], body.results[first_carry(loop) + i]);
    writes.insert(found.begin(), found.end());
  }
  if (writes.empty() && !continues_sums) return nullptr;
  Builder builder;
  const auto translate = [&](const Node& node, const Exprs& in) {
    return writes.contains(&node) ? Exprs{as_put(node, in)} : builder.add(*node.op, in, node.attrs);
  };
  return std::make_shared<Graph>(
      builder.finish(rebuild(builder, body, parameters_like(builder, body), translate)));
}

std::optional<size_t> overwritten_input(const Node& node, size_t output) {
  if (node.is("put")) return 0;
  if (is_loop(node) && output < carry_count(node)) return first_carry(node) + output;
  return {};
}

// Nodes are sorted into rounds, at the end of which come those that overwrite something.
Graph with_reads_first(const Graph& graph) {
  const size_t count = graph.nodes.size();
  std::vector<uint32_t> memory(count);  // the node whose memory a reshape shares
  std::vector<size_t> round(count), last_read(count);
  for (int pass = 0; pass < 2; ++pass) {
    const std::vector<size_t> read_until = last_read;
    for (uint32_t id = 0; id < count; ++id) {
      const Node& node = graph.nodes[id];
      memory[id] = node.is("reshape") ? memory[node.inputs[0].node] : id;
      for (const Value input : node.inputs) {
        round[id] = std::max(round[id], round[input.node] + overwrites(graph.producer(input)));
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const std::optional<size_t> input = overwritten_input(node, i);
        if (!input || !is_large(node.outputs[i])) continue;
        round[id] = std::max(round[id], read_until[memory[node.inputs[*input].node]]);
      }
      for (const Value input : node.inputs) {
        last_read[memory[input.node]] = std::max(last_read[memory[input.node]], round[id]);
      }
    }
  }
  std::vector<uint32_t> order(count), moved(count);
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](uint32_t id) {
    return std::pair(2 * round[id] + overwrites(graph.nodes[id]), id);
  };
  std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return rank(a) < rank(b); });

  Graph sorted;
  for (const uint32_t id : order) {
    Node node = graph.nodes[id];
    for (Value& input : node.inputs) input.node = moved[input.node];
    moved[id] = sorted.add_unchecked(std::move(node));
  }
  for (const Value v : graph.parameters) sorted.parameters.push_back({moved[v.node], v.index});
  for (const Value v : graph.results) sorted.results.push_back({moved[v.node], v.index});
  return sorted;
}

PutLayout::PutLayout(const Graph& graph) {
  const Node& node = graph.producer(graph.results[0]);
  const TensorType& x = node.outputs[0];
  const auto axis = x.shape.begin() + node.attrs.integer("axis");
  const int64_t item_bytes = itemsize(x.dtype);
  word_bytes = std::min<int64_t>(item_bytes, 4);
  outer = element_count({x.shape.begin(), axis});
  length = *axis;
  count = graph.type(node.inputs[1]).size();
  inner = element_count({axis + 1, x.shape.end()}) * (item_bytes / word_bytes);
}

}  // namespace mg
