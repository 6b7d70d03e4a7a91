// Nodes are visited from last to first, so all uses of a value are known when its turn comes. It is
// then computed inside the loops that use it, or computed and stored by the first of them to run,
// or given a loop of its own. Tasks are made in reverse running order, and a value only ever moves
// to the first task that needs it, so no cycle can form.
#include "loops/fusion.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "graph/cancellation.h"
#include "graph/constant.h"
#include "loops/followers.h"
#include "loops/fusion_facts.h"
#include "loops/fusion_group.h"
#include "loops/placement.h"
#include "loops/rolling.h"
#include "loops/waves.h"

namespace mg {
namespace {

using Kind = Instruction::Kind;

// In simple operations: a load, and what is always computed again.
constexpr int kLoadCost = 3, kRecomputedCost = 6;
constexpr size_t kMostSiblings = 4, kSearchedSources = 16;
constexpr int kSearchedStages = 8;
constexpr int64_t kLargeOperand = 1 << 14, kGreatShrinking = 16;
constexpr int64_t kSmallLoop = 1024;   // repeating work here costs less than another loop
constexpr size_t kSearchedNodes = 64;  // how far back the two bounded searches look

// Stages are numbered as they are made: a higher one runs earlier.
struct Stage {
  Task task;
  Group group;
  bool is_dropped = false;
  // Of a loop that was made just to store values: those nodes, and how it walks each.
  std::vector<uint32_t> siblings = {};
  Access all = {};
};

struct Use {
  int stage;
  int term;
};

// What later nodes ask of one value.
struct Demand {
  std::vector<Use> uses;  // terms that may yet compute it
  bool is_stored = false;
  // The stages that read it from memory, whatever is decided.
  int first_reader = -1;
  int last_reader = INT32_MAX;
  // Its last slice_update or scatter: the stage that writes the update. The next stage copies the
  // rest.
  int update_stage = -1;
};

class Scheduler {
 public:
  Scheduler(const Graph& graph, const FusionLimits& limits)
      : graph_(graph), limits_(limits), facts_(gather_facts(graph)) {
    for (const Node& node : graph.nodes) demands_.emplace_back(node.outputs.size());
  }

  Schedule run() {
    claim_results();
    for (uint32_t id = static_cast<uint32_t>(graph_.nodes.size()); id-- > 0;) visit(id);
    Schedule schedule;
    for (; !stages_.empty(); stages_.pop_back()) {
      Stage& stage = stages_.back();
      if (stage.is_dropped) continue;
      if (stage.task.is_loop) stage.task.loop = stage.group.finish();
      schedule.tasks.push_back(std::move(stage.task));
    }
    roll_loops(homes_, schedule.tasks);
    if (limits_.takes_follower) attach_followers(graph_, homes_, limits_, schedule.tasks);
    if (limits_.max_wave_loop) gather_waves(graph_, homes_, limits_, schedule.tasks);
    place_values(graph_, homes_, limits_.alignment, schedule);
    return schedule;
  }

 private:
  Role role(Value value) const { return facts_[value.node].role; }
  bool is_leaf(Value value) const {
    return role(value) == Role::Leaf || role(value) == Role::Literal;
  }
  Value source(Value value) const {
    return role(value) == Role::Alias ? facts_[value.node].source : value;
  }
  Demand& demand(Value value) { return demands_[value.node][value.index]; }
  Group& group(int stage) { return stages_[stage].group; }
  Access access_of(Use use) { return group(use.stage)[use.term].instruction.access; }

  // A result that is an alias has its source stored straight into it, unless that is taken.
  void claim_results() {
    for (Value result : graph_.results) demand(result).is_stored = true;
    for (Value result : graph_.results) {
      const Value from = source(result);
      if (is_leaf(from) || demand(from).is_stored) continue;
      homes_[from.key()] = result;
      demand(from).is_stored = true;
      demand(result).is_stored = false;
    }
    for (Value result : graph_.results) demand(source(result)).last_reader = -1;
  }

  void visit(uint32_t id) {
    check_cancelled();
    bool is_needed = false;
    for (uint32_t i = 0; i < demands_[id].size(); ++i) {
      update_in_place({id, i});
      is_needed |= demands_[id][i].is_stored || !demands_[id][i].uses.empty();
    }
    if (!is_needed) return;
    switch (facts_[id].role) {
      case Role::Leaf:
      case Role::Literal: break;
      case Role::Alias: copy(id, graph_.nodes[id].inputs[0]); break;
      case Role::View:
      case Role::Iota: visit_view(id); break;
      case Role::Elementwise:
      case Role::Reduction: visit_computed(id); break;
      case Role::Concatenate: visit_concatenate(id); break;
      case Role::SliceUpdate: visit_slice_update(id); break;
      case Role::Whole: visit_whole(id); break;
    }
    demands_[id] = {};
  }

