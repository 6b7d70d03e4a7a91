#include "graph/builder.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <utility>

#include "graph/cancellation.h"
#include "graph/expr.h"
#include "graph/folding.h"
#include "graph/pruning.h"
#include "graph/rule.h"

namespace mg {
namespace {

bool is_empty(const TensorType& type) { return type.size() == 0; }

Exprs zeros(Builder& builder, const std::vector<TensorType>& types) {
  Exprs results;
  for (const TensorType& type : types) results.push_back(full(builder, type, 0));
  return results;
}

// Elementwise ops broadcast by themselves, and then work on the smaller operand.
Exprs without_broadcasts(Call& call) {
  if (!(call.op.traits & kElementwise)) return {};
  Exprs inputs = call.inputs;
  bool changed = false;
  for (Expr& input : inputs) {
    if (!input.is("broadcast_to")) continue;
    input = input.input(0);
    changed = true;
  }
  if (!changed) return {};
  Exprs results = call.builder.add(call.op, inputs, call.attrs);
  for (Expr& result : results) result = broadcast_to(result, call.shape());
  return results;
}

Exprs fold(Call& call, const Node& node) {
  if (call.inputs.empty() || node.is("broadcast_to")) return {};
  std::vector<ConstantPtr> values;
  int64_t given = 0;
  for (const Expr& input : call.inputs) {
    if (!input.is("constant")) return {};
    values.push_back(input.constant());
    given += input.size();
  }
  if (call.outputs[0].size() > std::max(given, kAlwaysFolded)) return {};
  Exprs results;
  for (uint32_t i = 0; i < call.outputs.size(); ++i) {
    results.push_back(call.builder.constant(Constant::folded(node, i, values)));
  }
  return results;
}

Exprs through_float32(Call& call) {
  if (call.op.name == "cast" || call.op.name == "bitcast") return {};
  Exprs inputs = call.inputs;
  bool changed = false;
  for (Expr& input : inputs) {
    if (!is_half(input.dtype())) continue;
    input = cast(input, DType::Float32);
    changed = true;
  }
  if (!changed) return {};
  Exprs results = call.builder.add(call.op, inputs, call.attrs);
  for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], call.outputs[i].dtype);
  return results;
}

Exprs decompose(Call& call) { return call.op.decompose ? call.op.decompose(call) : Exprs{}; }

Exprs replace_declined(Call& call, const std::vector<TensorType>& inputs) {
  Exprs results = call.op.traits & kKeepsPrecision ? decompose(call) : Exprs{};
  if (results.empty()) results = through_float32(call);
  if (results.empty()) results = decompose(call);
  if (!results.empty()) return results;
  std::string message = text("this device has no '", call.op.name, "' for");
  for (const TensorType& type : inputs) message += text(" ", type);
  if (call.builder.origin) message = text(*call.builder.origin, ": ", message);
  fail(ErrorKind::NotImplemented, message);
}

// A rewrite that changed a type would let a kernel read or write out of bounds.
void check_rewrite(const Call& call, const Exprs& results) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (i >= results.size() || results[i].type() != call.outputs[i]) {
      fail(ErrorKind::Runtime, "internal error: a rewrite of '", call.op.name, "' lost its type ",
           call.outputs[i], i < results.size() ? text(" and gave ", results[i].type()) : "");
    }
  }
}

uint64_t hash_of(const Node& node) {
  uint64_t hash = reinterpret_cast<uintptr_t>(node.op);
  const auto mix = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15; };
  for (Value input : node.inputs) mix(input.key());
  for (const Attr& attr : node.attrs.all()) {
    for (int64_t integer : attr.ints) mix(integer);
    for (char letter : attr.text) mix(letter);
    mix(std::bit_cast<uint64_t>(attr.real) ^ reinterpret_cast<uintptr_t>(attr.object.get()));
  }
  return hash ^ hash >> 32;
}

bool are_equal(const Node& a, const Node& b) {
  const auto same = [](const Attr& x, const Attr& y) {
    return x.kind == y.kind && x.ints == y.ints && x.object == y.object && x.name == y.name &&
           x.text == y.text && std::bit_cast<uint64_t>(x.real) == std::bit_cast<uint64_t>(y.real);
  };
  const auto &first = a.attrs.all(), &second = b.attrs.all();
  return a.op == b.op && a.inputs == b.inputs &&
         std::equal(first.begin(), first.end(), second.begin(), second.end(), same);
}

