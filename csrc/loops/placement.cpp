#include "loops/placement.h"

#include <map>
#include <set>

namespace mg {
namespace {

// Hands out byte ranges, the tightest free one first.
class Arena {
 public:
  size_t size() const { return end_; }

  size_t take(size_t bytes) {
    if (auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [free_bytes, offset] = *fit;
      remove(offset);
      if (free_bytes > bytes) insert(offset + bytes, free_bytes - bytes);
      return offset;
    }
    const size_t offset = absorb_before(end_);
    end_ = offset + bytes;
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    size_t end = offset + bytes;
    if (by_offset_.contains(end)) end += remove(end);
    offset = absorb_before(offset);
    insert(offset, end - offset);
  }

 private:
  void insert(size_t offset, size_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.insert({bytes, offset});
  }

  size_t remove(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  // Removes the free range that ends at `offset`, if any, and returns where it began.
  size_t absorb_before(size_t offset) {
    auto range = by_offset_.lower_bound(offset);
    if (range == by_offset_.begin()) return offset;
    const auto [start, bytes] = *--range;
    if (start + bytes != offset) return offset;
    remove(start);
    return start;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

Values values_touched(const Graph& graph, const Task& task) {
  Values values;
  for (const Instruction& instruction : task.loop.code) {
    if (instruction.kind == Instruction::Kind::Load ||
        instruction.kind == Instruction::Kind::Store) {
      values.push_back(instruction.access.value);
    }
  }
  if (task.is_loop) return values;
  for (const Access& input : task.inputs) values.push_back(input.value);
  for (uint32_t i = 0; i < graph.nodes[task.node].outputs.size(); ++i) {
    values.push_back({task.node, i});
  }
  return values;
}

}  // namespace

void place_values(const Graph& graph, const Homes& homes, size_t alignment, Schedule& schedule) {
  const auto place = [&](Value value) -> Place& {
    return schedule.places[value.node][value.index];
  };
  for (const Node& node : graph.nodes) {
    const Place constant{Place::Kind::Constant, schedule.places.size()};
    schedule.places.emplace_back(node.outputs.size(), node.is("constant") ? constant : Place{});
  }
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    place(graph.parameters[i]) = {Place::Kind::Parameter, i};
  }
  for (size_t i = 0; i < graph.results.size(); ++i) {
    place(graph.results[i]) = {Place::Kind::Result, i};
  }

  std::vector<Values> born(schedule.tasks.size()), dying(schedule.tasks.size());
  std::unordered_map<uint64_t, size_t> last_task;
  for (size_t t = 0, wave = 0; t < schedule.tasks.size(); ++t) {
    if (!schedule.tasks[t].joins_previous) wave = t;
    for (Value value : values_touched(graph, schedule.tasks[t])) {
      if (auto home = homes.find(value.key()); home != homes.end()) value = home->second;
      if (place(value).kind != Place::Kind::Scratch) continue;
      if (last_task.insert_or_assign(value.key(), wave).second) born[wave].push_back(value);
    }
  }
  Arena arena;
  const auto bytes = [&](Value value) { return round_up(graph.type(value).nbytes(), alignment); };
  for (size_t t = 0; t < schedule.tasks.size(); ++t) {
    for (Value value : born[t]) {
      place(value).index = arena.take(bytes(value));
      dying[last_task[value.key()]].push_back(value);
    }
    for (Value value : dying[t]) arena.give_back(place(value).index, bytes(value));
  }
  schedule.scratch_bytes = arena.size();
  for (const auto& [key, home] : homes) place(Value::from_key(key)) = place(home);
}

}  // namespace mg