  int add_loop(uint32_t id, const Shape& shape) {
    stages_.push_back({{.is_loop = true, .node = id}, Group(shape)});
    return static_cast<int>(stages_.size()) - 1;
  }

  void read_stored(Value value, int stage) {
    Demand& wanted = demand(value);
    wanted.is_stored = true;
    wanted.first_reader = std::max(wanted.first_reader, stage);
    wanted.last_reader = std::min(wanted.last_reader, stage);
  }

  int request(int stage, Value value, Access access, bool is_reduced = false) {
    access.value = value = source(value);
    const DType dtype = graph_.type(value).dtype;
    bool is_new = false;
    const int term = group(stage).term_for(std::move(access), dtype, is_new);
    group(stage)[term].is_reduced |= is_reduced;
    if (is_new && role(value) == Role::Literal) {
      group(stage).define(term, Kind::Literal);
      std::memcpy(&group(stage)[term].instruction.bits, constant_of(graph_, value)->bytes().get(),
                  itemsize(dtype));
    } else if (is_new) {
      demand(value).uses.push_back({stage, term});
    }
    return term;
  }

  void store(Use use, uint32_t id, Access access) {
    access.value = {id, 0};
    group(use.stage).store(use.term, std::move(access));
  }

  // A loop that stores all of `from` as the node's value.
  Use copy(uint32_t id, Value from) {
    const int stage = add_loop(id, graph_.nodes[id].outputs[0].shape);
    const Access all = group(stage).space.identity();
    const Use use{stage, request(stage, from, all)};
    store(use, id, all);
    return use;
  }

  void give_own_loop(uint32_t id) { compute(copy(id, {id, 0}), graph_.nodes[id]); }

  // Turns a term that loads the node's value into one that computes it, if the strides allow.
  bool compute(Use use, const Node& node) {
    const Access access = access_of(use);
    const Role kind = role(access.value);
    if (kind == Role::Reduction) return compute_reduction(use, node);
    Group& into = group(use.stage);
    std::vector<Access> inputs;
    for (size_t i = 0; i < (kind == Role::Elementwise ? node.inputs.size() : 1); ++i) {
      std::optional<Access> input = into.space.through(access, input_view(graph_, node, i));
      if (!input) return false;
      inputs.push_back(std::move(*input));
    }
    if (kind == Role::Iota) {
      into.define(use.term, Kind::Index);
      into[use.term].instruction.access = std::move(inputs[0]);
      return true;
    }
    std::vector<int> arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      arguments.push_back(request(use.stage, node.inputs[i], inputs[i], into[use.term].is_reduced));
    }
    if (kind == Role::View) {
      into.forward(use.term, arguments[0]);
    } else {
      into.define(use.term, Kind::Apply, node.op, std::move(arguments));
    }
    return true;
  }

  bool is_revisitable(const NodeFacts& facts) const {
    return facts.row_length > 0 && facts.row_length <= limits_.max_revisited_row;
  }

  bool compute_reduction(Use use, const Node& node) {
    Group& into = group(use.stage);
    const Access access = access_of(use);
    const NodeFacts& facts = facts_[access.value.node];
    const int64_t length = graph_.type(node.inputs[0]).size() / node.outputs[0].size();
    const bool is_contiguous = facts.row_length > 0;
    LoopSpace space = into.space;
    if (!space.has_row()) {
      space.add_row(length);
    } else if (is_contiguous != into.has_contiguous_rows) {
      return false;
    }
    if (space.row_length() != length || !space.is_once_per_row(access)) return false;
    if (into[use.term].is_reduced && !is_revisitable(facts)) return false;
    const auto input = space.through(space.with_row(access), reduction_view(graph_, node));
    if (!input) return false;
    into.space = std::move(space);
    into.has_contiguous_rows = is_contiguous;
    into.define(use.term, Kind::Reduce, node.op,
                {request(use.stage, node.inputs[0], *input, true)});
    return true;
  }

  void visit_view(uint32_t id) {
    const Node& node = graph_.nodes[id];
    Demand& wanted = demand({id, 0});
    const bool expands = facts_[id].role == Role::Iota ||
                         graph_.type(node.inputs[0]).size() < node.outputs[0].size();
    if (expands || !wanted.is_stored) {
      for (Use use : wanted.uses) {
        const bool has_room = group(use.stage).has_room(0, limits_);
        wanted.is_stored |= !(has_room && compute(use, node));
      }
    }
    if (wanted.is_stored) give_own_loop(id);
  }

