#include "passes/structure.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "graph/op.h"
#include "graph/region.h"

namespace mg {
namespace {

// A larger constant is always fed, so the cache neither compares it nor keeps it alive.
constexpr size_t kLargestSlot = 4096;

template <class T>
void put(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_bytes(std::string& key, const void* data, size_t nbytes) {
  put(key, static_cast<uint32_t>(nbytes));
  if (nbytes > 0) key.append(static_cast<const char*>(data), nbytes);
}

void put_text(std::string& key, std::string_view text) { put_bytes(key, text.data(), text.size()); }

void put_ints(std::string& key, const Ints& ints) {
  put_bytes(key, ints.data(), ints.size() * sizeof(int64_t));
}

void put_type(std::string& key, const TensorType& type) {
  put(key, type.dtype);
  put(key, type.ranked);
  put_ints(key, type.shape);
}

void put_wiring(std::string& key, const Node& node, const std::vector<uint32_t>& position) {
  const auto put_value = [&](Value v) { put(key, Value{position[v.node], v.index}.key()); };
  put(key, node.op);
  put(key, static_cast<uint32_t>(node.inputs.size()));
  for (const Value input : node.inputs) put_value(input);
  put(key, static_cast<uint32_t>(node.sizes.size()));
  for (const SizeInput& size : node.sizes) {
    put_text(key, size.attr);
    put(key, size.position);
    put_value(size.value);
  }
}

void put_region(std::string& key, const Graph& region);

// An object that is named by its address stays alive in the program that is kept under this key.
void put_attrs(std::string& key, const Attrs& attrs) {
  put(key, static_cast<uint32_t>(attrs.all().size()));
  for (const Attr& attr : attrs.all()) {
    put_text(key, attr.name);
    put(key, attr.kind);
    if (attr.kind == Attr::Kind::Real) put(key, attr.real);
    if (attr.kind == Attr::Kind::Text) put_text(key, attr.text);
    if (attr.kind == Attr::Kind::Int || attr.kind == Attr::Kind::Ints) put_ints(key, attr.ints);
    if (attr.kind != Attr::Kind::Object) continue;
    const auto* region = dynamic_cast<const Graph*>(attr.object.get());
    const auto* constant = dynamic_cast<const Constant*>(attr.object.get());
    const bool is_small = constant && constant->type().nbytes() <= kLargestSlot;
    put(key, region ? 'r' : is_small ? 'c' : 'o');
    if (region) {
      put_region(key, *region);
    } else if (is_small) {
      put_type(key, constant->type());
      put_bytes(key, constant->bytes().get(), constant->type().nbytes());
    } else {
      put(key, attr.object.get());
    }
  }
}

void put_region(std::string& key, const Graph& region) {
  std::vector<uint32_t> position(region.nodes.size());
  std::iota(position.begin(), position.end(), 0);
  put(key, region.nodes.size());
  for (const Node& node : region.nodes) {
    put_wiring(key, node, position);
    put_attrs(key, node.attrs);
    if (node.is("parameter")) put_type(key, node.outputs[0]);
  }
  for (const Values* values : {&region.parameters, &region.results}) {
    put(key, values->size());
    for (const Value value : *values) put(key, value.key());
  }
}

void put_origins(std::string& out, const Node& node) {
  put_text(out, node.origin ? text(*node.origin) : "");
  for (const auto& [name, region] : regions_of(node)) {
    for (const Node& inner : region->nodes) put_origins(out, inner);
  }
}

// A part of a tensor that can move: one that is not empty, and has steps of 1.
struct MovingWindow {
  Ints starts;
  Shape shape;
};

std::optional<MovingWindow> moving_window(const Graph& graph, const Node& node) {
  const bool selects = node.is("select");
  if (!selects && !node.is("index") && !node.is("index_update")) return {};
  const TensorType& whole = graph.type(node.inputs[0]);
  if (!node.sizes.empty() || !whole.is_concrete()) return {};
  MovingWindow window{Ints(whole.rank(), 0), whole.shape};
  const Ints axes = selects ? Ints{node.attrs.integer("axis")} : node.attrs.ints("axes");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i], extent = whole.shape[axis];
    const auto place = [&](int64_t n) {
      return std::clamp<int64_t>(n + (n < 0) * extent, 0, extent);
    };
    if (!selects && node.attrs.ints("steps")[i] != 1) return {};
    window.starts[axis] =
        place(selects ? node.attrs.integer("index") : node.attrs.ints("starts")[i]);
    window.shape[axis] = selects ? 1 : place(node.attrs.ints("stops")[i]) - window.starts[axis];
  }
  const bool is_empty = std::ranges::any_of(window.shape, [](int64_t n) { return n <= 0; });
  return is_empty ? std::nullopt : std::optional(window);
}

}  // namespace

