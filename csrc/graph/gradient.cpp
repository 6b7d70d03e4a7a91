#include "graph/gradient.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/expr.h"
#include "graph/gradient_parts.h"

namespace mg {
namespace {

[[noreturn]] void refuse(const Node& node, std::string_view reason) {
  fail(ErrorKind::Value, "gradients: ", node.origin ? text(*node.origin) : text(node.name()), " ",
       reason);
}

bool has_gradient(const Node& node) {
  if (node.is("while")) return node.attrs.has("trips");
  return node.op->gradient || node.op->decompose || node.op->simplify;
}

[[noreturn]] void refuse_missing(const Node& node) {
  refuse(node, node.is("while") ? "has no gradient; use fori_loop with bounds that are not tensors"
                                : "has no gradient");
}

// Intermediates of 16 bits would overflow or cancel where the gradient itself does not.
Exprs input_gradients(Vjp& vjp) {
  const auto rule = vjp.op.gradient ? vjp.op.gradient : differentiate_decomposition;
  const bool widens = !vjp.op.gradient || (vjp.op.traits & kElementwise);
  return widens && !(vjp.op.traits & kKeepsPrecision) ? in_compute_type(vjp, rule) : rule(vjp);
}

class Backward {
 public:
  Backward(Builder& builder, const Exprs& watched) : builder_(builder) {
    for (const Expr& source : watched) {
      first_ = std::min(first_, source.value().node);
      varying_.insert(source.value().node);
    }
    for (uint32_t id = first_; id < builder.node_count(); ++id) {
      const Node& node = builder.node(id);
      if (!node.is("stop_gradient") &&
          std::any_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return varies(v); })) {
        varying_.insert(id);
      }
    }
  }

  void accumulate(Expr target, Expr grad) {
    if (!grad || !varies(target.value())) return;
    if (is_complex(grad.dtype()) && !is_complex(target.dtype())) grad = apply("real", grad);
    // 16-bit gradients are added up in float32, and rounded when their node has its turn.
    const DType wide = compute_type(target.dtype());
    grad = sum_to(grad.dtype() == target.dtype() ? grad : cast(grad, wide), target.shape());
    Expr& slot = slot_of(target);
    slot = slot ? widened(slot) + widened(grad) : grad;
  }

  // Latest node first, so that each has all of its gradient when its turn comes.
  void run() {
    const OriginPtr outer = builder_.origin;
    for (auto& [id, grads] : grads_) {  // a step adds only earlier nodes
      for (uint32_t i = 0; i < grads.size(); ++i) {
        const Expr output(&builder_, {id, i});
        add_parts(output);
        if (grads[i]) grads[i] = cast(grads[i], output.dtype());
      }
      const Expr x(&builder_, {id, 0});
      if (is_part(x) && varies(x.input(0).value()) &&
          parts_[x.input(0).value().key()].add(x, grads[0])) {
        slot_of(x.input(0));
      } else {
        step(id, grads);
      }
    }
    builder_.origin = outer;
  }

  Expr gradient_of(Expr source) const {
    const auto found = grads_.find(source.value().node);
    return found == grads_.end() ? full_like(source, 0) : found->second[0];
  }

 private:
  bool varies(Value value) const {
    return varying_.contains(value.node) &&
           is_inexact(builder_.node(value.node).outputs[value.index].dtype);
  }

  // Asking for it gives the node a turn.
  Expr& slot_of(Expr target) {
    Exprs& slots = grads_[target.value().node];
    slots.resize(target.node().outputs.size());
    return slots[target.value().index];
  }

  void add_parts(Expr whole) {
    const auto found = parts_.extract(whole.value().key());
    if (!found) return;
    if (const Expr all = found.mapped().gradient_of(whole)) return accumulate(whole, all);
    for (const auto& [part, grad] : found.mapped().parts) step(part.value().node, {grad});
  }

  void step(uint32_t id, Exprs grads) {
    const Node& node = builder_.node(id);
    Exprs inputs, outputs;
    std::vector<bool> needs;
    for (Value input : node.inputs) {
      inputs.emplace_back(&builder_, input);
      needs.push_back(varies(input));
    }
    if (std::find(needs.begin(), needs.end(), true) == needs.end()) return;
    if (node.origin) {
      builder_.origin = std::make_shared<Origin>(
          Origin{"gradient of " + node.origin->op, node.origin->name, node.origin->source});
    }
    for (uint32_t i = 0; i < grads.size(); ++i) {
      outputs.emplace_back(&builder_, Value{id, i});
      if (!grads[i]) grads[i] = full_like(outputs[i], 0);
    }
    Vjp vjp{builder_, *node.op, inputs, node.attrs, outputs, grads, needs};
    const Exprs results = input_gradients(vjp);
    for (size_t i = 0; i < results.size(); ++i) accumulate(inputs[i], results[i]);
  }