  // A value that comes from a reduction, and is broadcast over rows of that length, makes those
  // the loop's rows.
  void adopt_row(Use use, const NodeFacts& facts) {
    Group& into = group(use.stage);
    if (into.space.has_row() || !is_revisitable(facts)) return;
    if (into.space.repeats(access_of(use)) != facts.row_length) return;
    into.space.adopt_row(access_of(use));
    into.has_contiguous_rows = true;
  }

  // How many elements a loop computes for this use.
  int64_t work(Use use) {
    const LoopSpace& space = group(use.stage).space;
    return space.size() / (space.is_once_per_row(access_of(use)) ? space.row_length() : 1);
  }

  void visit_computed(uint32_t id) {
    const Node& node = graph_.nodes[id];
    const Demand& wanted = demand({id, 0});
    std::vector<Use> loads = wanted.uses;
    for (Use use : loads) adopt_row(use, facts_[id]);
    const bool is_urgent = frees_much(id, loads);
    if (!is_urgent && !wanted.is_stored && is_worth_repeating(id, loads)) {
      std::erase_if(loads, [&](Use use) {
        return group(use.stage).has_room(node.inputs.size(), limits_) && compute(use, node);
      });
      if (loads.empty()) return;
    }
    if ((!is_urgent && store_from_first_use(id, loads)) || join_sibling(id)) return;
    const Use own = copy(id, {id, 0});
    stages_[own.stage].siblings = {id};
    stages_[own.stage].all = access_of(own);
    compute(own, node);
  }

  // A reduction of much to little, like the gradient of a bias, is not put off past other kernels
  // for the sake of a small loop, since its operand would have to be kept.
  bool frees_much(uint32_t id, const std::vector<Use>& uses) {
    if (facts_[id].role != Role::Reduction || uses.empty()) return false;
    const int64_t size = graph_.type(graph_.nodes[id].inputs[0]).size();
    return size >= kLargeOperand && std::all_of(uses.begin(), uses.end(), [&](Use use) {
             return use.stage < earliest_kernel_ && work(use) * kGreatShrinking <= size &&
                    !group(use.stage).space.has_row();
           });
  }

  // The node's nearest sources that are as large as its operands, and would be in its loop.
  Values large_sources(uint32_t id) const {
    const Node& node = graph_.nodes[id];
    const int64_t size = facts_[id].role == Role::Reduction ? graph_.type(node.inputs[0]).size()
                                                            : node.outputs[0].size();
    Values found = {{id, 0}};
    for (size_t i = 0; i < found.size() && found.size() < kSearchedSources; ++i) {
      if (i > 0 && role(found[i]) != Role::Elementwise && role(found[i]) != Role::View) continue;
      for (Value input : graph_.producer(found[i]).inputs) {
        if (graph_.type(input).size() == size) found.push_back(source(input));
      }
    }
    return found;
  }

  bool are_siblings(uint32_t a, uint32_t b) const {
    const Node &first = graph_.nodes[a], &second = graph_.nodes[b];
    if (facts_[a].role != facts_[b].role || first.outputs[0].shape != second.outputs[0].shape ||
        (facts_[a].role == Role::Reduction &&
         graph_.type(first.inputs[0]).shape != graph_.type(second.inputs[0]).shape)) {
      return false;
    }
    const Values ours = large_sources(a), theirs = large_sources(b);
    return std::find_first_of(ours.begin(), ours.end(), theirs.begin(), theirs.end()) != ours.end();
  }

  // Values that read the same operand, like sum(g) and sum(g * x), share one pass over it. The loop
  // must be among the next to run, and come before every use.
  bool join_sibling(uint32_t id) {
    const Demand& wanted = demand({id, 0});
    int first_user = std::max(wanted.first_reader, earliest_kernel_);
    for (Use use : wanted.uses) first_user = std::max(first_user, use.stage);
    const int count = static_cast<int>(stages_.size());
    for (int stage = count - 1; stage > std::max(first_user, count - kSearchedStages); --stage) {
      Stage& other = stages_[stage];
      if (other.siblings.empty() || other.siblings.size() >= kMostSiblings ||
          !other.group.has_room(limits_.max_accesses / 2, limits_) ||
          !are_siblings(id, other.siblings.back())) {
        continue;
      }
      const Use use{stage, request(stage, {id, 0}, other.all)};
      if (!compute(use, graph_.nodes[id])) return false;
      store(use, id, other.all);
      other.siblings.push_back(id);
      return true;
    }
    return false;
  }

