// Orders a graph so that its puts and loops can overwrite their inputs.
#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/in_place.h"

namespace mg {
namespace {

// Nodes are sorted into rounds, at the end of which come those that overwrite something.
class Rounds {
 public:
  explicit Rounds(const Graph& graph)
      : graph_(graph), count_(graph.nodes.size()), memory_(count_), round_(count_) {
    for (uint32_t id = 0; id < count_; ++id) {
      const Node& node = graph.nodes[id];
      memory_[id] = node.is("reshape") ? memory_[node.inputs[0].node] : id;
    }
    place_early(place_early(std::vector<size_t>(count_)));
    delay_preparations();
  }

  size_t rank(uint32_t id) const { return 2 * round_[id] + overwrites(id); }

 private:
  bool overwrites(uint32_t id) const { return overwritten_input(graph_.nodes[id], 0).has_value(); }

  template <class Visit>
  void for_each_overwritten(const Node& node, Visit visit) const {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::optional<size_t> input = overwritten_input(node, i);
      if (input && node.outputs[i].nbytes() >= kLeastBytesInPlace) {
        visit(memory_[node.inputs[*input].node]);
      }
    }
  }

  // Takes and returns the last round in which each memory is read.
  std::vector<size_t> place_early(const std::vector<size_t>& read_until) {
    std::vector<size_t> last_read = read_until;
    for (uint32_t id = 0; id < count_; ++id) {
      const Node& node = graph_.nodes[id];
      size_t& round = round_[id];
      for (const Value input : node.inputs) {
        round = std::max(round, round_[input.node] + overwrites(input.node));
      }
      for_each_overwritten(node, [&](uint32_t old) { round = std::max(round, read_until[old]); });
      for (const Value input : node.inputs) {
        last_read[memory_[input.node]] = std::max(last_read[memory_[input.node]], round);
      }
    }
    return last_read;
  }

  // A value that passes from one round to another is stored whole. So what waits for no write, such
  // as the unpacking of weights, moves to the round that first uses it, and so does a broadcast.
  void delay_preparations() {
    constexpr size_t kNever = SIZE_MAX;
    std::vector<size_t> first_use(count_, kNever), overwritten_in(count_, kNever);
    for (uint32_t id = 0; id < count_; ++id) {
      for_each_overwritten(graph_.nodes[id], [&](uint32_t old) {
        overwritten_in[old] = std::min(overwritten_in[old], round_[id]);
      });
    }
    for (uint32_t id = count_; id-- > 0;) {
      const Node& node = graph_.nodes[id];
      const bool may_wait = round_[id] == 0 || node.is("broadcast_to");
      if (may_wait && !overwrites(id) && first_use[id] != kNever) {
        size_t latest = first_use[id];
        for (const Value input : node.inputs) {
          latest = std::min(latest, overwritten_in[memory_[input.node]]);
        }
        round_[id] = std::max(round_[id], latest);
      }
      for (const Value input : node.inputs) {
        first_use[input.node] = std::min(first_use[input.node], round_[id]);
      }
    }
  }

  const Graph& graph_;
  const uint32_t count_;
  std::vector<uint32_t> memory_;  // the node whose memory a reshape shares
  std::vector<size_t> round_;
};

}  // namespace

Graph with_reads_first(const Graph& graph) {
  const Rounds rounds(graph);
  std::vector<uint32_t> order(graph.nodes.size()), moved(order.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](uint32_t id) { return std::pair(rounds.rank(id), id); };
  std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return key(a) < key(b); });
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

}  // namespace mg
