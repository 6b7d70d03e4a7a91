#include "passes/patterns.h"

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

Exprs translate(Builder& builder, const Match& match, bool& has_matched) {
  for (const Pattern& pattern : all_patterns()) {
    if (!match.node.is(pattern.op)) continue;
    const Expr found = pattern.rewrite(match);
    if (!found || found.type() != match.node.outputs[0]) continue;
    has_matched = true;
    return {found};
  }
  return builder.add(*match.node.op, match.inputs, match.node.attrs);
}

Graph rewritten(const Graph& graph, bool& has_matched) {
  const std::vector<uint32_t> source_uses = graph.use_counts();
  std::vector<uint32_t> uses;
  Builder builder;
  const Exprs parameters = parameters_like(builder, graph);
  return builder.finish(rebuild(builder, graph, parameters, [&](const Node& node, const Exprs& in) {
    Exprs outputs = translate(builder, {node, in, uses}, has_matched);
    uses.resize(builder.node_count());
    uses[outputs[0].value().node] += source_uses[&node - graph.nodes.data()];
    return outputs;
  }));
}

}  // namespace

Graph apply_patterns(Graph graph) {
  bool has_matched = false;
  graph = rewritten(graph, has_matched);
  // A match drops the small ops, so values that they shared may now be absorbed in turn.
  return has_matched ? rewritten(graph, has_matched) : std::move(graph);
}

}  // namespace mg
