// Decomposes what a backend declines, and turns checks into one status word.
#include <algorithm>
#include <unordered_map>

#include "graph/expr.h"
#include "ops/sorting.h"
#include "passes/counted_loops.h"
#include "passes/in_place.h"
#include "passes/program.h"

namespace mg {
namespace {

Expr any(Expr flags) { return reshape(reduce("max", flags, all_axes(flags.rank())), {}); }

// Whether any element of these is NaN; none if no element can be.
Expr any_nan(const Exprs& values) {
  Expr found;
  for (const Expr& value : values) {
    if (!is_inexact(value.dtype()) || value.size() == 0) continue;
    const Expr here = any(apply("isnan", value));
    found = found ? found | here : here;
  }
  return found;
}

Exprs with_nan_check(const Node& node, const Exprs& inputs, Exprs outputs) {
  if (inputs.empty() || !regions_of(node).empty()) return outputs;
  Expr made = any_nan(outputs);
  if (!made) return outputs;
  if (const Expr given = any_nan(inputs)) made = made & ~given;
  for (Expr& output : outputs)
    output = checked(output, made, ErrorKind::FloatingPoint, "made a NaN");
  return outputs;
}

Exprs add_checking_nan(Builder& builder, const Node& node, const Exprs& inputs) {
  return with_nan_check(node, inputs, builder.add(*node.op, inputs, node.attrs));
}

// A folded constant is made again op by op. Its checks fold too, and only those that fail are left.
Exprs add_checking_constants_too(Builder& builder, const Node& node, const Exprs& inputs) {
  if (!node.is("constant")) return add_checking_nan(builder, node, inputs);
  const Graph recipe = node.attrs.object<Constant>("value")->recipe();
  return rebuild(builder, recipe, {},
                 [&](const Node& n, const Exprs& in) { return add_checking_nan(builder, n, in); });
}

Expr first_fault(Expr earlier, Expr later) {
  return earlier ? where(equal(earlier, 0), later, earlier) : later;
}

// Leaves variables as they were if the status tells of a fault.
class Guards {
 public:
  // A put writes nothing after a fault that is known by then.
  Exprs put(const Node& node, Exprs inputs, Expr status) {
    inputs[1] = where(equal(status, 0), inputs[1], -1);
    const Expr written = apply("put", inputs, node.attrs);
    heeded_[written.value().key()] = status;
    return {written};
  }

  // After a later fault, it is undone by another.
  Expr choose(Expr next, Expr old, Expr status) {
    Exprs puts;
    Expr x = next;
    for (; x.is("reshape") || x.is("put"); x = x.input(0)) {
      if (x.is("put")) puts.push_back(x);
    }
    if (!x.same_as(old)) return where(equal(status, 0), next, old);
    for (const Expr put : puts) {
      const Expr heeded = heeded_[put.value().key()], line = put.input(1);
      if (heeded && heeded.same_as(status)) continue;
      const Attrs& attrs = put.node().attrs;
      const Expr rows = take(put.input(0), maximum(line, 0), attrs.integer("axis"));
      next = apply("put", {reshape(next, put.shape()), where(equal(status, 0), -1, line), rows},
                   attrs);
    }
    return reshape(next, old.shape());
  }

 private:
  std::unordered_map<uint64_t, Expr> heeded_;  // by put
};

class Lowerer {
 public:
  Lowerer(const SupportsOp& supports_op, const LowerOptions& options) : options_(options) {
    supports_op_ = [this, &supports_op](const Node& node, const std::vector<TensorType>& inputs) {
      if (node.is("put")) return options_.has_runtime;
      if (node.is("check") || node.is("cond") || is_loop(node) || node.is("kernel")) return true;
      return supports_op(node, inputs);
    };
  }

  // The graph gains a last result, its status, if it adds to `faults`.
  Graph lower(const Graph& concrete, const Successions& guarded) {
    Graph graph = decomposed(concrete);
    if (std::any_of(graph.nodes.begin(), graph.nodes.end(), is_loop))
      graph = with_loops_shaped(graph);
    const bool is_done = std::none_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
      return node.is("check") || node.is("cond") || is_loop(node) || node.is("argwhere");
    });
    if (is_done) return graph;

