#include "cpu/loops/chain_writer.h"

#include <algorithm>
#include <optional>

namespace mg::cpu {
namespace {

using L = LaneOp;

// The op that gives the same result with its operands exchanged.
std::optional<L> mirrored(L op) {
  switch (op) {
    case L::Subtract: return L::SubtractFrom;
    case L::Divide: return L::DivideInto;
    case L::Less: return L::Greater;
    case L::LessEqual: return L::GreaterEqual;
    case L::IntSubtract: return L::IntSubtractFrom;
    case L::IntLess: return L::IntGreater;
    case L::Add:
    case L::Multiply:
    case L::Maximum:
    case L::Minimum:
    case L::Equal:
    case L::IntAdd:
    case L::IntMultiply:
    case L::IntMaximum:
    case L::IntMinimum:
    case L::IntEqual:
    case L::And:
    case L::Or:
    case L::Xor: return op;
    default: return {};
  }
}

// The op that does `first` and then `second`, with their operands in that order.
std::optional<L> paired(L first, L second) {
  if (first == L::Store && second == L::End) return L::StoreAndEnd;
  if (second != L::Add && second != L::Multiply) return {};
  const bool adds = second == L::Add;
  switch (first) {
    case L::Load: return adds ? L::LoadAdd : L::LoadMultiply;
    case L::Add: return adds ? L::AddAdd : L::AddMultiply;
    case L::Multiply: return adds ? L::MultiplyAdd : L::MultiplyMultiply;
    default: return {};
  }
}

// Recursion is as deep as one loop's code is long, which FusionLimits bounds.
class ChainWriter {
 public:
  ChainWriter(const TileGraph& graph, const std::vector<int>& members,
              const std::vector<View>& views, const std::vector<View>& prefetched)
      : nodes_(graph.nodes),
        views_(views),
        domain_(nodes_[members[0]].domain),
        lane_bytes_(nodes_[members[0]].lane_bytes),
        values_(nodes_.size()) {
    for (const View& view : prefetched) emit(L::Prefetch, add_view(view, false));
    for (int member : members) {
      values_[member].pending = true;
      for (int argument : nodes_[member].arguments) ++values_[argument].uses;
    }
    for (int member : members) {
      if (views[member].slot >= 0 && values_[member].pending) compute(member);
    }
    emit(L::End);
  }

  Chain finish(int64_t& temporary_bytes) {
    temporary_bytes = std::max(temporary_bytes, temporary_bytes_);
    if (chain_.views.size() > kMaxChainViews)
      fail(ErrorKind::Runtime, "a loop has too many operands");
    return std::move(chain_);
  }

 private:
  using Operand = ChainOp::Operand;

  struct Value {
    bool pending = false;  // a member that is yet to be computed
    int uses = 0;
    std::optional<Operand> place;
  };

  Operand add_view(View view, bool temporary) {
    chain_.views.push_back(view);
    return {int32_t(chain_.views.size() - 1), temporary ? 0 : -1};
  }

  Operand place_of(int node) {
    auto& place = values_[node].place;
    if (!place) place = add_view(seen_from(domain_, views_[node]), false);
    return *place;
  }

  Operand take_temporary() {
    if (free_temporaries_.empty()) {
      free_temporaries_.push_back(add_view({kTileBuffers, temporary_bytes_}, true));
      temporary_bytes_ += lane_bytes_ * MG_FOR_ACTIVE_ISA(chain_shape)(lane_bytes_).block;
    }
    const Operand temporary = free_temporaries_.back();
    free_temporaries_.pop_back();
    return temporary;
  }

