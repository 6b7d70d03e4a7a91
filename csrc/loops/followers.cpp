#include "loops/followers.h"

#include <algorithm>
#include <numeric>

#include "loops/loop_space.h"

namespace mg {
namespace {

using Kind = Instruction::Kind;

Values values_read(const Task& task) {
  Values values;
  for (const Access& input : task.inputs) values.push_back(input.value);
  for (const Instruction& instruction : task.loop.code) {
    if (instruction.kind == Kind::Load) values.push_back(instruction.access.value);
  }
  return values;
}

// The loop with its axes in the order of `value`'s, if it meets each element of that once.
std::optional<Loop> in_order_of(Loop loop, Value value, int64_t size) {
  const auto loads = [&](const Instruction& instruction) {
    return instruction.kind == Kind::Load && instruction.access.value == value;
  };
  if (std::count_if(loop.code.begin(), loop.code.end(), loads) != 1) return std::nullopt;
  const Access walk = std::find_if(loop.code.begin(), loop.code.end(), loads)->access;
  Ints order(loop.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return walk.strides[a] > walk.strides[b]; });
  loop.shape = permuted(loop.shape, order);
  if (element_count(loop.shape) != size ||
      permuted(walk.strides, order) != contiguous_strides(loop.shape)) {
    return std::nullopt;
  }
  for (Instruction& instruction : loop.code) {
    Ints& strides = instruction.access.strides;
    if (!strides.empty()) strides = permuted(strides, order);
  }
  return loop;
}

}  // namespace

void attach_followers(const Graph& graph, const Homes& homes, const FusionLimits& limits,
                      std::vector<Task>& tasks) {
  std::vector<size_t> reads(graph.nodes.size());  // by node
  for (Value result : graph.results) ++reads[result.node];
  for (const Task& task : tasks) {
    for (Value value : values_read(task)) ++reads[value.node];
  }
  // Such a value may be overwritten before the loop's turn.
  const auto shares_bytes = [&](Value value) { return homes.contains(value.key()); };

  std::unordered_map<uint64_t, size_t> unread;  // the task of each value that nothing has read yet
  std::vector<bool> has_moved(tasks.size());
  for (size_t t = 0; t < tasks.size(); ++t) {
    Task& task = tasks[t];
    const Values read = values_read(task);
    std::optional<size_t> last;
    for (Value value : read) {
      if (auto found = unread.extract(value.key())) last = std::max(last, {found.mapped()});
    }
    if (!task.is_loop) {
      const Value output{task.node, 0};
      if (!shares_bytes(output) && std::none_of(read.begin(), read.end(), shares_bytes)) {
        unread[output.key()] = t;
      }
      continue;
    }
    if (!last || task.loop.row_axis < task.loop.shape.size()) continue;
    Task& leader = tasks[*last];
    const Node& node = graph.nodes[leader.node];
    std::optional<Loop> loop = in_order_of(task.loop, {leader.node, 0}, node.outputs[0].size());
    if (!loop || node.outputs.size() > 1 || !limits.takes_follower(node, *loop)) continue;
    leader.loop = std::move(*loop);
    leader.is_output_needed = reads[leader.node] > 1;
    task = std::move(leader);
    has_moved[*last] = true;
  }
  std::vector<Task> left;
  for (size_t t = 0; t < tasks.size(); ++t) {
    if (!has_moved[t]) left.push_back(std::move(tasks[t]));
  }
  tasks = std::move(left);
}

}  // namespace mg
