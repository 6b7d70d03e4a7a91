// The gradient of a counted loop is a loop that runs the other way. The first loop gains stacked
// outputs, the residuals, for the values of each turn that the second needs.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/expr.h"
#include "graph/gradient.h"
#include "graph/loop.h"

namespace mg {
namespace {

using Flags = std::vector<bool>;

// A sum over the turns is taken after the loop if its terms fit in so many bytes.
constexpr double kMostStackedTermBytes = 256 << 20;
constexpr int64_t kLargestStackedTerm = 16;  // in elements
constexpr int64_t kDeepestStackedProduct = 2;

bool can_vary(const TensorType& type) { return is_inexact(type.dtype) && type.size() > 0; }

// Whether keeping its input costs about as little as keeping x. Slices often share theirs.
bool is_view(Expr x) {
  constexpr int64_t kMostWholeToSlice = 4;
  if (x.is("slice")) return x.input(0).size() <= kMostWholeToSlice * x.size();
  return x.is("watch") || x.is("stop_gradient") || x.is("reshape") || x.is("transpose") ||
         x.is("broadcast_to");
}

// Per parameter, whether it depends on a marked one in any turn.
Flags varying_parameters(const Graph& body, size_t carries, Flags marked) {
  for (bool grew = true; std::exchange(grew, false);) {
    Flags varies(body.nodes.size());
    const auto is_varying = [&](Value v) { return varies[v.node] && can_vary(body.type(v)); };
    for (size_t i = 0; i < marked.size(); ++i) varies[body.parameters[i].node] = marked[i];
    for (size_t id = 0; id < body.nodes.size(); ++id) {
      const Node& node = body.nodes[id];
      if (node.is("stop_gradient")) continue;
      if (std::any_of(node.inputs.begin(), node.inputs.end(), is_varying)) varies[id] = true;
    }
    for (size_t i = 0; i < carries; ++i) {
      if (!marked[i] && is_varying(body.results[i])) marked[i] = grew = true;
    }
  }
  return marked;
}

// Per result, whether a marked one depends on it in any turn. The others are left out, since a
// gradient of zero would become NaN where a derivative is infinite.
Flags wanted_results(const Graph& body, size_t carries, Flags marked) {
  for (bool grew = true; std::exchange(grew, false);) {
    Flags wanted(body.nodes.size());
    for (size_t i = 0; i < marked.size(); ++i) {
      if (marked[i]) wanted[body.results[i].node] = true;
    }
    for (size_t id = body.nodes.size(); id-- > 0;) {
      if (!wanted[id] || body.nodes[id].is("stop_gradient")) continue;
      for (const Value input : body.nodes[id].inputs) {
        if (can_vary(body.type(input))) wanted[input.node] = true;
      }
    }
    for (size_t i = 0; i < carries; ++i) {
      if (!marked[i] && wanted[body.parameters[i].node]) marked[i] = grew = true;
    }
  }
  return marked;
}

// Both bodies are built in one graph, and cut apart at the residuals.
class Reversal {
 public:
  explicit Reversal(Vjp& vjp)
      : vjp_(vjp),
        attrs_(vjp.attrs),
        carries_(attrs_.integer("carries")),
        first_capture_(carries_ + attrs_.integer("sliced")),
        back_(vjp.builder, body_) {
    body_.origin = vjp.builder.origin;
    back_.length = attrs_.integer("length");
    back_.reverse = !attrs_.flag("reverse");
  }

  Exprs gradients() {
    const Exprs terms = differentiate_turn();
    std::vector<std::function<Expr(const Exprs&)>> readers(terms.size());
    for (size_t i = 0; i < terms.size(); ++i) {
      if (!terms[i]) continue;
      readers[i] = i < carries_         ? carried(terms[i])
                   : i < first_capture_ ? stacked(terms[i])
                                        : summed(terms[i]);
    }
    pass_residuals();
    const Exprs outputs = back_.close();
    Exprs grads(terms.size());
    for (size_t i = 0; i < terms.size(); ++i) {
      if (readers[i]) grads[i] = readers[i](outputs);
    }
    return grads;
  }

 private:
  // Finds a value in the outputs of the reverse loop.
  using Reader = std::function<Expr(const Exprs&)>;

  // Per parameter, its gradient in one turn, or none.
  Exprs differentiate_turn() {
    const RegionPtr region = attrs_.object<Graph>("body");
    Flags has_grad;
    for (const Expr& grad : vjp_.grads) has_grad.push_back(!is_all_zeros(grad));
    const Flags wanted = wanted_results(*region, carries_, has_grad);
    Flags is_watched = varying_parameters(*region, carries_, vjp_.needs);

    Exprs arguments, watched;
    for (size_t i = 0; i < is_watched.size(); ++i) {
      const TensorType& type = region->type(region->parameters[i]);
      is_watched[i] = is_watched[i] && can_vary(type) && (i >= carries_ || wanted[i]);
      parameters_.push_back(body_.parameter(type));
      arguments.push_back(is_watched[i] ? watch(parameters_[i]) : parameters_[i]);
      if (is_watched[i]) watched.push_back(arguments[i]);
    }
    results_ = body_.inline_graph(*region, arguments);
    first_backward_node_ = body_.node_count();

    Exprs outputs, grads;
    for (size_t i = 0; i < results_.size(); ++i) {
      if (i < carries_ ? !is_watched[i] : !wanted[i]) continue;
      outputs.push_back(results_[i]);
      grads.push_back(i < carries_ ? back_.carry(vjp_.grads[i]) : row_of(vjp_.grads[i]));
    }
    const Exprs found = backpropagate(outputs, grads, watched);
    Exprs terms(is_watched.size());
    for (size_t i = 0, next = 0; i < terms.size(); ++i) {
      if (!is_watched[i]) continue;
      const Expr term = found[next++];
      if (i < carries_ || !is_all_zeros(term)) terms[i] = term;
    }
    return terms;
  }

