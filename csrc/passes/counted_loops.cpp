#include "passes/counted_loops.h"

#include <algorithm>
#include <utility>

#include "graph/expr.h"

namespace mg {
namespace {

constexpr int64_t kMostTurnsInBlock = 32;
constexpr int64_t kMostNodesInBlock = 1024;
constexpr int64_t kMostBytesInBlock = 64 << 20;

// Per parameter of the body, whether the wanted outputs need it. The carries that they need are
// added to `wanted`.
std::vector<bool> needed_parameters(const Node& loop, std::vector<bool>& wanted) {
  const RegionPtr body = loop.attrs.object<Graph>("body");
  std::vector<bool> live;
  for (bool grew = true; std::exchange(grew, false);) {
    Values roots;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) roots.push_back(body->results[i]);
    }
    live = body->live_nodes(roots);
    for (size_t i = 0; i < carry_count(loop); ++i) {
      if (!wanted[i] && live[body->parameters[i].node]) wanted[i] = grew = true;
    }
  }
  std::vector<bool> needed;
  for (size_t i = 0; i < body->parameters.size(); ++i) {
    needed.push_back(i < carry_count(loop) ? wanted[i] : live[body->parameters[i].node]);
  }
  return needed;
}

int64_t turns_in_block(const Node& loop) {
  int64_t nodes = 1, bytes = 1;
  for (const Node& node : loop.attrs.object<Graph>("body")->nodes) {
    // Each of these is a step of its own, which no block would save.
    if (!regions_of(node).empty() || node.is("kernel") || (node.op->traits & kHostFallback))
      return 1;
    // Turns in one graph would share the weights, unpacked.
    if (node.is("quantized_matmul")) return 1;
    if (node.inputs.empty()) continue;
    ++nodes;
    for (const TensorType& type : node.outputs) bytes += type.nbytes();
  }
  const int64_t length = loop.attrs.integer("length");
  const int64_t most = std::clamp<int64_t>(
      std::min(kMostNodesInBlock / nodes, kMostBytesInBlock / bytes), 1, kMostTurnsInBlock);
  if (length <= most) return length;
  for (int64_t turns = most; turns > most / 2; --turns) {
    if (length % turns == 0) return turns;
  }
  return most;
}

// The same loop over some of its rows.
OpenLoop part_of(OpenLoop loop, int64_t first, int64_t count) {
  loop.length = count;
  for (auto& [outside, inside] : loop.sliced) outside = slice(outside, 0, first, count);
  return loop;
}

// `turns` divides the length.
Exprs add_blocks(const OpenLoop& loop, int64_t turns) {
  Builder body;
  body.origin = loop.outer.origin;
  OpenLoop blocks(loop.outer, body), block(body, loop.body);
  blocks.length = loop.length / turns;
  block.length = turns;
  blocks.reverse = block.reverse = loop.reverse;
  block.next = loop.next;
  block.stacked = loop.stacked;
  for (const auto& [x, inside] : loop.carries) block.carries.push_back({blocks.carry(x), inside});
  for (const auto& [x, inside] : loop.sliced) {
    Shape shape = x.shape();
    shape[0] = turns;
    shape.insert(shape.begin(), blocks.length);
    block.sliced.push_back({blocks.slice(reshape(x, shape)), inside});
  }
  for (const auto& [x, inside] : loop.captures) {
    block.captures.push_back({blocks.capture(x), inside});
  }
  const Exprs results = block.unroll();
  blocks.next.assign(results.begin(), results.begin() + loop.next.size());
  blocks.stacked.assign(results.begin() + loop.next.size(), results.end());
  Exprs outputs = blocks.close();
  for (size_t i = loop.next.size(); i < outputs.size(); ++i) {
    Shape shape(outputs[i].shape().begin() + 1, outputs[i].shape().end());
    shape[0] = loop.length;
    outputs[i] = reshape(outputs[i], shape);
  }
  return outputs;
}

}  // namespace

std::unordered_set<uint64_t> needed_values(const Graph& graph) {
  std::unordered_set<uint64_t> needed;
  for (const Value result : graph.results) needed.insert(result.key());
  for (uint32_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    std::vector<bool> wanted;
    for (uint32_t i = 0; i < node.outputs.size(); ++i) {
      wanted.push_back(needed.contains(Value{id, i}.key()));
    }
    if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) continue;
    const std::vector<bool> reads =
        node.is("loop") ? needed_parameters(node, wanted) : std::vector(node.inputs.size(), true);
    for (size_t i = 0; i < reads.size(); ++i) {
      if (reads[i]) needed.insert(node.inputs[i].key());
    }
    for (uint32_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) needed.insert(Value{id, i}.key());
    }
  }
  return needed;
}

Exprs add_needed_part(Builder& outer, const Node& loop, const Exprs& inputs,
                      const std::function<bool(uint32_t output)>& is_needed,
                      const std::function<Graph(const Graph&)>& rewrite_body) {
  // A carry that is not needed stays as it is, and another output is not stacked.
  const size_t carries = carry_count(loop);
  Graph graph = *loop.attrs.object<Graph>("body");
  const Values all = std::exchange(graph.results, {});
  for (uint32_t i = 0; i < all.size(); ++i) {
    if (is_needed(i) || i < carries) {
      graph.results.push_back(is_needed(i) ? all[i] : graph.parameters[i]);
    }
  }
  Node part = loop;
  part.attrs.set({"body", std::make_shared<Graph>(rewrite_body(graph.pruned()))});
  Builder body;
  const Exprs added = OpenLoop(outer, body, part, inputs).close();
  Exprs outputs;
  for (uint32_t i = 0, next = 0; i < all.size(); ++i) {
    outputs.push_back(is_needed(i) || i < carries ? added[next++]
                                                  : full(outer, loop.outputs[i], 0));
  }
  return outputs;
}

Exprs add_in_blocks(Builder& outer, const Node& node, const Exprs& inputs) {
  const int64_t turns = turns_in_block(node);
  const auto is_full = [](const TensorType& type) { return type.rank() >= kMaxRank; };
  if (turns == 1 || std::any_of(node.outputs.begin(), node.outputs.end(), is_full) ||
      std::any_of(inputs.begin(), inputs.end(), [&](Expr x) { return is_full(x.type()); })) {
    return outer.add(*node.op, inputs, node.attrs);
  }
  Builder body;
  OpenLoop loop(outer, body, node, inputs);
  const int64_t rest = loop.length % turns, most = loop.length - rest;
  if (loop.length == turns) return loop.unroll();
  Exprs outputs = add_blocks(part_of(loop, loop.reverse ? rest : 0, most), turns);
  if (rest == 0) return outputs;

  for (size_t i = 0; i < loop.next.size(); ++i) loop.carries[i].outside = outputs[i];
  const Exprs last = part_of(loop, loop.reverse ? 0 : most, rest).unroll();
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = i < loop.next.size() ? last[i]
                 : loop.reverse       ? concatenate({last[i], outputs[i]}, 0)
                                      : concatenate({outputs[i], last[i]}, 0);
  }
  return outputs;
}

}  // namespace mg
