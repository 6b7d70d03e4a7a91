#include "loops/rolling.h"

#include <algorithm>
#include <cstdlib>

#include "loops/loop_space.h"

namespace mg {
namespace {

constexpr size_t kFewestTurns = 4, kMostRolledAxes = 8;
constexpr int64_t kLargestRolled = 1 << 30;

class Roller {
 public:
  explicit Roller(const Homes& homes) : homes_(homes) {}

  // False if nothing has changed.
  bool roll_once(std::vector<Task>& tasks) const {
    size_t kept = 0;
    for (size_t first = 0; first < tasks.size(); ++kept) {
      const size_t turns = count_turns(tasks, first);
      if (turns > 1) add_axis(tasks[first].loop, tasks[first + 1].loop, turns);
      if (kept != first) tasks[kept] = std::move(tasks[first]);
      first += turns;
    }
    const bool has_changed = kept < tasks.size();
    tasks.resize(kept);
    return has_changed;
  }

 private:
  using Kind = Instruction::Kind;

  static bool is_in_memory(const Instruction& i) {
    return i.kind == Kind::Load || i.kind == Kind::Store;
  }

  Value home_of(const Instruction& instruction) const {
    const auto home = homes_.find(instruction.access.value.key());
    return home == homes_.end() ? instruction.access.value : home->second;
  }

  bool are_alike(const Instruction& a, const Instruction& b) const {
    return a.kind == b.kind && a.dtype == b.dtype && a.op == b.op && a.bits == b.bits &&
           a.arguments == b.arguments && a.access.strides == b.access.strides &&
           (!is_in_memory(a) || home_of(a) == home_of(b));
  }

  // Whether `task` is that turn of the run which `first` and `second` begin.
  bool is_turn(const Task& task, int64_t turn, const Loop& first, const Loop& second) const {
    const Loop& loop = task.loop;
    if (!task.is_loop || loop.shape != first.shape || loop.row_axis != first.row_axis ||
        loop.code.size() != first.code.size()) {
      return false;
    }
    for (size_t i = 0; i < loop.code.size(); ++i) {
      const int64_t start = first.code[i].access.offset;
      if (!are_alike(loop.code[i], first.code[i]) ||
          loop.code[i].access.offset != start + turn * (second.code[i].access.offset - start)) {
        return false;
      }
    }
    return true;
  }

  // Whether each stored value is touched by one instruction only.
  bool has_private_stores(const Loop& loop) const {
    for (const Instruction& store : loop.code) {
      if (store.kind != Kind::Store) continue;
      for (const Instruction& other : loop.code) {
        if (&other != &store && is_in_memory(other) && home_of(other) == home_of(store)) {
          return false;
        }
      }
    }
    return true;
  }

  // Whether so many turns, `step` apart, store to different elements.
  static bool stays_apart(const Shape& shape, const Ints& strides, int64_t step, int64_t turns) {
    std::vector<std::pair<int64_t, int64_t>> axes = {{std::abs(step), turns}};
    for (size_t d = 0; d < shape.size(); ++d) {
      if (strides[d] != 0) axes.emplace_back(std::abs(strides[d]), shape[d]);
    }
    std::sort(axes.begin(), axes.end());
    int64_t reach = 0;
    for (const auto& [stride, extent] : axes) {
      if (stride <= reach) return false;
      reach += stride * (extent - 1);
    }
    return true;
  }

  // 1 unless a run starts at this task.
  size_t count_turns(const std::vector<Task>& tasks, size_t start) const {
    if (start + kFewestTurns > tasks.size() || !tasks[start].is_loop) return 1;
    const Loop &first = tasks[start].loop, &second = tasks[start + 1].loop;
    if (first.shape.size() >= kMostRolledAxes || !is_turn(tasks[start + 1], 1, first, second) ||
        !has_private_stores(first)) {
      return 1;
    }
    const auto is_allowed = [&](int64_t turns) {
      for (size_t i = 0; i < first.code.size(); ++i) {
        const Access& access = first.code[i].access;
        const int64_t step = second.code[i].access.offset - access.offset;
        if (first.code[i].kind == Kind::Store &&
            !stays_apart(first.shape, access.strides, step, turns)) {
          return false;
        }
      }
      return element_count(first.shape) * turns <= kLargestRolled;
    };
    size_t turns = 1;
    while (start + turns < tasks.size() && is_turn(tasks[start + turns], turns, first, second) &&
           is_allowed(turns + 1)) {
      ++turns;
    }
    return turns < kFewestTurns ? 1 : turns;
  }

  // The axis goes where it keeps the last store in order.
  static void add_axis(Loop& loop, const Loop& second, int64_t turns) {
    const Access& stored = loop.code.back().access;
    const int64_t step = std::abs(second.code.back().access.offset - stored.offset);
    size_t axis = 0;
    while (axis < loop.row_axis && std::abs(stored.strides[axis]) > step) ++axis;
    for (size_t i = 0; i < loop.code.size(); ++i) {
      Access& access = loop.code[i].access;
      if (!has_access(loop.code[i])) continue;
      access.strides.insert(access.strides.begin() + axis,
                            second.code[i].access.offset - access.offset);
    }
    loop.shape.insert(loop.shape.begin() + axis, turns);
    ++loop.row_axis;
    merge_axes(loop);
  }

  const Homes& homes_;
};

}  // namespace

void roll_loops(const Homes& homes, std::vector<Task>& tasks) {
  while (Roller(homes).roll_once(tasks)) {
  }
}

}  // namespace mg