  bool is_worth_repeating(uint32_t id, const std::vector<Use>& uses) {
    const NodeFacts& facts = facts_[id];
    const int64_t size = graph_.nodes[id].outputs[0].size();
    int64_t total = 0;
    for (Use use : uses) total += work(use);
    if (facts.role == Role::Elementwise && facts.loads <= 1 &&
        (facts.loads * kLoadCost + facts.operations <= kRecomputedCost ||
         facts.operations * (total - size) <= limits_.stored_cost * size)) {
      return true;
    }
    const Node& node = graph_.nodes[id];
    // Its operand is stored instead, in fewer bytes.
    if (node.is("cast") && is_half(graph_.type(node.inputs[0]).dtype) &&
        !is_half(node.outputs[0].dtype) && is_float(node.outputs[0].dtype)) {
      return true;
    }
    if (uses.size() == 1 && total <= kSmallLoop) return true;
    return total <= size;
  }

  // The first loop to use the value can store it for the others if it meets each element once.
  bool store_from_first_use(uint32_t id, const std::vector<Use>& uses) {
    if (uses.empty()) return false;
    const Node& node = graph_.nodes[id];
    const Use first =
        *std::max_element(uses.begin(), uses.end(), [](Use a, Use b) { return a.stage < b.stage; });
    const auto shares_stage = [&](Use use) { return use.stage == first.stage; };
    if (std::count_if(uses.begin(), uses.end(), shares_stage) > 1) return false;
    if (first.stage <= demand({id, 0}).first_reader) return false;
    Group& into = group(first.stage);
    const Access access = access_of(first);
    const int64_t size = node.outputs[0].size();
    if (work(first) != size || into.space.size() / into.space.repeats(access) != size) return false;
    if (!into.has_room(node.inputs.size() + 1, limits_) || !compute(first, node)) return false;
    store(first, id, access);
    return true;
  }

  // Neighbouring parts of one shape share a loop, so a stack writes whole cache lines.
  void visit_concatenate(uint32_t id) {
    const Node& node = graph_.nodes[id];
    const int64_t axis = node.attrs.integer("axis");
    const size_t most_parts = std::min(limits_.max_accesses, limits_.max_instructions) / 4;
    View part{{}, 0, contiguous_strides(node.outputs[0].shape)};
    int stage = -1;
    size_t part_count = 0;
    Access all;
    for (Value input : node.inputs) {
      const Shape& shape = graph_.type(input).shape;
      if (shape != part.shape || part_count >= most_parts) {
        part.shape = shape;
        stage = add_loop(id, shape);
        all = group(stage).space.identity();
        part_count = 0;
      }
      store({stage, request(stage, input, all)}, id, *group(stage).space.through(all, part));
      part.offset += shape[axis] * part.strides[axis];
      ++part_count;
    }
  }

  // Whether a loop that computes `value` might load `target`. Only speed depends on the answer.
  bool may_load(Value value, Value target) const {
    Values found = {source(value)};
    for (size_t i = 0; i < found.size() && i < kSearchedNodes; ++i) {
      if (found[i] == target) return true;
      const Role kind = role(found[i]);
      if (found[i].node < target.node) continue;
      if (kind != Role::View && kind != Role::Elementwise && kind != Role::Reduction) continue;
      for (Value input : graph_.producer(found[i]).inputs) {
        if (std::find(found.begin(), found.end(), source(input)) == found.end()) {
          found.push_back(source(input));
        }
      }
    }
    return found.size() > kSearchedNodes;
  }

  bool is_worth_framing(const Node& node) const {
    const Value operand = source(node.inputs[0]), update = source(node.inputs[1]);
    const int64_t size = graph_.type(update).size();
    const Ints& steps = node.attrs.ints("steps");
    const bool is_uniform = role(operand) == Role::View && facts_[operand.node].loads == 0;
    return size >= limits_.least_framed_update && 2 * size > node.outputs[0].size() &&
           std::all_of(steps.begin(), steps.end(), [](int64_t step) { return step == 1; }) &&
           (is_leaf(operand) || is_uniform || may_load(update, operand));
  }

