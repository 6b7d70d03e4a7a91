#include "graph/loop.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "graph/expr.h"

namespace mg {
namespace {

using Operands = std::vector<OpenLoop::Operand>;

Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Exprs side_of(const OpenLoop& loop, Expr OpenLoop::Operand::* side) {
  Exprs values;
  for (const Operands* operands : {&loop.carries, &loop.sliced, &loop.captures}) {
    for (const OpenLoop::Operand& operand : *operands) values.push_back(operand.*side);
  }
  return values;
}

Exprs insides(const OpenLoop& loop) { return side_of(loop, &OpenLoop::Operand::inside); }
Exprs outsides(const OpenLoop& loop) { return side_of(loop, &OpenLoop::Operand::outside); }

Exprs results_of(const OpenLoop& loop) {
  const Exprs values = joined(loop.next, loop.stacked);
  return loop.predicate.inside ? joined({loop.predicate.inside}, values) : values;
}

TensorType stacked_type(Expr row, int64_t length) {
  TensorType type = row.type();
  type.shape.insert(type.shape.begin(), length);
  return type;
}

// These cost nothing where they are fused with their reader, and much if they are stored.
bool is_generated(Expr x) { return x.is("broadcast_to") || x.is("iota"); }

bool reads_a_part(const Node& node) {
  return node.is("take") || node.is("take_along_axis") || node.is("gather_nd") ||
         node.is("dynamic_slice");
}

// Moves what is the same in every turn to the outer graph, and lists anew what the body captures.
class Hoister {
 public:
  explicit Hoister(OpenLoop& loop) : loop_(loop) {
    for (const auto& [outside, inside] : loop.captures) outside_[inside.value().key()] = outside;
    for (size_t i = 0; i < loop.carries.size(); ++i) {
      const auto& [initial, inside] = loop.carries[i];
      if (loop.next[i].same_as(inside)) outside_[inside.value().key()] = initial;
      passed_.insert(inside.value().key());
    }
    for (const auto& [key, outside] : outside_) given_.insert(key);
  }

  void hoist() {
    const Exprs results = results_of(loop_);
    std::vector<uint32_t> staying;
    const OriginPtr origin = loop_.outer.origin;
    const std::vector<uint32_t> nodes = nodes_between(insides(loop_), results);
    find_changing_ops(nodes);
    for (const uint32_t id : nodes) {
      if (!copy_out(id)) staying.push_back(id);
    }
    loop_.outer.origin = origin;

    loop_.captures.clear();
    for (const uint32_t id : staying) {
      const Node& node = loop_.body.node(id);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        provide({&loop_.body, node.inputs[i]}, i == 0 && reads_a_part(node));
      }
    }
    for (const Expr& result : results) provide(result, false);
    std::erase_if(loop_.sliced, [&](const OpenLoop::Operand& operand) {
      return !read_.contains(operand.inside.value().key());
    });
  }

 private:
  // The parts of one recorded op stay together. A product by packed weights, for one, unpacks them
  // in nodes that are meant to be fused with it and never stored.
  void find_changing_ops(const std::vector<uint32_t>& nodes) {
    std::unordered_set<uint32_t> fixed;
    const auto is_fixed = [&](Value v) {
      return given_.contains(v.key()) || fixed.contains(v.node);
    };
    for (const uint32_t id : nodes) {
      const Node& node = loop_.body.node(id);
      if (std::all_of(node.inputs.begin(), node.inputs.end(), is_fixed)) {
        fixed.insert(id);
      } else if (node.origin) {
        changing_ops_.insert(node.origin.get());
      }
    }
  }

  bool copy_out(uint32_t id) {
    const Node& node = loop_.body.node(id);
    const bool may_not_run = bool(loop_.predicate.inside);
    if (node.is("kernel") || (may_not_run && (node.op->traits & kOpaque))) return false;
    if (!node.inputs.empty() && changing_ops_.contains(node.origin.get())) return false;
    Exprs inputs;
    for (const Value input : node.inputs) {
      const auto found = outside_.find(input.key());
      if (found == outside_.end()) return false;
      inputs.push_back(found->second);
    }
    loop_.outer.origin = node.origin;
    const Exprs outputs = loop_.outer.add(*node.op, inputs, node.attrs);
    for (uint32_t i = 0; i < outputs.size(); ++i) outside_[Value{id, i}.key()] = outputs[i];
    return true;
  }

