// Splits a lowered graph into stages, at the nodes that the runtime drives.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "passes/host_fallback.h"
#include "passes/in_place.h"
#include "runtime/host_step.h"
#include "runtime/region.h"

namespace mg {
namespace {

// What a node costs to keep, in the plan and in the backend's form of it.
constexpr size_t kBytesPerNode = 512;

// The cost of encoding is counted in nodes. A loop commits when it has encoded a batch, which
// bounds the commands and the scratch memory that a command buffer holds (B78).
constexpr double kBatchCost = 4096;
constexpr double kStageCost = 4;
constexpr double kCostOfByte = kBatchCost / (256 << 20);
// A caller's native command buffer cannot be committed in batches, and takes no more than this.
constexpr double kMostUncommittedCost = 256 * kBatchCost;

bool is_leaf(const Node& node) { return node.is("parameter") || node.is("constant"); }

}  // namespace

BufferPtr device_copy(Context& context, const Constant& constant) {
  return constant.derived<Buffer>("buffer on " + context.label, [&] {
    BufferPtr buffer = Buffer::allocate(context, constant.type().nbytes());
    context.device.upload({buffer->memory()}, constant.bytes().get(), buffer->nbytes);
    return buffer;
  });
}

class Region::Splitter {
 public:
  Splitter(Region& region, Context& context, const Graph& graph, const CompileOptions& options)
      : region_(region), context_(context), graph_(graph), options_(options) {}

  void split() {
    find_views();
    group_nodes();
    const size_t first_result = graph_.parameters.size();
    for (size_t i = 0; i < first_result; ++i) slots_[graph_.parameters[i].key()] = i;
    for (size_t i = 0; i < graph_.results.size(); ++i) {
      const Value result = source_of(graph_.results[i]);
      if (!is_leaf(graph_.producer(result))) slots_.emplace(result.key(), first_result + i);
    }
    share_result_slots();
    expiring_.resize(groups_.size());
    for (size_t i = 0; i < groups_.size(); ++i) add_stage(i);
    for (size_t i = 0; i < graph_.results.size(); ++i)
      add_copy(graph_.results[i], first_result + i);
    region_.resident_bytes += graph_.nodes.size() * kBytesPerNode;
    region_.cost_ += kStageCost * region_.stages_.size();
  }

 private:
  using Group = std::vector<uint32_t>;
  static constexpr size_t kToTheEnd = SIZE_MAX;

  std::vector<TensorType> input_types(const Node& node) const {
    std::vector<TensorType> types;
    for (const Value input : node.inputs) types.push_back(graph_.type(input));
    return types;
  }

  bool is_driven(const Node& node) const {
    if (node.is("cond")) return !context_.device.supports_op(node, input_types(node));
    return is_loop(node) || node.is("put") || node.is("kernel");
  }

  // Metal runs these apart from any other op (B118, B136), and is given even their constants.
  bool is_own_step(const Node& node) const {
    return node.is("argwhere") || (node.is("quantized_matmul") && context_.device.kind == "metal");
  }

  // Around loops and puts, a reshape of a value that has a slot is only another name for the slot.
  void find_views() {
    const auto overwrites = [](const Node& node) { return is_loop(node) || node.is("put"); };
    if (std::none_of(graph_.nodes.begin(), graph_.nodes.end(), overwrites)) return;
    for (uint32_t id = 0; id < graph_.nodes.size(); ++id) {
      if (!graph_.nodes[id].is("reshape")) continue;
      const Value source = source_of(graph_.nodes[id].inputs[0]);
      const Node& producer = graph_.producer(source);
      if (producer.is("parameter") || overwrites(producer)) views_[id] = source;
    }
  }

  Value source_of(Value value) const {
    const auto found = views_.find(value.node);
    return found == views_.end() ? value : found->second;
  }

  bool is_on_host(const Node& node) const {
    return runs_on_host(node, input_types(node), [&](const Node& asked, const auto& inputs) {
      return context_.device.supports_op(asked, inputs);
    });
  }

  // A group is one driven node, one that is its own step, or a run of other nodes that are all on
  // the host or all on the device.
  void group_nodes() {
    const std::vector<bool> is_live = graph_.live_nodes(graph_.results);
    std::vector<size_t> group_of(graph_.nodes.size());
    bool is_open = false, was_on_host = false;
    for (uint32_t id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (!is_live[id] || views_.contains(id)) continue;
      for (const TensorType& type : node.outputs) region_.value_bytes += type.nbytes();
      if (is_leaf(node)) continue;
      const bool is_alone = is_driven(node) || is_own_step(node);
      const bool on_host = is_on_host(node);
      if (!is_open || is_alone || on_host != was_on_host) groups_.emplace_back();
      is_open = !is_alone;
      was_on_host = on_host;
      groups_.back().push_back(id);
      group_of[id] = groups_.size() - 1;
      for (const Value given : node.inputs) {
        const Value input = source_of(given);
        if (group_of[input.node] != group_of[id]) last_use_[input.key()] = group_of[id];
      }
    }
    for (const Value result : graph_.results) last_use_[source_of(result).key()] = kToTheEnd;
  }

