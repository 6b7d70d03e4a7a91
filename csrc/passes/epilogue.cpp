#include "passes/epilogue.h"

#include <algorithm>
#include <unordered_map>

#include "graph/op.h"
#include "passes/rewriter.h"

namespace mg {
namespace {

bool is_product(const Node& node) { return node.is("conv_nhwc") || node.is("matmul"); }

// A product, and what it has absorbed so far.
struct Chain {
  uint32_t product;
  Epilogue epilogue;
  Values inputs;
};

class Gatherer {
 public:
  Gatherer(const Graph& source, SupportsEpilogue supports)
      : source_(source), supports_(supports), uses_(source.use_counts()), out_(source) {}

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
  void find_chain(uint32_t id) {
    const Node& node = source_.nodes[id];
    if (is_product(node)) {
      chains_[id] = {id, epilogue_of(node), node.inputs};
      return;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = chains_.find(node.inputs[i].node);
      if (found == chains_.end() || uses_[found->first] != 1) continue;
      Chain chain = found->second;
      if (!absorb(chain, node, i)) continue;
      chains_.erase(found);
      chains_[id] = std::move(chain);
      return;
    }
  }

  // Grows `chain`, which ends at that input of `node`, by `node`.
  bool absorb(Chain& chain, const Node& node, size_t input) const {
    const TensorType& type = source_.type(node.inputs[input]);
    const TensorType& result = node.outputs[0];
    Epilogue& epilogue = chain.epilogue;
    if (!epilogue.activation.empty()) return false;
    if (node.is("reshape")) return result.rank() > 0 && result.shape.back() == type.shape.back();
    if (result != type || !(node.op->traits & kElementwise)) return false;
    if (node.inputs.size() == 1) {
      epilogue.activation = node.name();
    } else if (!node.is("add") || !absorb_addend(chain, node.inputs[1 - input], type)) {
      return false;
    }
    return supports_(source_, source_.nodes[chain.product], epilogue);
  }

  bool absorb_addend(Chain& chain, Value addend, const TensorType& result) const {
    const TensorType& type = source_.type(addend);
    const int64_t columns = result.shape.back();
    const bool is_row = type.size() == columns && type.rank() > 0 && type.shape.back() == columns;
    if (chain.epilogue.residual) return false;
    if (is_row && !chain.epilogue.bias) {
      chain.epilogue.bias = true;
    } else if (type.size() == result.size()) {
      chain.epilogue.residual = true;
    } else {
      return false;
    }
    chain.inputs.push_back(addend);
    return true;
  }

  Value fuse(const Chain& chain, const Node& end) {
    const Epilogue& epilogue = chain.epilogue;
    Node node = source_.nodes[chain.product];
    const Shape& shape = node.outputs[0].shape;
    node.inputs = copied(chain.inputs);
    if (epilogue.bias) {
      Value& bias = node.inputs[epilogue.bias_input()];
      bias = out_.reshape(bias, {shape.back()});
    }
    if (epilogue.residual) node.inputs.back() = out_.reshape(node.inputs.back(), shape);
    node.attrs.set({"residual", epilogue.residual});
    node.attrs.set({"activation", std::string_view(epilogue.activation)});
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
  std::vector<uint32_t> uses_;
  std::unordered_map<uint32_t, Chain> chains_;  // by their last node
  Rewriter out_;
  Values copies_;  // by source node
};

}  // namespace

Epilogue epilogue_of(const Node& product) {
  const bool residual = product.attrs.flag("residual");
  return {.bias = product.inputs.size() > (residual ? 3u : 2u),
          .residual = residual,
          .activation = product.attrs.has("activation") ? product.attrs.text("activation") : ""};
}

Graph gather_epilogues(Graph graph, SupportsEpilogue supports) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_product)) return graph;
  return Gatherer(graph, supports).run();
}

}  // namespace mg