  // Makes x available to a node that stays in the body.
  void provide(Expr x, bool is_read_in_part) {
    const uint64_t key = x.value().key();
    read_.insert(key);
    const auto found = outside_.find(key);
    if (found == outside_.end() || x.is("constant")) return;
    if (is_generated(x) && !is_read_in_part && !given_.contains(key)) {
      if (x.is("broadcast_to")) provide(x.input(0), false);
    } else if (passed_.insert(key).second) {
      loop_.captures.push_back({found->second, x});
    }
  }

  OpenLoop& loop_;
  std::unordered_map<uint64_t, Expr> outside_;  // of what does not change
  std::unordered_set<uint64_t> given_, passed_, read_;
  std::unordered_set<const Origin*> changing_ops_;
};

Exprs add_while(OpenLoop loop) {
  Hoister(loop).hoist();
  const auto body = std::make_shared<Graph>(graph_between(insides(loop), results_of(loop)));
  return loop.outer.add("while", joined({loop.predicate.outside}, outsides(loop)),
                        {{"body", body}});
}

Exprs add_counted(OpenLoop loop) {
  if (loop.next.empty() && loop.stacked.empty()) return {};
  Hoister(loop).hoist();
  Attrs attrs = {{"body", std::make_shared<Graph>(graph_between(insides(loop), results_of(loop)))},
                 {"carries", loop.carries.size()},
                 {"sliced", loop.sliced.size()},
                 {"length", loop.length},
                 {"reverse", loop.reverse}};
  if (loop.has_status) attrs.set({"status", true});
  return loop.outer.add("loop", outsides(loop), std::move(attrs));
}

}  // namespace

bool is_loop(const Node& node) { return node.is("loop") || node.is("while"); }

size_t carry_count(const Node& loop) {
  return loop.is("while") ? loop.outputs.size() : loop.attrs.integer("carries");
}

size_t first_carry(const Node& loop) { return loop.is("while") ? 1 : 0; }

OpenLoop::OpenLoop(Builder& outer, Builder& body, const Node& node, const Exprs& inputs)
    : OpenLoop(outer, body) {
  const size_t first = first_carry(node), end_of_carries = first + carry_count(node);
  size_t end_of_sliced = end_of_carries;
  if (node.is("loop")) {
    end_of_sliced += node.attrs.integer("sliced");
    length = std::max<int64_t>(node.attrs.integer("length"), 0);
    reverse = node.attrs.flag("reverse");
  }
  body.origin = outer.origin;
  for (size_t i = first; i < inputs.size(); ++i) {
    const Expr x = inputs[i];
    i < end_of_carries ? carry(x) : i < end_of_sliced ? slice(x) : capture(x);
  }
  const Exprs results = body.inline_graph(*node.attrs.object<Graph>("body"), insides(*this));
  if (first > 0) predicate = {inputs[0], results[0]};
  next.assign(results.begin() + first, results.begin() + end_of_carries);
  stacked.assign(results.begin() + end_of_carries, results.end());
}

Expr OpenLoop::carry(Expr initial) {
  carries.push_back({initial, body.parameter(initial.type())});
  return carries.back().inside;
}

Expr OpenLoop::slice(Expr rows) {
  const Shape row(rows.shape().begin() + 1, rows.shape().end());
  sliced.push_back({rows, body.parameter({rows.dtype(), row})});
  return sliced.back().inside;
}

// A constant is passed by value, so that it folds and a backend can keep its own form of it.
Expr OpenLoop::capture(Expr x) {
  captures.push_back({x, x.constant() ? body.constant(x.constant()) : body.parameter(x.type())});
  return captures.back().inside;
}

