#include "passes/patterns.h"

#include "graph/expr.h"

namespace mg {

#define MG_FAMILY(function) Patterns function();
#include "patterns.inc"
#undef MG_FAMILY

namespace {

const Patterns& all_patterns() {
  static const Patterns* instance = [] {
    auto* all = new Patterns;
#define MG_FAMILY(function) \
  for (const Pattern& pattern : function()) all->push_back(pattern);
#include "patterns.inc"
#undef MG_FAMILY
    return all;
  }();
  return *instance;
}

Expr first_rewrite(const Match& match) {
  for (const Pattern& pattern : all_patterns()) {
    if (!match.node.is(pattern.op)) continue;
    if (match.is_differentiated && !pattern.has_better_gradient) continue;
    const Expr found = pattern.rewrite(match);
    if (found && found.type() == match.node.outputs[0]) return found;
  }
  return {};
}

Graph rewritten(const Graph& graph, bool& has_matched) {
  const std::vector<uint32_t> source_uses = graph.use_counts();
  std::vector<uint32_t> uses;
  Builder builder;
  const Exprs parameters = parameters_like(builder, graph);
  return builder.finish(rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& in) {
    const Expr found = first_rewrite({node, in, uses});
    has_matched |= bool(found);
    Exprs outputs = found ? Exprs{found} : builder.add(*node.op, in, node.attrs);
    uses.resize(builder.node_count());
    uint32_t& count = uses[outputs[0].value().node];
    // An op that changes nothing hands its one use of its input to its own readers.
    if (count > 0 && !in.empty() && outputs[0].same_as(in[0])) --count;
    count += source_uses[&node - graph.nodes.data()];
    return outputs;
  }));
}

}  // namespace

Exprs recognised_for_gradient(const Exprs& outputs) {
  if (outputs.size() != 1) return outputs;
  const Expr x = outputs[0];
  if (x.is("reshape")) return {reshape(recognised_for_gradient({x.input(0)})[0], x.shape())};
  Exprs inputs;
  for (size_t i = 0; i < x.node().inputs.size(); ++i) inputs.push_back(x.input(i));
  // Nothing counts as shared: the gradient that is spared costs more than ops that are done twice.
  const Expr found = first_rewrite({x.node(), inputs, {}, true});
  return {found ? found : x};
}

Graph apply_patterns(Graph graph) {
  bool has_matched = false;
  graph = rewritten(graph, has_matched);
  // A match drops the small ops, so values that they shared may now be absorbed in turn.
  return has_matched ? rewritten(graph, has_matched) : std::move(graph);
}

}  // namespace mg