// What each node that was added has become: a hash table with open addressing.
class CommonSubexpressions {
 public:
  struct Entry {
    uint64_t hash = 0;
    const Node* node = nullptr;
    const Exprs* rewritten = nullptr;  // or else it is node `id` of the graph
    uint32_t id = 0;
  };

  const Entry* find(uint64_t hash, const Node& node) const {
    for (size_t i = hash;; ++i) {
      const Entry& entry = entries_[i & (entries_.size() - 1)];
      if (!entry.node) return nullptr;
      if (entry.hash == hash && are_equal(*entry.node, node)) return &entry;
    }
  }

  void add(const Entry& entry) {
    if (2 * ++count_ > entries_.size()) {
      for (const Entry& old : std::exchange(entries_, std::vector<Entry>(4 * entries_.size()))) {
        if (old.node) place(old);
      }
    }
    place(entry);
  }

  void add_rewritten(uint64_t hash, Node node, const Exprs& results) {
    const auto& [kept, rewritten] = rewritten_.emplace_back(std::move(node), results);
    add({hash, &kept, &rewritten});
  }

 private:
  void place(const Entry& entry) {
    size_t i = entry.hash;
    while (entries_[i & (entries_.size() - 1)].node) ++i;
    entries_[i & (entries_.size() - 1)] = entry;
  }

  std::vector<Entry> entries_ = std::vector<Entry>(32);
  size_t count_ = 0;
  std::deque<std::pair<Node, Exprs>> rewritten_;
};

Exprs outputs_of(Builder* builder, uint32_t id) {
  Exprs outputs(builder->node(id).outputs.size());
  for (uint32_t i = 0; i < outputs.size(); ++i) outputs[i] = {builder, {id, i}};
  return outputs;
}

}  // namespace

const Node& Expr::node() const { return builder_->node(value_.node); }

ConstantPtr Expr::constant() const {
  return is("constant") ? node().attrs.object<Constant>("value") : nullptr;
}

struct Builder::State {
  SupportsOp supports_op;
  bool folds;
  std::deque<Node> nodes;  // references to them stay valid
  Values parameters;
  CommonSubexpressions common_subexpressions;
  std::vector<TensorType> spare_types = {};  // whose shapes have room for the next node's inputs

  Exprs rewrite(Call& call, const Node& node, const std::vector<TensorType>& inputs) const {
    const bool opaque = call.op.traits & kOpaque;
    if (!opaque && std::all_of(call.outputs.begin(), call.outputs.end(), is_empty)) {
      return zeros(call.builder, call.outputs);
    }
    Exprs results = call.op.simplify ? call.op.simplify(call) : Exprs{};
    if (results.empty() && !opaque) {
      if (std::any_of(inputs.begin(), inputs.end(), is_empty) ||
          std::any_of(call.outputs.begin(), call.outputs.end(), is_empty)) {
        results = decompose(call);
        return results.empty() ? zeros(call.builder, call.outputs) : results;
      }
      results = without_broadcasts(call);
      if (results.empty() && folds) results = fold(call, node);
    }
    if (results.empty() && supports_op && !supports_op(node, inputs))
      return replace_declined(call, inputs);
    return results;
  }

  Exprs append(Builder* builder, Node node) {
    nodes.push_back(std::move(node));
    return outputs_of(builder, static_cast<uint32_t>(nodes.size() - 1));
  }
};

Builder::Builder(SupportsOp supports_op, bool folds)
    : state_(new State{std::move(supports_op), folds, {}, {}, {}}) {}
Builder::~Builder() = default;