  // The gradient of a sum is one number throughout, which need not be stored for each turn.
  Expr row_of(Expr rows) {
    if (!rows.is("broadcast_to") || rows.input(0).size() != 1) return back_.slice(rows);
    return broadcast_to(back_.capture(reshape(rows.input(0), {})),
                        {rows.shape().begin() + 1, rows.shape().end()});
  }

  Reader carried(Expr next) {
    back_.next.push_back(next);
    return [i = back_.next.size() - 1](const Exprs& outputs) { return outputs[i]; };
  }

  Reader stacked(Expr row) {
    back_.stacked.push_back(row);
    return [this, i = back_.stacked.size() - 1](const Exprs& outputs) {
      return outputs[back_.next.size() + i];
    };
  }

  bool can_stack(size_t row_bytes) const {
    return double(row_bytes) * double(back_.length) <= kMostStackedTermBytes;
  }

  Reader summed(Expr term) {
    // One deep product is much quicker than a shallow one in each turn.
    if (term.is("matmul") && term.rank() == 2 && term.input(0).is("transpose")) {
      const Expr a = term.input(0).input(0), b = term.input(1);
      const bool is_shallow =
          a.extent(0) <= kDeepestStackedProduct || a.size() + b.size() <= term.size();
      if (is_shallow && can_stack(a.type().nbytes() + b.type().nbytes())) {
        return [a, b, left = stacked(a), right = stacked(b)](const Exprs& outputs) {
          return matmul(transpose(reshape(left(outputs), {-1, a.extent(1)}), {1, 0}),
                        reshape(right(outputs), {-1, b.extent(1)}));
        };
      }
    }
    // A reduction does not drift as a running sum does.
    if (term.size() <= kLargestStackedTerm && term.type().rank() < kMaxRank &&
        can_stack(term.type().nbytes())) {
      return [term, rows = stacked(term)](const Exprs& outputs) {
        return reshape(sum(widened(rows(outputs)), {0}), term.shape());
      };
    }
    term = widened(term);
    return carried(back_.carry(full(vjp_.builder, term.type(), 0)) + term);
  }

  // Per node, whether it depends on the parameters of the first loop that change.
  Flags changing_nodes() const {
    Flags changes(body_.node_count());
    for (size_t i = 0; i < first_capture_; ++i) {
      changes[parameters_[i].value().node] = parameters_[i].is("parameter");
    }
    for (uint32_t id = 0; id < changes.size(); ++id) {
      for (const Value input : body_.node(id).inputs) {
        if (changes[input.node]) changes[id] = true;
      }
    }
    return changes;
  }

  // What the reverse loop reads of the first one, and cannot make again at no cost.
  Exprs find_residuals() const {
    const Flags changes = changing_nodes();
    std::unordered_set<uint64_t> seen;
    for (size_t i = carries_; i < first_capture_; ++i) seen.insert(parameters_[i].value().key());
    Exprs residuals, pending = back_.next;
    pending.insert(pending.end(), back_.stacked.begin(), back_.stacked.end());
    while (!pending.empty()) {
      const Expr x = pending.back();
      pending.pop_back();
      if (!changes[x.value().node] || !seen.insert(x.value().key()).second) continue;
      if (x.value().node < first_backward_node_ && !is_view(x)) {
        residuals.push_back(x);
        continue;
      }
      for (size_t i = 0; i < x.node().inputs.size(); ++i) pending.push_back(x.input(i));
    }
    return residuals;
  }

  void pass_residuals() {
    const Exprs residuals = find_residuals();
    std::unordered_map<uint64_t, size_t> positions;
    for (size_t i = carries_; i < results_.size(); ++i) positions[results_[i].value().key()] = i;
    for (const Expr& x : residuals) {
      if (positions.emplace(x.value().key(), results_.size()).second) results_.push_back(x);
    }
    const auto body = std::make_shared<Graph>(graph_between(parameters_, results_));
    const Exprs outputs = vjp_.builder.extend(vjp_.output(), attrs_.with({"body", body}));
    for (const Expr& x : residuals) {
      back_.sliced.push_back({outputs[positions.at(x.value().key())], x});
    }
    for (size_t i = carries_; i < parameters_.size(); ++i) {
      (i < first_capture_ ? back_.sliced : back_.captures).push_back({vjp_[i], parameters_[i]});
    }
  }

  Vjp& vjp_;
  const Attrs attrs_;
  const size_t carries_, first_capture_;
  Builder body_;
  OpenLoop back_;
  Exprs parameters_, results_;  // of the first loop's body
  size_t first_backward_node_ = 0;
};

}  // namespace

Exprs reverse_loop(Vjp& vjp) { return Reversal(vjp).gradients(); }

}  // namespace mg