  // Copies what a slice_update leaves of its operand: on each axis, the boxes before and after it.
  void copy_margins(uint32_t id) {
    const Node& node = graph_.nodes[id];
    const Shape &whole = node.outputs[0].shape, &updated = graph_.type(node.inputs[1]).shape;
    View rest{whole, 0, contiguous_strides(whole)};
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      const int64_t start = node.attrs.ints("starts")[axis], end = start + updated[axis];
      for (const auto& [from, to] : {std::pair<int64_t, int64_t>{0, start}, {end, whole[axis]}}) {
        if (from == to) continue;
        View margin = rest;
        margin.shape[axis] = to - from;
        margin.offset += from * rest.strides[axis];
        const int stage = add_loop(id, margin.shape);
        const Access box = *group(stage).space.through(group(stage).space.identity(), margin);
        store({stage, request(stage, node.inputs[0], box)}, id, box);
      }
      rest.shape[axis] = updated[axis];
      rest.offset += start * rest.strides[axis];
    }
  }

  void visit_slice_update(uint32_t id) {
    const Node& node = graph_.nodes[id];
    const Value operand = source(node.inputs[0]), update = source(node.inputs[1]);
    const View part = update_view(graph_, node);
    const int stage = add_loop(id, part.shape);
    const Access all = group(stage).space.identity();
    store({stage, request(stage, update, all)}, id, *group(stage).space.through(all, part));
    if (is_worth_framing(node)) return copy_margins(id);
    if (!start_as(id, operand, stage)) return;
    // An update made from the operand is stored first, which leaves the operand free to overwrite.
    if (!is_leaf(update) && may_load(update, operand)) read_stored(update, stage);
  }

  // Copies the operand that the stage then overwrites in part. True if the copy may yet be saved.
  bool start_as(uint32_t id, Value operand, int stage) {
    copy(id, operand);
    if (is_leaf(operand) || demand(operand).update_stage >= 0) return false;
    demand(operand).update_stage = stage;
    return true;
  }

  // Stores a value where its update will be, if nothing reads it from the update on.
  void update_in_place(Value value) {
    Demand& wanted = demand(value);
    const int update = wanted.update_stage, copying = update + 1;
    if (update < 0 || wanted.last_reader <= update) return;
    for (Use use : wanted.uses) {
      if (use.stage <= update) return;
    }
    std::erase_if(wanted.uses, [&](Use use) { return use.stage == copying; });
    stages_[copying].is_dropped = true;
    const Value updated{stages_[update].task.node, 0};
    const auto home = homes_.find(updated.key());
    homes_[value.key()] = home == homes_.end() ? updated : Value(home->second);
    read_stored(value, update);
  }

  // The furthest value up a chain of views from which the node can read this input.
  Access whole_input(const Node& node, size_t input) const {
    const Shape& shape = graph_.type(node.inputs[input]).shape;
    Access best{source(node.inputs[input]), 0, contiguous_strides(shape)};
    LoopSpace space(shape);
    const size_t axis_count = space.axis_count();
    std::optional<Access> walk = space.identity();
    Access next = best;
    for (size_t depth = 0; depth < kSearchedNodes && role(next.value) == Role::View; ++depth) {
      const Node& view = graph_.producer(next.value);
      walk = space.through(*walk, input_view(graph_, view));
      if (!walk || space.axis_count() != axis_count) break;
      next.value = source(view.inputs[0]);
      next.offset = walk->offset;
      for (size_t d = 0, k = 0; d < shape.size(); ++d) {
        if (shape[d] != 1) next.strides[d] = walk->strides[k++];
      }
      if (View{shape, 0, next.strides}.is_contiguous() ||
          (limits_.reads_strided && limits_.reads_strided(graph_, node, input, next))) {
        best = next;
      }
    }
    return best;
  }

  void visit_whole(uint32_t id) {
    const Node& node = graph_.nodes[id];
    const bool overwrites = node.is("scatter_along_axis");
    Task task{.node = id};
    if (overwrites) task.inputs.push_back({{id, 0}, 0, contiguous_strides(node.outputs[0].shape)});
    for (size_t i = overwrites; i < node.inputs.size(); ++i) {
      task.inputs.push_back(whole_input(node, i));
      read_stored(task.inputs.back().value, static_cast<int>(stages_.size()));
    }
    earliest_kernel_ = static_cast<int>(stages_.size());
    stages_.push_back({std::move(task), Group()});
    if (overwrites) start_as(id, source(node.inputs[0]), earliest_kernel_);
  }

  const Graph& graph_;
  const FusionLimits& limits_;
  const std::vector<NodeFacts> facts_;
  std::vector<std::vector<Demand>> demands_;  // by node and output
  std::deque<Stage> stages_;
  int earliest_kernel_ = -1;  // the stage of the last node so far that the backend runs itself
  Homes homes_;
};

}  // namespace

Schedule schedule(const Graph& graph, const FusionLimits& limits) {
  return Scheduler(graph, limits).run();
}

}  // namespace mg
