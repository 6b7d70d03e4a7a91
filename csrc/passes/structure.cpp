#include "passes/structure.h"

#include <algorithm>
#include <map>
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

// Ops treat 0 and 1 apart, and a number past any extent stands for "the end".
bool may_vary(int64_t size) { return size >= 2 && size <= kMaxElements; }

// Whether it holds what follows from the shapes of arrays.
bool holds_sizes(const Attr& attr) {
  constexpr std::string_view kNames[] = {"shape", "starts", "stops",  "before", "after",
                                         "k",     "size",   "extent", "n",      "repeats"};
  return !attr.ints.empty() && std::ranges::count(kNames, attr.name);
}

// An object that is named by its address stays alive in the program that is kept under this key.
void put_attrs(std::string& key, const Attrs& attrs, bool with_sizes = true) {
  put(key, static_cast<uint32_t>(attrs.all().size()));
  for (const Attr& attr : attrs.all()) {
    put_text(key, attr.name);
    put(key, attr.kind);
    if (attr.kind == Attr::Kind::Real) put(key, attr.real);
    if (attr.kind == Attr::Kind::Text) put_text(key, attr.text);
    if (with_sizes || !holds_sizes(attr)) put_ints(key, attr.ints);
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
    const TensorType& type = constant->type();
    put(key, nbytes > kLargestSlot ? 'l' : 'c');
    put(key, type.dtype);
    add_sizes(id, Kind::Extent, type.shape);
    if (nbytes > kLargestSlot) return add_slot(id, Kind::Contents, type.dtype, nullptr, 0);
    return add_slot(id, Kind::Contents, type.dtype, constant->bytes().get(), nbytes);
  }
  if (const auto window = is_size ? std::nullopt : moving_window(graph_, node)) {
    put(key, 'w');
    put(key, node.is("select") ? node.attrs.integer("axis") : -1);
    add_sizes(id, Kind::Size, window->shape);
    for (const int64_t start : window->starts) {
      add_slot(id, Kind::Offset, DType::Int64, &start, sizeof start);
    }
    return;
  }
  put(key, is_size ? 's' : 'a');
  put_attrs(key, node.attrs, is_size);
  const bool is_feed = node.is("placeholder");
  if (is_feed) placeholders.push_back({id});
  for (const Attr& attr : node.attrs.all()) {
    if (!is_size && holds_sizes(attr))
      add_sizes(id, is_feed ? Kind::Extent : Kind::Size, attr.ints);
  }
}

void Structure::add_slot(uint32_t node, Kind kind, DType dtype, const void* data, size_t nbytes) {
  slots_.push_back({node, kind, dtype, values.size(), nbytes});
  if (nbytes > 0) values.append(static_cast<const char*>(data), nbytes);
}

void Structure::add_sizes(uint32_t node, Kind kind, const Ints& sizes) {
  put(key, static_cast<uint32_t>(sizes.size()));
  for (const int64_t size : sizes) {
    put(key, may_vary(size) ? 2 : size);
    if (may_vary(size)) add_slot(node, kind, DType::Int64, &size, sizeof size);
  }
}

std::string_view Structure::value_of(size_t slot) const {
  return std::string_view(values).substr(slots_[slot].offset, slots_[slot].nbytes);
}

// A constant's extents are the slots before its contents.
bool Structure::has_fed_shape(const Specialisation& form, size_t contents) const {
  for (size_t i = contents; i-- > 0 && slots_[i].node == slots_[contents].node;) {
    if (form.is_fed.at(i)) return true;
  }
  return false;
}

std::string Structure::origins() const {
  std::string out;
  for (const uint32_t id : nodes_) put_origins(out, graph_.nodes[id]);
  return out;
}

bool Structure::suits(const Specialisation& form) const {
  if (form.is_fed.size() != slots_.size()) return false;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (value_of(i) != (form.is_fed[i] ? value_of(form.twins[i]) : form.values[i])) return false;
  }
  return true;
}

