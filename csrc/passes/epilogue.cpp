#include "passes/epilogue.h"

#include <algorithm>
#include <unordered_map>

#include "graph/op.h"
#include "passes/epilogue_activations.h"
#include "passes/rewriter.h"

namespace mg {
namespace {

using Names = std::initializer_list<std::string_view>;

bool is_product(const Node& node, Names other_ops) {
  return node.is("conv_nhwc") || node.is("matmul") || std::ranges::count(other_ops, node.name());
}

constexpr std::pair<const char*, double Ramp::*> kRampAttributes[] = {
    {"slope", &Ramp::slope}, {"offset", &Ramp::offset}, {"low", &Ramp::low},
    {"high", &Ramp::high},   {"shift", &Ramp::shift},   {"scale", &Ramp::scale}};

// A product, and what it has absorbed so far.
struct Chain {
  uint32_t product;
  Epilogue epilogue = {};
  Value bias = {}, residual = {}, factors = {};
};

class Gatherer {
 public:
  Gatherer(const Graph& source, SupportsEpilogue supports, Names other_ops)
      : source_(source),
        supports_(supports),
        other_ops_(other_ops),
        uses_(source.use_counts()),
        out_(source) {}

  Graph run() {
    for (uint32_t id = 0; id < source_.nodes.size(); ++id) find_chain(id);
    for (uint32_t id = 0; id < source_.nodes.size(); ++id) {
      const auto chain = chains_.find(id);
      copies_.push_back(chain == chains_.end() ? copy(source_.nodes[id])
                                               : fuse(chain->second, source_.nodes[id]));
    }
    return out_.finish(copied(source_.parameters), copied(source_.results));
  }

 private:
  // A chain stays when a longer one is found, since an activation's first ops may be one too.
  void find_chain(uint32_t id) {
    const Node& node = source_.nodes[id];
    if (is_product(node, other_ops_)) {
      chains_[id] = {id};
      if (node.inputs.size() > 2) chains_[id] = {id, {.bias = true}, node.inputs[2]};
      return;
    }
    const bool is_elementwise = node.op->traits & kElementwise;
    if (!is_elementwise && !node.is("reshape")) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = chains_.find(node.inputs[i].node);
      if (found == chains_.end() || uses_[found->first] != 1) continue;
      Chain chain = found->second;
      if (absorb(chain, node, i) && keep(id, chain)) return;
    }
    if (is_elementwise && node.outputs[0].rank() > 0) absorb_activation(id);
  }

  bool keep(uint32_t id, const Chain& chain) {
    if (!supports_(source_, source_.nodes[chain.product], chain.epilogue)) return false;
    chains_[id] = chain;
    return true;
  }

  // Grows `chain`, which ends at that input of `node`, by a reshape, an addition or a gate.
  bool absorb(Chain& chain, const Node& node, size_t input) const {
    const TensorType& result = node.outputs[0];
    const TensorType& type = source_.type(node.inputs[input]);
    if (node.is("reshape")) return result.rank() > 0 && result.shape.back() == type.shape.back();
    Epilogue& epilogue = chain.epilogue;
    if (node.is("multiply"))
      return result == type && absorb_gate(chain, node.inputs[1 - input], type);
    if (!node.is("add") || result != type || epilogue.residual) return false;
    const Value addend = node.inputs[1 - input];
    if (is_row_of(source_.type(addend), result) && !epilogue.bias && epilogue.activation.empty()) {
      chain.bias = addend;
      return epilogue.bias = true;
    }
    chain.residual = addend;
    epilogue.residual_is_late = !epilogue.activation.empty();
    return epilogue.residual = source_.type(addend).size() == result.size();
  }

  // Only another product's result, which is stored anyway, as in a gated feed-forward layer.
  bool absorb_gate(Chain& chain, Value gate, const TensorType& type) const {
    Epilogue& epilogue = chain.epilogue;
    if (!chains_.contains(gate.node) || source_.type(gate) != type || epilogue.residual ||
        !epilogue.activation.empty()) {
      return false;
    }
    chain.residual = gate;
    epilogue.activation = "gate";
    return epilogue.residual = epilogue.residual_is_late = true;
  }

  void absorb_activation(uint32_t id) {
    const auto found = find_activation(source_, id, uses_, [&](Value x) {
      const auto chain = chains_.find(x.node);
      return chain != chains_.end() && chain->second.epilogue.activation.empty();
    });
    if (!found || found->shares_operand) return;
    Chain chain = chains_.at(found->operand.node);
    chain.epilogue.activation = found->name;
    chain.epilogue.ramp = found->ramp;
    if (found->factors) chain.factors = *found->factors;
    keep(id, chain);
  }

  Value fuse(const Chain& chain, const Node& end) {
    const Epilogue& epilogue = chain.epilogue;
    Node node = source_.nodes[chain.product];
    const Shape shape = node.outputs[0].shape;
    node.inputs = copied({node.inputs[0], node.inputs[1]});
    const auto add_input = [&](Value input, const Shape& as) {
      node.inputs.push_back(out_.reshape(copied({input})[0], as));
    };
    if (epilogue.bias) add_input(chain.bias, {shape.back()});
    if (epilogue.residual) add_input(chain.residual, shape);
    if (epilogue.has_factors()) add_input(chain.factors, {shape.back()});
    node.attrs.set({"bias", epilogue.bias});
    node.attrs.set({"residual", epilogue.residual});
    node.attrs.set({"activation", std::string_view(epilogue.activation)});
    if (epilogue.residual_is_late) node.attrs.set({"residual_is_late", true});
    for (const auto& [name, member] : kRampAttributes) {
      if (!epilogue.activation.empty()) node.attrs.set({name, epilogue.ramp.*member});
    }
    return out_.reshape(out_.add(std::move(node)), end.outputs[0].shape);
  }

  // Absorbed nodes are copied too, and then dropped as unused.
  Value copy(Node node) {
    node.inputs = copied(node.inputs);
    return out_.add(std::move(node));
  }

  Values copied(Values values) const {
    for (Value& value : values) value.node = copies_[value.node].node;
    return values;
  }

  const Graph& source_;
  SupportsEpilogue supports_;
  Names other_ops_;
  std::vector<uint32_t> uses_;
  std::unordered_map<uint32_t, Chain> chains_;  // by their last node
  Rewriter out_;
  Values copies_;  // by source node
};

}  // namespace

Epilogue epilogue_of(const Node& product) {
  const Attrs& attrs = product.attrs;
  Epilogue epilogue{.bias = attrs.has("bias") ? attrs.flag("bias") : product.inputs.size() > 2,
                    .residual = attrs.flag("residual"),
                    .activation = attrs.has("activation") ? attrs.text("activation") : "",
                    .residual_is_late = attrs.flag("residual_is_late")};
  for (const auto& [name, member] : kRampAttributes) {
    if (attrs.has(name)) epilogue.ramp.*member = attrs.real(name);
  }
  return epilogue;
}

Graph gather_epilogues(Graph graph, SupportsEpilogue supports, Names other_ops) {
  const auto takes_one = [&](const Node& node) { return is_product(node, other_ops); };
  if (std::ranges::none_of(graph.nodes, takes_one)) return graph;
  return Gatherer(graph, supports, other_ops).run();
}

}  // namespace mg