  // A value that is overwritten on its way to a result is in that result's slot from the start.
  void share_result_slots() {
    for (size_t group = groups_.size(); group-- > 0;) {
      const uint32_t id = groups_[group][0];
      const Node& node = graph_.nodes[id];
      for (uint32_t i = 0; i < node.outputs.size(); ++i) {
        const std::optional<size_t> input = overwritten_input(node, i);
        if (!input || !slots_.contains(Value{id, i}.key())) continue;
        const Value old = source_of(node.inputs[*input]);
        const auto is_old = [&](Value value) { return source_of(value) == old; };
        if (is_leaf(graph_.producer(old)) || last_use_.at(old.key()) != group ||
            std::count_if(node.inputs.begin(), node.inputs.end(), is_old) > 1) {
          continue;
        }
        const uint32_t slot = slots_.at(Value{id, i}.key());
        slots_.emplace(old.key(), slot);
      }
    }
  }

  uint32_t add_local(Local local) {
    region_.locals_.push_back(std::move(local));
    return graph_.parameters.size() + graph_.results.size() + region_.locals_.size() - 1;
  }

  uint32_t input_slot(Value value) {
    value = source_of(value);
    const auto [entry, is_new] = slots_.try_emplace(value.key());
    if (!is_new) return entry->second;
    if (graph_.type(value).size() == 0) return entry->second = add_local({});
    region_.constants_.push_back(constant_of(graph_, value));
    return entry->second = add_local({0, device_copy(context_, *region_.constants_.back())});
  }

  // Stages run in order, so a value takes the slot of an equally large one that is finished with.
  void add_output(Stage& stage, Value value, size_t group) {
    const size_t nbytes = graph_.type(value).nbytes();
    const auto [entry, is_new] = slots_.try_emplace(value.key());
    if (is_new) {
      auto spare = spare_slots_.extract(nbytes);
      entry->second = spare ? spare.mapped() : add_local({nbytes});
      const auto use = last_use_.find(value.key());
      expiring_[use == last_use_.end() ? group : use->second].emplace_back(nbytes, entry->second);
    }
    stage.outputs.push_back(entry->second);
    stage.output_bytes.push_back(nbytes);
  }

  void add_stage(size_t group) {
    const bool drives = is_driven(graph_.nodes[groups_[group][0]]);
    Stage stage = drives ? driven_stage(group) : compiled_stage(group);
    if (stage.step) region_.resident_bytes += stage.step->resident_bytes();
    for (const Region& inner : stage.regions) {
      region_.is_host_driven |= inner.is_host_driven;
      region_.must_wait |= inner.must_wait;
      region_.has_kernels |= inner.has_kernels;
      region_.resident_bytes += inner.resident_bytes;
    }
    region_.is_host_driven |= region_.must_wait;
    region_.stages_.push_back(std::move(stage));
    spare_slots_.insert(expiring_[group].begin(), expiring_[group].end());
  }

  Stage compiled_stage(size_t group) {
    Stage stage;
    stage.graph = std::make_unique<Graph>();
    Graph& part = *stage.graph;
    std::unordered_map<uint64_t, Value> inside;
    const bool embeds = !is_own_step(graph_.nodes[groups_[group][0]]);
    const auto bring_in = [&](Value value) {
      const Node& producer = graph_.producer(value);
      if (embeds && producer.is("constant")) return Value{part.add_unchecked(producer)};
      stage.inputs.push_back(input_slot(value));
      return part.add_parameter(graph_.type(value), producer.origin);
    };
    for (const uint32_t id : groups_[group]) {
      Node node = graph_.nodes[id];
      region_.cost_ += 1 + kCostOfByte * double(node.outputs[0].nbytes());
      for (Value& input : node.inputs) {
        const auto [entry, is_new] = inside.try_emplace(input.key());
        if (is_new) entry->second = bring_in(input);
        input = entry->second;
      }
      const uint32_t added = part.add_unchecked(std::move(node));
      for (uint32_t index = 0; index < graph_.nodes[id].outputs.size(); ++index) {
        const Value value{id, index};
        inside[value.key()] = {added, index};
        if (!last_use_.contains(value.key())) continue;
        part.results.push_back({added, index});
        add_output(stage, value, group);
      }
    }
    const bool on_host = is_on_host(graph_.nodes[groups_[group][0]]);
    region_.must_wait |= on_host;
    stage.step = on_host ? make_host_step(context_.device, part, options_)
                         : context_.device.compile(part, options_);
    if (context_.is_cpu) stage.graph = nullptr;  // its plan holds the constants, and is far smaller
    return stage;
  }

