#include "passes/in_place.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/expr.h"

namespace mg {
namespace {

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

// Whether it writes input 1 to input 0, and can do so as scatter_along_axis.
bool is_write(const Node& node) {
  if (!node.is("slice_update")) return node.is("scatter_nd") || node.is("dynamic_update_slice");
  const Ints& steps = node.attrs.ints("steps");
  return std::all_of(steps.begin(), steps.end(), [](int64_t step) { return step == 1; });
}

// Such a write as that op, between reshapes.
Expr as_scatter(const Node& node, Exprs inputs) {
  Builder& builder = inputs[0].builder();
  if (node.is("slice_update")) {
    for (const int64_t start : node.attrs.ints("starts")) {
      inputs.push_back(integer_scalar(builder, start, DType::Int32));
    }
  }
  const Op& op = node.is("slice_update") ? op_named("dynamic_update_slice") : *node.op;
  Call call{builder, op, inputs, node.attrs, node.outputs};
  return op.decompose(call)[0];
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
    const bool is_small = is_write(node) && is_small_write(in[0].type(), in[1].type());
    return is_small ? Exprs{as_scatter(node, in)} : builder_.add(*node.op, in, node.attrs);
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

bool can_be_put(const Graph& graph, const Node& node) {
  const bool is_scatter = node.is("scatter_along_axis");
  if (!is_scatter && !is_write(node)) return false;
  const TensorType &x = node.outputs[0], &updates = graph.type(node.inputs[is_scatter ? 2 : 1]);
  if (!is_small_write(x, updates)) return false;
  if (!node.attrs.has("combine") || node.attrs.text("combine") == "set") return true;
  // The updates that meet are found by comparing all pairs of indices.
  if (!is_scatter) return std::pow(graph.type(node.inputs[2]).size(), 2) <= double(x.size());
  const Node& indices = graph.producer(node.inputs[1]);
  const int64_t axis = node.attrs.integer("axis"), count = updates.shape[axis];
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

Expr as_put(Expr written, bool saves) {
  const Expr scatter = written.is("reshape") ? written.input(0) : written;
  if (!scatter.is("scatter_along_axis")) return written;
  const Node& node = scatter.node();
  Expr x = scatter.input(0), line = scatter.input(1), updates = scatter.input(2);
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
  return reshape(apply("put", {x, line, updates}, {{"axis", axis}, {"saves", saves}}),
                 written.shape());
}

// Follows a value back through small writes, and through loops that carry it if `passes_loops`.
struct Lineage {
  Lineage(const Graph& graph, Value value, bool passes_loops) {
    for (;;) {
      const Node& node = graph.producer(value);
      std::optional<size_t> input;
      if (passes_loops) input = overwritten_input(node, value.index);
      if (node.is("reshape") || node.is("check")) input = 0;
      if (can_be_put(graph, node)) {
        writes.push_back(value);
        input = 0;
      }
      if (node.is("cond")) input = through_cond(node, value);
      if (!input) break;
      value = node.inputs[*input];
    }
    source = value;
  }

  std::optional<size_t> through_cond(const Node& node, Value output) {
    std::optional<size_t> operand;
    bool is_written = false;
    for (const auto& [name, branch] : regions_of(node)) {
      const Lineage inner(*branch, branch->results[output.index], false);
      const Values& given = branch->parameters;
      const size_t found = std::find(given.begin(), given.end(), inner.source) - given.begin();
      if (found == given.size() || operand.value_or(found) != found) return {};
      operand = found;
      is_written |= !inner.writes.empty();
    }
    if (is_written) writes.push_back(output);
    return 1 + *operand;
  }

  Value source;
  Values writes;  // the outputs of the writes, and of the conds that hold some
};

std::optional<Graph> with_puts(const Graph& graph, const Successions& pairs, bool passes_loops,
                               bool saves);

// Leaves out the operands that neither branch reads.
Exprs cond_of(const Exprs& in, const Graph& yes, const Graph& no) {
  const auto is_read = [&](size_t i) {
    return uses_of(yes, yes.parameters[i]) + uses_of(no, no.parameters[i]) > 0;
  };
  const auto narrowed = [&](const Graph& branch) {
    Builder builder;
    Exprs arguments(in.size() - 1);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_read(i)) arguments[i] = builder.parameter(in[1 + i].type());
    }
    return std::make_shared<Graph>(builder.finish(builder.inline_graph(branch, arguments)));
  };
  Exprs inputs = {in[0]};
  for (size_t i = 1; i < in.size(); ++i) {
    if (is_read(i - 1)) inputs.push_back(in[i]);
  }
  return in[0].builder().add("cond", inputs, {{"then", narrowed(yes)}, {"else", narrowed(no)}});
}

// Takes out of a cond the small writes that lead to these outputs. Its branches give the indices
// and the updates instead, and the branch that lacks a write gives indices that name no row.
Exprs with_writes_outside(const Node& cond, const Exprs& in, const std::vector<size_t>& written,
                          bool saves) {
  struct Side {
    Builder builder;
    Exprs results;
  } sides[2];
  struct Write {
    size_t output, operand;
    Expr put;
  };
  const auto branches = regions_of(cond);
  std::vector<Write> writes;
  for (size_t b = 0; b < 2; ++b) {
    const Graph& given = *branches[b].second;
    Successions pairs;
    for (const size_t output : written) {
      const Value source = Lineage(given, given.results[output], false).source;
      pairs.emplace_back(output,
                         std::find(given.parameters.begin(), given.parameters.end(), source) -
                             given.parameters.begin());
    }
    const Graph branch = with_puts(given, pairs, false, false).value_or(given);
    const Exprs parameters = parameters_like(sides[b].builder, branch);
    sides[b].results = sides[b].builder.inline_graph(branch, parameters);
    for (const auto& [output, operand] : pairs) {
      const size_t first = writes.size();
      Expr x = sides[b].results[output];
      for (; x.is("reshape") || x.is("put"); x = x.input(0)) {
        if (x.is("put")) writes.insert(writes.begin() + first, {output, 1 + operand, x});
      }
      if (!x.same_as(parameters[operand])) return in[0].builder().add(*cond.op, in, cond.attrs);
    }
  }
  for (size_t b = 0; b < 2; ++b) {
    auto& [builder, results] = sides[b];
    for (const size_t output : written) results[output] = scalar(builder, 0, DType::Int32);
    for (const Write& write : writes) {
      const bool is_own = &write.put.builder() == &builder;
      const Expr line = write.put.input(1), rows = write.put.input(2);
      results.push_back(is_own ? line : full(builder, line.type(), -1));
      results.push_back(is_own ? rows : full(builder, rows.type(), 0));
    }
  }
  std::vector<std::pair<Shape, Attrs>> forms;  // the sides' builders end below
  for (const Write& write : writes) {
    forms.emplace_back(write.put.shape(), write.put.node().attrs.with({"saves", saves}));
  }
  Exprs outputs = cond_of(in, sides[0].builder.finish(sides[0].results),
                          sides[1].builder.finish(sides[1].results));
  const size_t count = cond.outputs.size();
  for (const Write& write : writes) outputs[write.output] = in[write.operand];
  for (size_t i = 0; i < writes.size(); ++i) {
    Expr& x = outputs[writes[i].output];
    x = apply("put",
              {reshape(x, forms[i].first), outputs[count + 2 * i], outputs[count + 2 * i + 1]},
              forms[i].second);
    x = reshape(x, cond.outputs[writes[i].output].shape);
  }
  outputs.resize(count);
  return outputs;
}

std::optional<Graph> with_puts(const Graph& graph, const Successions& pairs, bool passes_loops,
                               bool saves) {
  std::unordered_map<const Node*, std::vector<size_t>> written;  // outputs, by node
  for (const auto& [result, parameter] : pairs) {
    if (!is_large(graph.type(graph.results[result]))) continue;
    const Lineage lineage(graph, graph.results[result], passes_loops);
    if (lineage.source != graph.parameters[parameter]) continue;
    for (const Value write : lineage.writes) written[&graph.producer(write)].push_back(write.index);
  }
  if (written.empty()) return {};
  Builder builder;
  const auto translate = [&](const Node& node, const Exprs& in) -> Exprs {
    const auto found = written.find(&node);
    if (found == written.end()) return builder.add(*node.op, in, node.attrs);
    if (node.is("cond")) return with_writes_outside(node, in, found->second, saves);
    return {as_put(is_write(node) ? as_scatter(node, in) : builder.add(*node.op, in, node.attrs)[0],
                   saves)};
  };
  return builder.finish(rebuild(builder, graph, parameters_like(builder, graph), translate));
}

}  // namespace

RegionPtr body_with_puts(const Node& loop) {
  const auto carried = loop.outputs.begin(), end = carried + carry_count(loop);
  if (std::none_of(carried, end, is_large)) return nullptr;
  Graph body = *loop.attrs.object<Graph>("body");
  const bool continues_sums = continue_sums(body);
  body = ScatterForms().rewrite(body);
  Successions carries;
  for (size_t i = 0; i < carry_count(loop); ++i) carries.emplace_back(first_carry(loop) + i, i);
  std::optional<Graph> rewritten = with_puts(body, carries, true, false);
  if (!rewritten && !continues_sums) return nullptr;
  return std::make_shared<Graph>(std::move(rewritten ? *rewritten : body));
}

// A variable that a loop carries is copied once for the loop, whose writes are too many to keep.
std::optional<Graph> program_with_puts(const Graph& graph, const Successions& assigned) {
  return with_puts(graph, assigned, false, true);
}

std::optional<size_t> overwritten_input(const Node& node, size_t output) {
  if (node.is("put")) return 0;
  if (is_loop(node) && output < carry_count(node)) return first_carry(node) + output;
  return {};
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
  saved_rows = round_up(count * sizeof(int32_t), 16);
  saves = node.attrs.flag("saves");
  writes = !saves || count == 1;
}

}  // namespace mg