    Builder builder(supports_op_, options_.fold);
    const Exprs parameters = parameters_like(builder, graph);
    Expr status;
    Guards guards;
    Exprs results = rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& inputs) {
      if (node.is("check")) return lower_check(node, inputs, status);
      if (node.is("cond")) return lower_cond(node, inputs, status);
      if (is_loop(node)) return lower_loop(builder, node, inputs, status);
      if (node.is("put") && node.attrs.flag("saves") && status && !guarded.empty()) {
        return guards.put(node, inputs, status);
      }
      if (node.is("argwhere")) return Exprs{argwhere_of_exact_count(inputs[0], node)};
      return builder.add(*node.op, inputs, node.attrs);
    });
    if (status) {
      for (const auto& [result, parameter] : guarded) {
        results[result] = guards.choose(results[result], parameters[parameter], status);
      }
      results.push_back(status);
    }
    return builder.finish(results);
  }

  std::vector<Fault> faults;

 private:
  Graph decomposed(const Graph& graph) const {
    Builder builder(supports_op_, options_.fold);
    const Exprs parameters = parameters_like(builder, graph);
    return builder.finish(rebuild(builder, graph, parameters, [&](const Node& n, const Exprs& in) {
      return options_.check_nan ? add_checking_constants_too(builder, n, in)
                                : builder.add(*n.op, in, n.attrs);
    }));
  }

  // Chooses the form of each loop, before its body is lowered. A check for NaN is made for each
  // node that `decomposed` meets, so with those the turns stay in the body.
  Graph with_loops_shaped(const Graph& graph) const {
    Builder builder(supports_op_, options_.fold);
    const auto translate = [&](const Node& node, const Exprs& inputs) {
      if (is_loop(node) && options_.has_runtime) {
        if (const RegionPtr body = body_with_puts(node)) {
          return builder.add(*node.op, inputs, node.attrs.with({"body", body}));
        }
      }
      if (node.is("loop") && options_.unrolls && !options_.check_nan) {
        return add_in_blocks(builder, node, inputs);
      }
      return builder.add(*node.op, inputs, node.attrs);
    };
    const Graph shaped =
        builder.finish(rebuild(builder, graph, parameters_like(builder, graph), translate));
    return options_.has_runtime ? shaped : with_whiles(shaped);
  }

  Graph with_whiles(const Graph& graph) const {
    const auto stays = [&](const Node& node, const std::vector<TensorType>& inputs) {
      return !node.is("loop") && supports_op_(node, inputs);
    };
    Builder builder(stays, options_.fold);
    return builder.finish(builder.inline_graph(graph, parameters_like(builder, graph)));
  }

  Exprs lower_check(const Node& node, const Exprs& inputs, Expr& status) {
    const std::string& message = node.attrs.text("message");
    faults.push_back({static_cast<ErrorKind>(node.attrs.integer("kind")),
                      node.origin ? text(*node.origin, ": ", message) : message});
    const Expr code = integer_scalar(inputs[1].builder(), faults.size(), DType::Int32);
    status = first_fault(status, where(any(inputs[1]), code, 0));
    return {inputs[0]};
  }

  Exprs lower_cond(const Node& node, const Exprs& inputs, Expr& status) {
    const size_t known_faults = faults.size(), count = node.outputs.size();
    Graph branches[] = {lower(*node.attrs.object<Graph>("then"), {}),
                        lower(*node.attrs.object<Graph>("else"), {})};
    const bool can_fail = faults.size() > known_faults;
    for (Graph& branch : branches) {
      if (!can_fail || branch.results.size() > count) continue;
      const int32_t clear = 0;
      branch.results.push_back(
          {branch.add({.op = &op_named("constant"),
                       .attrs = {{"value", Constant::copy_of({DType::Int32}, &clear)}}})});
    }
    Exprs outputs =
        inputs[0].builder().add("cond", inputs,
                                {{"then", std::make_shared<Graph>(std::move(branches[0]))},
                                 {"else", std::make_shared<Graph>(std::move(branches[1]))}});
    if (can_fail) status = first_fault(status, outputs[count]);
    outputs.resize(count);
    return outputs;
  }

  // A body that can fail carries its status out as one more carry, and stops the loop.
  Exprs lower_loop(Builder& outer, Node node, const Exprs& inputs, Expr& status) {
    const size_t carries = carry_count(node), known_faults = faults.size();
    node.attrs.set({"body", std::make_shared<Graph>(lower(*node.attrs.object<Graph>("body"), {}))});
    Builder body(supports_op_, options_.fold);
    OpenLoop loop(outer, body, node, inputs);
    if (faults.size() == known_faults) return loop.close();

    const Expr fault = loop.stacked.back(), earlier = loop.carry(scalar(outer, 0, DType::Int32));
    loop.stacked.pop_back();
    loop.has_status = true;
    Expr& continues = loop.predicate.inside;
    loop.next.push_back(continues ? fault : first_fault(earlier, fault));
    if (continues) continues = continues & equal(fault, 0);
    Exprs outputs = loop.close();
    status = first_fault(status, outputs[carries]);
    outputs.erase(outputs.begin() + carries);
    return outputs;
  }

  const LowerOptions& options_;
  SupportsOp supports_op_;
};

}  // namespace

Lowered lower(const Graph& concrete, const SupportsOp& supports_op, const LowerOptions& options) {
  Lowerer lowerer(supports_op, options);
  const std::optional<Graph> in_place = program_with_puts(concrete, options.assigned);
  Graph graph = lowerer.lower(in_place ? *in_place : concrete,
                              options.guards ? options.assigned : Successions{});
  if (in_place) graph = with_reads_first(graph);
  return {std::move(graph), std::move(lowerer.faults)};
}

}  // namespace mg