Exprs OpenLoop::close() const {
  if (predicate.inside) return add_while(*this);
  if (length <= 1) return unroll();

  // The node leaves out the outputs that are known without it, and has each of the others once.
  OpenLoop loop = *this;
  loop.carries.clear();
  loop.next.clear();
  loop.stacked.clear();
  Exprs outputs(next.size() + stacked.size());
  std::vector<size_t> positions(outputs.size());
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i].same_as(carries[i].inside)) {
      loop.captures.push_back(carries[i]);
      outputs[i] = carries[i].outside;
      continue;
    }
    positions[i] = loop.next.size();
    loop.carries.push_back(carries[i]);
    loop.next.push_back(next[i]);
  }
  std::unordered_map<uint64_t, Expr> whole;
  for (const auto& [outside, inside] : sliced) whole[inside.value().key()] = outside;
  std::unordered_map<uint64_t, size_t> listed;
  for (size_t i = next.size(); i < outputs.size(); ++i) {
    const Expr row = stacked[i - next.size()];
    if (row.size() == 0) {
      outputs[i] = full(outer, stacked_type(row, length), 0);
    } else if (const auto found = whole.find(row.value().key()); found != whole.end()) {
      outputs[i] = found->second;
    } else {
      const auto [entry, is_new] = listed.try_emplace(row.value().key(), loop.stacked.size());
      if (is_new) loop.stacked.push_back(row);
      positions[i] = loop.next.size() + entry->second;
    }
  }
  const Exprs added = add_counted(loop);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) outputs[i] = added[positions[i]];
  }
  return outputs;
}

Exprs OpenLoop::unroll() const {
  const Graph graph = graph_between(insides(*this), results_of(*this));
  Exprs arguments = outsides(*this);
  std::vector<Exprs> columns(stacked.size(), Exprs(length));
  for (int64_t turn = 0; turn < length; ++turn) {
    const int64_t row = reverse ? length - 1 - turn : turn;
    for (size_t i = 0; i < sliced.size(); ++i) {
      arguments[next.size() + i] =
          reshape(mg::slice(sliced[i].outside, 0, row, 1), sliced[i].inside.shape());
    }
    const Exprs results = outer.inline_graph(graph, arguments);
    std::copy_n(results.begin(), next.size(), arguments.begin());
    for (size_t i = 0; i < stacked.size(); ++i) {
      columns[i][row] = expand_dims(results[next.size() + i], 0);
    }
  }
  arguments.resize(next.size());
  for (size_t i = 0; i < stacked.size(); ++i) {
    arguments.push_back(length > 0 ? concatenate(columns[i], 0)
                                   : full(outer, stacked_type(stacked[i], 0), 0));
  }
  return arguments;
}

std::vector<uint32_t> nodes_between(const Exprs& boundary, const Exprs& results) {
  std::unordered_set<uint64_t> ends;
  for (const Expr& x : boundary) ends.insert(x.value().key());
  std::set<uint32_t> found;
  for (Exprs pending = results; !pending.empty();) {
    const Expr x = pending.back();
    pending.pop_back();
    if (ends.contains(x.value().key()) && !x.is("constant")) continue;
    if (!found.insert(x.value().node).second) continue;
    for (size_t i = 0; i < x.node().inputs.size(); ++i) pending.push_back(x.input(i));
  }
  return {found.begin(), found.end()};
}

Graph graph_between(const Exprs& boundary, const Exprs& results) {
  Graph graph;
  std::unordered_map<uint64_t, Value> moved;
  for (const Expr& x : boundary) {
    const Value parameter = graph.add_parameter(x.type(), x.node().origin);
    if (!x.is("constant")) moved.emplace(x.value().key(), parameter);
  }
  for (const uint32_t id : nodes_between(boundary, results)) {
    Node node = results[0].builder().node(id);
    if (node.is("parameter")) fail(ErrorKind::Runtime, "internal error: a loop lost an operand");
    for (Value& input : node.inputs) input = moved.at(input.key());
    const auto count = static_cast<uint32_t>(node.outputs.size());
    const uint32_t copy = graph.add_unchecked(std::move(node));
    for (uint32_t i = 0; i < count; ++i) moved.emplace(Value{id, i}.key(), Value{copy, i});
  }
  for (const Expr& result : results) graph.results.push_back(moved.at(result.value().key()));
  return graph;
}

bool is_all_zeros(Expr x) {
  if (x.is("broadcast_to")) x = x.input(0);
  if (!x.is("constant") || x.size() > 1) return false;
  if (x.size() == 0) return true;
  const Bytes bytes = x.constant()->bytes();
  return std::all_of(bytes.get(), bytes.get() + x.type().nbytes(),
                     [](std::byte byte) { return byte == std::byte{0}; });
}

}  // namespace mg