Exprs Builder::add(const Op& op, const Exprs& inputs, Attrs attrs) {
  check_cancelled();
  Node node{.op = &op, .attrs = std::move(attrs), .origin = origin};
  std::vector<TensorType> types = std::move(state_->spare_types);
  types.resize(inputs.size());
  node.inputs.reserve(inputs.size());
  for (const Expr& input : inputs) {
    if (!input || &input.builder() != this) {
      fail(ErrorKind::Runtime, "internal error: an input of '", op.name, "' is not in this graph");
    }
    types[node.inputs.size()] = input.type();
    node.inputs.push_back(input.value());
  }
  infer(types, node);
  for (const TensorType& output : node.outputs) {
    if (!output.is_concrete()) fail(ErrorKind::Value, op.name, ": a size was never given");
  }

  const bool merges = !(op.traits & kOpaque);
  CommonSubexpressions& known = state_->common_subexpressions;
  const uint64_t hash = hash_of(node);
  if (const auto* earlier = merges ? known.find(hash, node) : nullptr) {
    return earlier->rewritten ? *earlier->rewritten : outputs_of(this, earlier->id);
  }

  Call call{*this, op, inputs, node.attrs, node.outputs};
  Exprs results = node.is("constant") ? Exprs{} : state_->rewrite(call, node, types);
  state_->spare_types = std::move(types);
  if (results.empty()) {
    results = state_->append(this, std::move(node));
    if (merges) known.add({hash, &state_->nodes.back(), nullptr, uint32_t(node_count() - 1)});
  } else {
    check_rewrite(call, results);
    if (merges) known.add_rewritten(hash, std::move(node), results);
  }
  return results;
}

Exprs Builder::add(std::string_view op, const Exprs& inputs, Attrs attrs) {
  return add(op_named(op), inputs, std::move(attrs));
}

Expr Builder::parameter(const TensorType& type) {
  const Expr made =
      state_->append(this, {.op = &op_named("parameter"), .outputs = {type}, .origin = origin})[0];
  state_->parameters.push_back(made.value());
  return is_empty(type) ? full(*this, type, 0) : made;
}

Expr Builder::constant(ConstantPtr constant) {
  return add("constant", {}, {{"value", std::move(constant)}})[0];
}

Exprs Builder::inline_graph(const Graph& graph, const Exprs& arguments) {
  return rebuild(*this, graph, arguments, [this](const Node& node, const Exprs& inputs) {
    return add(*node.op, inputs, node.attrs);
  });
}

Exprs Builder::extend(Expr x, Attrs attrs) {
  const uint32_t id = x.value().node;
  Node& node = state_->nodes[id];
  Node extended{.op = node.op, .inputs = node.inputs, .attrs = std::move(attrs), .origin = origin};
  std::vector<TensorType> types;
  for (size_t i = 0; i < node.inputs.size(); ++i) types.push_back(x.input(i).type());
  infer(types, extended);
  node.attrs = std::move(extended.attrs);
  node.outputs = std::move(extended.outputs);
  return outputs_of(this, id);
}

size_t Builder::node_count() const { return state_->nodes.size(); }
const Node& Builder::node(uint32_t id) const { return state_->nodes[id]; }

Graph Builder::finish(const Exprs& results) {
  Graph graph;
  graph.nodes.assign(std::make_move_iterator(state_->nodes.begin()),
                     std::make_move_iterator(state_->nodes.end()));
  graph.parameters = state_->parameters;
  for (const Expr& result : results) graph.results.push_back(result.value());
  drop_dead_nodes(graph);
  return graph;
}

Exprs rebuild(Builder& builder, const Graph& source, const Exprs& arguments,
              const Translate& translate) {
  std::vector<Exprs> mapped(source.nodes.size());
  for (size_t i = 0; i < arguments.size(); ++i) mapped[source.parameters[i].node] = {arguments[i]};
  auto lookup = [&](Value value) { return mapped[value.node][value.index]; };

  const OriginPtr outer = builder.origin;
  Exprs inputs;
  for (size_t id = 0; id < source.nodes.size(); ++id) {
    const Node& node = source.nodes[id];
    if (!mapped[id].empty()) continue;
    inputs.clear();
    for (Value input : node.inputs) inputs.push_back(lookup(input));
    for (const SizeInput& size : node.sizes) inputs.push_back(lookup(size.value));
    builder.origin = node.origin ? node.origin : outer;
    mapped[id] = translate(node, inputs);
  }
  builder.origin = outer;

  Exprs results;
  for (Value result : source.results) results.push_back(lookup(result));
  return results;
}

Exprs parameters_like(Builder& builder, const Graph& source) {
  Exprs parameters;
  for (Value value : source.parameters) {
    builder.origin = source.producer(value).origin;
    parameters.push_back(builder.parameter(source.type(value)));
  }
  builder.origin = nullptr;
  return parameters;
}

}  // namespace mg