Structure::Structure(const Graph& recorded, Values targets)
    : graph_(recorded), targets_(std::move(targets)) {
  enum Need : uint8_t { kNeeded = 1, kAsSize = 3 };
  uint32_t end = 0;
  for (const Value target : targets_) {
    if (target.node >= graph_.nodes.size() ||
        target.index >= graph_.producer(target).outputs.size()) {
      fail(ErrorKind::Value, "a target is not a tensor of this graph");
    }
    end = std::max(end, target.node + 1);
  }
  std::vector<uint8_t> needs(end);
  for (const Value target : targets_) needs[target.node] = kNeeded;
  for (uint32_t id = end; id-- > 0;) {
    if (!needs[id]) continue;
    const Node& node = graph_.nodes[id];
    nodes_.push_back(id);
    const bool passes_size = needs[id] == kAsSize && !node.is("shape") && !node.is("extent");
    for (const Value input : node.inputs) needs[input.node] |= passes_size ? kAsSize : kNeeded;
    for (const SizeInput& size : node.sizes) needs[size.value.node] = kAsSize;
    for (const auto& [name, region] : regions_of(node)) {
      const std::vector<bool> inner = size_parameters(*region);
      if (std::ranges::find(inner, true) == inner.end()) continue;
      for (const Value input : node.inputs) needs[input.node] = kAsSize;
    }
  }
  std::ranges::reverse(nodes_);
  position_.resize(end);
  for (uint32_t i = 0; i < nodes_.size(); ++i) position_[nodes_[i]] = i;
  key.reserve(64 * nodes_.size());
  put(key, nodes_.size());
  for (const uint32_t id : nodes_) describe(id, needs[id] == kAsSize);
  for (const Value target : targets_) put(key, Value{position_[target.node], target.index}.key());
}

// What a size depends on stays in the key, since a plan is made for one value of it anyway.
void Structure::describe(uint32_t id, bool is_size) {
  const Node& node = graph_.nodes[id];
  put_wiring(key, node, position_);
  const ConstantPtr constant = constant_of(graph_, {id});
  const size_t nbytes = constant ? constant->type().nbytes() : 0;
  if (nbytes > kLargestSlot || (nbytes > 0 && !is_size)) {
    put(key, 'c');
    put_type(key, constant->type());
    if (nbytes > kLargestSlot) return large_constants.push_back(constant);
    return add_slot(id, constant->type().dtype, constant->bytes().get(), nbytes);
  }
  if (const auto window = is_size ? std::nullopt : moving_window(graph_, node)) {
    put(key, 'w');
    put_ints(key, window->shape);
    put_type(key, node.outputs[0]);
    for (const int64_t start : window->starts) add_slot(id, DType::Int64, &start, sizeof start);
    return;
  }
  put(key, 'a');
  put_attrs(key, node.attrs);
  if (node.is("placeholder")) placeholders.push_back({id});
}

void Structure::add_slot(uint32_t node, DType dtype, const void* data, size_t nbytes) {
  slots_.push_back({node, dtype, values.size(), nbytes});
  values.append(static_cast<const char*>(data), nbytes);
}

std::string_view Structure::value_of(const Slot& slot, std::string_view all) const {
  return all.substr(slot.offset, slot.nbytes);
}

std::string Structure::origins() const {
  std::string out;
  for (const uint32_t id : nodes_) put_origins(out, graph_.nodes[id]);
  return out;
}

bool Structure::suits(const Specialisation& form) const {
  if (form.is_fed.size() != slots_.size() || form.values.size() != values.size()) return false;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!form.is_fed[i] && value_of(slots_[i], values) != value_of(slots_[i], form.values)) {
      return false;
    }
  }
  return true;
}