Specialisation Structure::generalised(const Specialisation* earlier) const {
  Specialisation form;
  std::map<std::tuple<size_t, std::string_view, std::string_view>, size_t> first_equal;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Kind kind = slots_[i].kind;
    const bool was_fed = earlier && earlier->is_fed.at(i);
    form.values.emplace_back(value_of(i));
    form.is_fed.push_back(was_fed || (earlier && value_of(i) != earlier->values[i]) ||
                          (kind == Kind::Contents && has_fed_shape(form, i)));
    form.twins.push_back(i);
    if (!form.is_fed[i]) continue;
    form.has_fed_sizes |= kind == Kind::Size || kind == Kind::Extent;
    if (kind != Kind::Size) continue;
    const std::tuple past(was_fed ? earlier->twins[i] : SIZE_MAX,
                          std::string_view(earlier->values[i]), value_of(i));
    form.twins[i] = first_equal.emplace(past, i).first->second;
  }
  return form;
}

std::vector<ConstantPtr> Structure::fed_constants(const Specialisation& form) const {
  std::vector<ConstantPtr> constants;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].kind == Kind::Contents && (slots_[i].nbytes == 0 || has_fed_shape(form, i))) {
      constants.push_back(constant_of(graph_, {slots_[i].node}));
    }
  }
  return constants;
}

std::vector<std::pair<DType, std::string>> Structure::packs(const Specialisation& form) const {
  std::vector<std::pair<DType, std::string>> packs;
  std::string sizes;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    if (!form.is_fed.at(i) || slot.kind == Kind::Extent || form.twins[i] != i) continue;
    if (slot.kind == Kind::Size) {
      sizes += value_of(i);
    } else if (slot.kind == Kind::Offset || !has_fed_shape(form, i)) {
      auto pack = std::ranges::find_if(packs, [&](const auto& p) { return p.first == slot.dtype; });
      if (pack == packs.end()) pack = packs.insert(pack, {slot.dtype, {}});
      pack->second += value_of(i);
    }
  }
  if (!sizes.empty()) packs.emplace_back(DType::Int64, std::move(sizes));
  return packs;
}

// Copies the nodes in order, and meets each one's slots in the order that `describe` made them.
class Structure::Writer {
 public:
  Writer(const Structure& structure, const Specialisation& form) : s_(structure), form_(form) {
    for (const auto& [dtype, bytes] : s_.packs(form)) {
      packs_.push_back(declare(dtype, {static_cast<int64_t>(bytes.size() / itemsize(dtype))}));
    }
  }

  Program program() {
    Values feeds, constants;
    std::vector<uint32_t> moved;
    const auto move = [&](Value& value) { value.node = moved[s_.position_[value.node]]; };
    for (const uint32_t id : s_.nodes_) {
      Node node = s_.graph_.nodes[id];
      for (Value& input : node.inputs) move(input);
      for (SizeInput& size : node.sizes) move(size.value);
      origin_ = node.origin;
      size_t end = next_;
      bool is_fed = false;
      for (; end < s_.slots_.size() && s_.slots_[end].node == id; ++end)
        is_fed |= form_.is_fed[end];
      const Slot* last = end > next_ ? &s_.slots_[end - 1] : nullptr;
      const bool is_constant = last && last->kind == Kind::Contents;
      const TensorType type = node.outputs[0];
      Value value;
      if (is_constant && (last->nbytes == 0 || s_.has_fed_shape(form_, end - 1))) {
        value = constants.emplace_back(declare(type.dtype, unknown_where_fed(type.shape)));
      } else if (node.is("placeholder")) {
        value = feeds.emplace_back(
            declare(type.dtype, is_fed ? unknown_where_fed(type.shape) : type.shape));
      } else if (is_constant && is_fed) {
        value = slot_value(end - 1, type);
      } else if (is_fed && last->kind == Kind::Offset) {
        value = moving(node, moving_window(s_.graph_, s_.graph_.nodes[id])->shape, end);
      } else if (is_fed) {
        value = with_fed_sizes(std::move(node));
      } else {
        value = {form_.has_fed_sizes ? add_again(std::move(node))
                                     : copy_.add_unchecked(std::move(node))};
      }
      moved.push_back(value.node);
      next_ = end;
    }
    for (const Values* more : {&constants, &packs_}) {
      feeds.insert(feeds.end(), more->begin(), more->end());
    }
    Values targets = s_.targets_;
    for (Value& target : targets) move(target);
    return extract(copy_, feeds, targets, {});
  }