  void emit(L op, std::optional<Operand> a = {}, std::optional<Operand> b = {}) {
    if (const auto both = paired(last_op_, op)) {
      b = std::exchange(a, chain_.ops.back().a);
      chain_.ops.pop_back();
      op = *both;
    }
    const auto is_uniform = [&](std::optional<Operand> operand) {
      return operand && operand->column_mask && chain_.views[operand->view].column_step == 0;
    };
    ChainOp& added = chain_.ops.emplace_back(
        MG_FOR_ACTIVE_ISA(chain_op)(op, lane_bytes_, is_uniform(a), is_uniform(b)));
    added.a = a.value_or(Operand{});
    added.b = b.value_or(Operand{});
    last_op_ = op;
  }

  void release(int node) {
    Value& value = values_[node];
    if (--value.uses == 0 && value.place && !value.place->column_mask) {
      free_temporaries_.push_back(*value.place);
    }
  }

  void into_block(int node) {
    if (values_[node].pending) return compute(node);
    if (in_block_ != node) emit(L::Load, place_of(node));
    in_block_ = node;
  }

  void into_memory(int node) {
    if (!values_[node].pending) return;
    compute(node);
    if (!values_[node].place) emit(L::Store, values_[node].place = take_temporary());
  }

  // Whether the node is a product of values in memory that nothing but one sum needs.
  bool is_bare_product(int node) const {
    const TileNode& product = nodes_[node];
    return values_[node].pending && values_[node].uses == 1 && views_[node].slot < 0 &&
           (product.lane_op == L::Multiply || product.lane_op == L::Square) &&
           !values_[product.arguments.front()].pending &&
           !values_[product.arguments.back()].pending;
  }

  void compute_binary(L op, int a, int b) {
    if (op == L::Add && is_bare_product(a) && values_[b].pending && !is_bare_product(b))
      std::swap(a, b);
    if (op == L::Add && values_[a].pending && is_bare_product(b)) {
      const std::vector<int>& factors = nodes_[b].arguments;
      into_block(a);
      emit(L::AddProduct, place_of(factors.front()), place_of(factors.back()));
      for (int factor : factors) release(factor);
      return;
    }
    // Whichever comes later goes to the block last, so that a long sum needs one temporary.
    const bool prefers_b =
        values_[b].pending ? !values_[a].pending || a < b : !values_[a].pending && in_block_ == b;
    if (prefers_b && mirrored(op)) {
      std::swap(a, b);
      op = *mirrored(op);
    }
    into_memory(b);
    into_block(a);
    emit(op, place_of(b));
  }

  void compute(int id) {
    const TileNode& node = nodes_[id];
    const std::vector<int>& arguments = node.arguments;
    const L op = node.lane_op;
    values_[id].pending = false;
    if (op < L::Store) {
      emit(op, place_of(arguments[0]));
    } else if (op < L::End) {
      into_block(arguments[0]);
      emit(op, place_of(id));
      return release(arguments[0]);
    } else if (arguments.size() == 1) {
      into_block(arguments[0]);
      emit(op);
    } else if (arguments.size() == 2) {
      compute_binary(op, arguments[0], arguments[1]);
    } else {
      into_memory(arguments[1]);
      into_memory(arguments[2]);
      into_block(arguments[0]);
      emit(op, place_of(arguments[1]), place_of(arguments[2]));
    }
    for (int argument : arguments) release(argument);
    in_block_ = id;
    if (views_[id].slot >= 0) {
      emit(L::Store, place_of(id));
    } else if (values_[id].uses > 1) {
      emit(L::Store, values_[id].place = take_temporary());
    }
  }

  const std::vector<TileNode>& nodes_;
  const std::vector<View>& views_;
  const unsigned domain_;
  const int lane_bytes_;
  std::vector<Value> values_;
  std::vector<Operand> free_temporaries_;
  int64_t temporary_bytes_ = 0;
  int in_block_ = -1;
  L last_op_ = L::End;
  Chain chain_;
};

}  // namespace

Chain write_chain(const TileGraph& graph, const std::vector<int>& members,
                  const std::vector<View>& views, const std::vector<View>& prefetched,
                  int64_t& temporary_bytes) {
  return ChainWriter(graph, members, views, prefetched).finish(temporary_bytes);
}

}  // namespace mg::cpu