Specialisation Structure::generalised(const Specialisation* earlier) const {
  Specialisation form{std::vector<bool>(slots_.size()), values};
  for (size_t i = 0; earlier && i < slots_.size(); ++i) {
    form.is_fed[i] = earlier->is_fed.at(i) ||
                     value_of(slots_[i], values) != value_of(slots_[i], earlier->values);
  }
  return form;
}

std::vector<std::pair<DType, std::string>> Structure::packs(const Specialisation& form) const {
  std::vector<std::pair<DType, std::string>> packs;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!form.is_fed.at(i)) continue;
    const DType dtype = slots_[i].dtype;
    auto pack = std::ranges::find_if(packs, [&](const auto& p) { return p.first == dtype; });
    if (pack == packs.end()) pack = packs.insert(pack, {dtype, {}});
    pack->second += value_of(slots_[i], values);
  }
  return packs;
}

Program Structure::program(const Specialisation& form) const {
  Graph copy;
  OriginPtr origin;
  const auto add = [&](std::string_view op, Values inputs, Attrs attrs) {
    return Value{copy.add({&op_named(op), std::move(inputs), std::move(attrs), {}, {}, origin})};
  };
  const auto declare = [&](const TensorType& type) {
    return add("placeholder", {}, {{"dtype", type.dtype}, {"shape", type.shape}});
  };

  Values feeds, large_feeds, pack_feeds;
  std::array<Value, kDTypeCount> pack_of;
  std::array<int64_t, kDTypeCount> taken = {};
  for (const auto& [dtype, bytes] : packs(form)) {
    const auto count = static_cast<int64_t>(bytes.size() / itemsize(dtype));
    pack_feeds.push_back(pack_of[static_cast<int>(dtype)] = declare({dtype, {count}}));
  }
  const auto slot_value = [&](size_t index, const TensorType& type) {
    if (!form.is_fed[index]) {
      return add("constant", {},
                 {{"value", Constant::copy_of(type, &values[slots_[index].offset])}});
    }
    const int pack = static_cast<int>(type.dtype);
    const Value part =
        add("slice", {pack_of[pack]},
            {{"starts", Ints{taken[pack]}}, {"steps", Ints{1}}, {"shape", Ints{type.size()}}});
    taken[pack] += type.size();
    return add("reshape", {part}, {{"shape", type.shape}});
  };

  std::vector<uint32_t> moved;
  const auto move = [&](Value& value) { value.node = moved[position_[value.node]]; };
  size_t next_slot = 0;
  for (const uint32_t id : nodes_) {
    Node node = graph_.nodes[id];
    for (Value& input : node.inputs) move(input);
    for (SizeInput& size : node.sizes) move(size.value);
    origin = node.origin;
    const size_t first_slot = next_slot;
    bool is_fed = false;
    for (; next_slot < slots_.size() && slots_[next_slot].node == id; ++next_slot) {
      is_fed = is_fed || form.is_fed[next_slot];
    }
    const bool is_constant = node.is("constant");
    Value value;
    if (is_constant && node.outputs[0].nbytes() > kLargestSlot) {
      value = large_feeds.emplace_back(declare(node.outputs[0]));
    } else if (!is_fed) {
      value = {copy.add_unchecked(std::move(node))};
      if (copy.producer(value).is("placeholder")) feeds.push_back(value);
    } else if (is_constant) {
      value = slot_value(first_slot, node.outputs[0]);
    } else {
      const Shape window = moving_window(graph_, graph_.nodes[id])->shape;
      const bool updates = node.is("index_update");
      if (updates) node.inputs[1] = add("broadcast_to", {node.inputs[1]}, {{"shape", window}});
      for (size_t slot = first_slot; slot < next_slot; ++slot) {
        node.inputs.push_back(slot_value(slot, {DType::Int64}));
      }
      value = updates ? add("dynamic_update_slice", node.inputs, {})
                      : add("reshape", {add("dynamic_slice", node.inputs, {{"shape", window}})},
                            {{"shape", node.outputs[0].shape}});
    }
    moved.push_back(value.node);
  }
  for (const Values* more : {&large_feeds, &pack_feeds}) {
    feeds.insert(feeds.end(), more->begin(), more->end());
  }
  Values targets = targets_;
  for (Value& target : targets) move(target);
  return extract(copy, feeds, targets, {});
}

}  // namespace mg