  Stage driven_stage(size_t group) {
    const uint32_t id = groups_[group][0];
    const Node& node = graph_.nodes[id];
    Stage stage;
    for (const Value input : node.inputs) stage.inputs.push_back(input_slot(input));
    for (uint32_t i = 0; i < node.outputs.size(); ++i) add_output(stage, {id, i}, group);
    if (node.is("cond")) {
      stage.kind = Stage::Kind::Cond;
      region_.must_wait = true;
      stage.regions.emplace_back(context_, *node.attrs.object<Graph>("then"), options_);
      stage.regions.emplace_back(context_, *node.attrs.object<Graph>("else"), options_);
      region_.cost_ += std::max(stage.regions[0].cost_, stage.regions[1].cost_);
    } else if (is_loop(node)) {
      add_body(stage, node);
    } else if (node.is("put")) {
      stage.kind = Stage::Kind::Put;
      add_put(stage, node);
    } else {
      stage.step = kernel_step(node);
    }
    return stage;
  }

  void add_body(Stage& stage, const Node& loop) {
    const Graph graph = with_reads_first(*loop.attrs.object<Graph>("body"));
    const Region& body = stage.regions.emplace_back(context_, graph, options_);
    const size_t carries = carry_count(loop);
    stage.first_carry = first_carry(loop);
    for (size_t i = 0; i < carries; ++i) {
      stage.is_in_place.push_back(body.can_overwrite(i, stage.first_carry + i));
    }
    stage.kind = loop.is("while") ? Stage::Kind::While : Stage::Kind::Counted;
    if (loop.is("while")) {
      region_.must_wait = true;
      return;
    }
    stage.length = loop.attrs.integer("length");
    stage.reverse = loop.attrs.flag("reverse");
    stage.has_status = loop.attrs.flag("status");
    for (int64_t i = 0; i < loop.attrs.integer("sliced"); ++i) {
      stage.sliced_bytes.push_back(graph.type(graph.parameters[carries + i]).nbytes());
    }
    const size_t rows = stage.sliced_bytes.size() + loop.outputs.size() - carries;
    const double turn_cost = body.cost_ + double(rows), length = double(stage.length);
    stage.turns_in_batch = std::max<int64_t>(kBatchCost / std::max(turn_cost, 1.0), 1);
    region_.cost_ += length * turn_cost;
    region_.value_bytes += std::min<double>(length * double(body.value_bytes), kMaxBytes);
    region_.is_host_driven |= stage.length > stage.turns_in_batch;
    region_.must_wait |= length * turn_cost > kMostUncommittedCost;
  }

  void add_put(Stage& stage, const Node& node) {
    Graph alone;
    Node put = node;
    for (Value& input : put.inputs) input = alone.add_parameter(graph_.type(input));
    alone.results = {{alone.add_unchecked(std::move(put))}};
    const auto step_that = [&](bool saves) {
      alone.nodes.back().attrs.set({"saves", saves});
      const PutLayout at(alone);
      std::shared_ptr<Step>& step =
          puts_[{at.word_bytes, at.outer, at.length, at.count, at.inner, saves}];
      if (!step) step = context_.device.compile(alone, options_);
      return step;
    };
    stage.step = step_that(false);
    if (!node.attrs.flag("saves")) return;
    const std::shared_ptr<Step> saving = step_that(true);
    const PutLayout at(alone);
    stage.saving = {saving, at.writes, size_t(at.saved_rows),
                    size_t(at.saved_rows + at.words() * at.word_bytes)};
  }

  std::unique_ptr<Step> kernel_step(const Node& node) {
    region_.has_kernels = true;
    region_.cost_ += kCostOfByte * double(node.outputs[0].nbytes());
    const auto kernel = node.attrs.object<KernelDefinition>("kernel");
    return kernel->prepare(context_, node, input_types(node), options_);
  }

  // For a result that is a parameter, a constant or a repeat (B72).
  void add_copy(Value value, uint32_t slot) {
    const size_t nbytes = graph_.type(value).nbytes();
    if (nbytes == 0 || input_slot(value) == slot) return;
    Stage& stage = region_.stages_.emplace_back();
    stage.kind = Stage::Kind::Copy;
    stage.inputs = {input_slot(value)};
    stage.outputs = {slot};
    stage.output_bytes = {nbytes};
  }

  Region& region_;
  Context& context_;
  const Graph& graph_;
  const CompileOptions& options_;
  std::unordered_map<uint32_t, Value> views_;  // by node, the value that it reshapes
  std::vector<Group> groups_;
  std::unordered_map<uint64_t, size_t> last_use_;  // of values that leave their group
  std::unordered_map<uint64_t, uint32_t> slots_;
  std::vector<std::vector<std::pair<size_t, uint32_t>>> expiring_;  // per group: bytes and slot
  std::multimap<size_t, uint32_t> spare_slots_;
  std::map<Ints, std::shared_ptr<Step>> puts_;  // by layout, which a model's layers share
};

Region::Region(Context& context, const Graph& graph, const CompileOptions& options)
    : parameter_count_(graph.parameters.size()) {
  Splitter(*this, context, graph, options).split();
  if (stages_.size() != 1 || stages_[0].inputs.size() != graph.parameters.size()) return;
  std::vector<uint32_t> slots = stages_[0].inputs,
                        in_order(graph.parameters.size() + graph.results.size());
  slots.insert(slots.end(), stages_[0].outputs.begin(), stages_[0].outputs.end());
  std::iota(in_order.begin(), in_order.end(), 0);
  is_one_step_ = slots == in_order;
}

}  // namespace mg