 private:
  uint32_t add_again(Node node) {
    node.outputs.clear();
    return copy_.add(std::move(node));
  }

  Value add(std::string_view op, Values inputs, Attrs attrs) {
    return {copy_.add({&op_named(op), std::move(inputs), std::move(attrs), {}, {}, origin_})};
  }

  Value declare(DType dtype, const Shape& shape) {
    return add("placeholder", {}, {{"dtype", dtype}, {"shape", shape}});
  }

  Shape unknown_where_fed(Shape shape) {
    for (int64_t& extent : shape) {
      if (may_vary(extent) && form_.is_fed[next_++]) extent = kUnknown;
    }
    return shape;
  }

  Value slot_value(size_t slot, const TensorType& type) {
    if (!form_.is_fed[slot]) {
      return add("constant", {}, {{"value", Constant::copy_of(type, s_.value_of(slot).data())}});
    }
    if (const auto twin = sizes_.find(form_.twins[slot]); twin != sizes_.end()) return twin->second;
    const bool is_size = s_.slots_[slot].kind == Kind::Size;
    const Value pack = is_size ? packs_.back()
                               : *std::ranges::find(packs_, type.dtype,
                                                    [&](Value v) { return copy_.type(v).dtype; });
    int64_t& taken = taken_[pack.node];
    const Value part =
        add("slice", {pack},
            {{"starts", Ints{taken}}, {"steps", Ints{1}}, {"shape", Ints{type.size()}}});
    taken += type.size();
    const Value value = add("reshape", {part}, {{"shape", type.shape}});
    return is_size ? sizes_[slot] = value : value;
  }

  Value with_fed_sizes(Node node) {
    for (Attr attr : std::vector<Attr>(node.attrs.all())) {
      for (size_t i = 0; holds_sizes(attr) && i < attr.ints.size(); ++i) {
        if (!may_vary(attr.ints[i]) || !form_.is_fed[next_++]) continue;
        node.sizes.push_back({attr.name, i, slot_value(next_ - 1, {DType::Int64})});
        attr.ints[i] = kDeferred;
      }
      node.attrs.set(std::move(attr));
    }
    return {add_again(std::move(node))};
  }

  Value moving(const Node& node, const Shape& window, size_t end) {
    const auto windowed = [&](std::string_view op, Values inputs) {
      return with_fed_sizes(
          {&op_named(op), std::move(inputs), {{"shape", window}}, {}, {}, origin_});
    };
    Values inputs = node.inputs;
    for (size_t slot = end - window.size(); slot < end; ++slot) {
      inputs.push_back(slot_value(slot, {DType::Int64}));
    }
    if (node.is("index_update")) {
      inputs[1] = windowed("broadcast_to", {inputs[1]});
      return add("dynamic_update_slice", inputs, {});
    }
    const Value part = windowed("dynamic_slice", inputs);
    return node.is("select") ? add("squeeze", {part}, {{"axes", Ints{node.attrs.integer("axis")}}})
                             : part;
  }

  const Structure& s_;
  const Specialisation& form_;
  Graph copy_;
  OriginPtr origin_;
  size_t next_ = 0;  // slot
  Values packs_;
  std::map<uint32_t, int64_t> taken_;  // of each pack
  std::map<size_t, Value> sizes_;      // by slot
};

Program Structure::program(const Specialisation& form) const {
  return Writer(*this, form).program();
}

}  // namespace mg