  Builder& builder_;
  uint32_t first_ = UINT32_MAX;
  std::unordered_set<uint32_t> varying_;
  std::map<uint32_t, Exprs, std::greater<>> grads_;
  std::unordered_map<uint64_t, WaitingParts> parts_;  // by the whole's Value::key()
};

// Per node, whether `sources` reach it. `differentiably` follows only inexact values.
std::vector<bool> reached_from(const Graph& graph, const Values& sources, bool differentiably) {
  std::vector<bool> reached(graph.nodes.size());
  for (Value source : sources) reached[source.node] = true;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.is("stop_gradient") || node.is("shape") || node.is("extent")) continue;
    for (Value input : node.inputs) {
      if (reached[input.node] && (!differentiably || is_inexact(graph.type(input).dtype))) {
        reached[id] = true;
      }
    }
  }
  return reached;
}

}  // namespace

Expr watch(Expr x) { return apply("watch", x); }

Exprs backpropagate(const Exprs& outputs, const Exprs& grads, const Exprs& watched) {
  if (watched.empty()) return {};
  Backward backward(watched[0].builder(), watched);
  for (size_t i = 0; i < outputs.size(); ++i) backward.accumulate(outputs[i], grads[i]);
  backward.run();
  Exprs results;
  for (const Expr& source : watched) results.push_back(backward.gradient_of(source));
  return results;
}

Exprs differentiate(Vjp& vjp, const std::function<Exprs(const Exprs&)>& forward) {
  Exprs inputs = vjp.inputs, watched;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (vjp.needs[i]) watched.push_back(inputs[i] = watch(inputs[i]));
  }
  const Exprs grads = backpropagate(forward(inputs), vjp.grads, watched);
  Exprs results(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (vjp.needs[i]) results[i] = grads[next++];
  }
  return results;
}

Exprs differentiate_decomposition(Vjp& vjp) {
  std::vector<TensorType> types;
  for (const Expr& output : vjp.outputs) types.push_back(output.type());
  return differentiate(vjp, [&](const Exprs& inputs) {
    Call call{vjp.builder, vjp.op, inputs, vjp.attrs, types};
    Exprs outputs = vjp.op.decompose ? vjp.op.decompose(call) : Exprs{};
    if (outputs.empty()) refuse_missing(vjp.output().node());
    return outputs;
  });
}

Exprs in_compute_type(Vjp& vjp, const std::function<Exprs(Vjp&)>& rule) {
  const auto is_narrow = [](const Expr& x) { return is_half(x.dtype()); };
  if (std::none_of(vjp.inputs.begin(), vjp.inputs.end(), is_narrow)) return rule(vjp);
  Exprs inputs = vjp.inputs, grads = vjp.grads;
  for (Expr& input : inputs) input = widened(input);
  for (Expr& grad : grads) grad = widened(grad);
  const Exprs outputs = vjp.builder.add(vjp.op, inputs, vjp.attrs);
  Vjp wide{vjp.builder, vjp.op, inputs, vjp.attrs, outputs, grads, vjp.needs};
  return rule(wide);
}

void check_differentiable(const Graph& recorded, Value loss, const Values& sources) {
  const std::vector<bool> varies = reached_from(recorded, sources, true);
  std::vector<bool> wanted(recorded.nodes.size());
  wanted[loss.node] = true;
  for (size_t id = loss.node + 1; id-- > 0;) {
    const Node& node = recorded.nodes[id];
    if (!wanted[id] || node.is("stop_gradient")) continue;
    for (Value input : node.inputs) {
      if (!is_inexact(recorded.type(input).dtype)) continue;
      if (varies[input.node] && !has_gradient(node)) refuse_missing(node);
      wanted[input.node] = true;
    }
  }
  for (Value source : sources) {
    if (wanted[source.node]) continue;
    // Zeros would hide a mistake if the loss does depend on it, but only through integers.
    const std::vector<bool> reached = reached_from(recorded, {source}, false);
    if (!reached[loss.node]) continue;
    const std::vector<bool> live = recorded.live_nodes({loss});
    for (size_t id = source.node; id <= loss.node; ++id) {
      const Node& node = recorded.nodes[id];
      if (live[id] && reached[id] && !is_inexact(node.outputs.back().dtype)) refuse_missing(node);
    }
  }
}

}  // namespace mg
