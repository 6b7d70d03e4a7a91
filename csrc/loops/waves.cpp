#include "loops/waves.h"

#include <algorithm>
#include <numeric>

namespace mg {
namespace {

using Kind = Instruction::Kind;

// Of the values that are kept for longer, at each end.
constexpr size_t kMostHeldBytes = 64 << 20;

struct Links {
  std::vector<size_t> earlier, later;  // the tasks that write what it reads, and the reverse
  bool can_move = false;
  size_t read_bytes = 0, written_bytes = 0;  // that pass between it and other tasks
};

std::vector<Links> link(const Graph& graph, const Homes& homes, const FusionLimits& limits,
                        const std::vector<Task>& tasks) {
  const auto storage = [&](Value value) {
    const auto home = homes.find(value.key());
    return home == homes.end() ? value.key() : home->second.key();
  };
  const auto accessed = [&](const Task& task, Kind kind) {
    std::vector<uint64_t> keys;
    for (const Instruction& instruction : task.loop.code) {
      if (instruction.kind == kind) keys.push_back(storage(instruction.access.value));
    }
    if (!task.is_loop && kind == Kind::Load) {
      for (const Access& input : task.inputs) keys.push_back(storage(input.value));
    } else if (!task.is_loop) {
      const uint32_t count = graph.nodes[task.node].outputs.size();
      for (uint32_t i = 0; i < count; ++i) keys.push_back(storage({task.node, i}));
    }
    std::sort(keys.begin(), keys.end());
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    return keys;
  };
  std::unordered_map<uint64_t, std::vector<size_t>> writers;
  for (size_t t = 0; t < tasks.size(); ++t) {
    for (uint64_t key : accessed(tasks[t], Kind::Store)) writers[key].push_back(t);
  }
  std::vector<Links> links(tasks.size());
  for (size_t t = 0; t < tasks.size(); ++t) {
    const Loop& loop = tasks[t].loop;
    Links& own = links[t];
    own.can_move = tasks[t].is_loop && loop.row_axis == loop.shape.size() &&
                   element_count(loop.shape) <= limits.max_wave_loop;
    for (Kind kind : {Kind::Load, Kind::Store}) {
      for (uint64_t key : accessed(tasks[t], kind)) {
        const auto found = writers.find(key);
        if (found == writers.end()) continue;
        // What is written in parts, or overwritten, holds all its users in place.
        own.can_move &= found->second.size() == 1;
        (kind == Kind::Load ? own.read_bytes : own.written_bytes) +=
            graph.type(Value::from_key(key)).nbytes();
        if (kind == Kind::Store || found->second.size() > 1) continue;
        own.earlier.push_back(found->second[0]);
        links[found->second[0]].later.push_back(t);
      }
    }
  }
  return links;
}

}  // namespace

void gather_waves(const Graph& graph, const Homes& homes, const FusionLimits& limits,
                  std::vector<Task>& tasks) {
  const std::vector<Links> links = link(graph, homes, limits, tasks);
  // For each task, the number of its wave from that end, counted from 1, or else 0.
  std::vector<size_t> from_start(tasks.size()), from_end(tasks.size());
  const auto move = [&](size_t t, std::vector<size_t>& waves, const std::vector<size_t>& before,
                        size_t bytes, size_t& held) {
    size_t last = 0;
    for (size_t other : before) {
      if (waves[other] == 0) return;
      last = std::max(last, waves[other]);
    }
    if (!links[t].can_move || held + bytes > kMostHeldBytes) return;
    held += bytes;
    waves[t] = last + 1;
  };
  for (size_t t = 0, held = 0; t < tasks.size(); ++t) {
    move(t, from_start, links[t].earlier, links[t].written_bytes, held);
  }
  for (size_t t = tasks.size(), held = 0; t-- > 0;) {
    if (from_start[t] == 0) move(t, from_end, links[t].later, links[t].read_bytes, held);
  }

  const size_t middle = tasks.size() + 1;
  const auto rank = [&](size_t t) {
    return from_start[t] ? from_start[t] : from_end[t] ? 2 * middle - from_end[t] : middle;
  };
  std::vector<size_t> order(tasks.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return std::pair(rank(a), a) < std::pair(rank(b), b); });
  std::vector<Task> sorted;
  for (size_t i = 0; i < order.size(); ++i) {
    sorted.push_back(std::move(tasks[order[i]]));
    sorted.back().joins_previous =
        i > 0 && rank(order[i]) != middle && rank(order[i]) == rank(order[i - 1]);
  }
  tasks = std::move(sorted);
}

}  // namespace mg
