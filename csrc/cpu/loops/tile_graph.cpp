#include "cpu/loops/tile_graph.h"

#include <algorithm>

namespace mg::cpu {

using Kind = TileNode::Kind;

Access part_of_pairs(Access pairs, int part) {
  pairs.offset = 2 * pairs.offset + part;
  for (int64_t& stride : pairs.strides) stride *= 2;
  return pairs;
}

TileGraph::TileGraph(const Loop& loop, const Tiling& tiling)
    : loop(loop),
      tiling(tiling),
      full_domain(loop.shape[tiling.row_axis] > 1 ? kAlongRows | kAlongColumns : kAlongColumns),
      least_lane(least_lane_bytes(loop)) {}

int TileGraph::add(TileNode node) {
  nodes.push_back(std::move(node));
  return static_cast<int>(nodes.size()) - 1;
}

int TileGraph::literal(uint64_t bits, int itemsize) {
  if (itemsize == 4) bits = uint32_t(bits);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (is_literal(i) && nodes[i].itemsize == itemsize && literal_bits(i) == bits) return i;
  }
  literals.push_back(bits);
  return add({.itemsize = itemsize, .view = {kLiterals, 8 * int64_t(literals.size() - 1)}});
}

TileNode TileGraph::located(const Access& access, int itemsize, int operand) {
  Ints steps = access.strides;
  for (int64_t& step : steps) step *= itemsize;
  // Accesses that differ only in their offsets, as in a stencil, share a cursor.
  size_t index = 0;
  while (index < cursors.size() &&
         (cursors[index].operand != operand || cursors[index].steps != steps)) {
    ++index;
  }
  if (index == cursors.size()) cursors.push_back({operand, steps});

  TileNode node{.itemsize = itemsize};
  node.view = {kFixedSlots + int(index), access.offset * itemsize, steps[tiling.row_axis],
               steps[tiling.column_axis]};
  if (node.view.row_step) node.domain |= kAlongRows;
  if (node.view.column_step) node.domain |= kAlongColumns;
  node.sweeps =
      std::any_of(steps.begin() + loop.row_axis, steps.end(), [](int64_t s) { return s; });
  return node;
}

int TileGraph::memory(const Access& access, int itemsize, int operand) {
  return add(located(access, itemsize, operand));
}

int TileGraph::count(const Access& access) {
  TileNode node = located(access, 1, -1);
  node.kind = Kind::Count;
  node.itemsize = 4;
  std::swap(node.view, node.counter);
  return add(std::move(node));
}

bool TileGraph::is_contiguous(const TileNode& node) const {
  const View& view = node.view;
  if (view.slot < 0 || node.domain == 0) return true;
  if (node.domain == kAlongRows) return view.row_step == node.itemsize;
  const bool dense = view.row_step == tiling.columns * node.itemsize;
  return view.column_step == node.itemsize && (dense || !tiling.flat || node.domain != full_domain);
}

int TileGraph::copied(int node, unsigned domain) {
  for (size_t i = node; i < nodes.size(); ++i) {
    const TileNode& other = nodes[i];
    if (other.kind == Kind::Copy && other.arguments[0] == node && other.domain == domain &&
        !other.is_store()) {
      return i;
    }
  }
  const TileNode& source = nodes[node];
  return add({Kind::Copy, {node}, source.itemsize, domain, source.sweeps, source.phase});
}

// The node, or a copy of it, that a routine running over `domain` can read.
int TileGraph::readable(int node, unsigned domain) {
  const unsigned own = nodes[node].domain;
  if (tiling.flat && domain == full_domain && own != domain && own != 0)
    return copied(node, domain);
  // One value for each row can be read wherever it lies.
  const bool per_row = own == kAlongRows && domain != own;
  return per_row || is_contiguous(nodes[node]) ? node : copied(node, own);
}

int TileGraph::lane(LaneOp op, std::vector<int> arguments) {
  TileNode node{Kind::Lane, std::move(arguments)};
  node.lane_op = op;
  node.lane_bytes =
      widens_to_64_bits(op) ? 8 : std::max(nodes[node.arguments[0]].itemsize, least_lane);
  node.itemsize = narrows_to_32_bits(op) ? 4 : node.lane_bytes;
  for (int argument : node.arguments) {
    node.domain |= nodes[argument].domain;
    node.sweeps |= nodes[argument].sweeps;
    node.phase = std::max(node.phase, nodes[argument].phase);
  }
  for (int& argument : node.arguments) argument = readable(argument, node.domain);
  return add(std::move(node));
}

int TileGraph::reduce(ReduceOp op, ReduceType type, int argument) {
  const TileNode& source = nodes[argument];
  const bool in_place = (source.domain & kAlongColumns) &&
                        (source.view.slot < 0 || source.view.column_step == source.itemsize);
  TileNode node{Kind::Reduce, {in_place ? argument : copied(argument, full_domain)}};
  const bool locates = op == ReduceOp::ArgMaximum || op == ReduceOp::ArgMinimum;
  node.itemsize = locates ? 8 : nodes[argument].itemsize;
  node.domain = !reduces_across()                 ? kAlongColumns
                : tiling.row_axis < loop.row_axis ? full_domain & kAlongRows
                                                  : 0;
  node.phase = nodes[argument].phase + 1;
  node.reducer = MG_FOR_ACTIVE_ISA(reducer)(op, type);
  if (locates) {
    Ints positions = contiguous_strides(loop.shape);
    std::fill_n(positions.begin(), loop.row_axis, 0);
    node.counter = located({.strides = positions}, 1, -1).view;
  }
  return add(std::move(node));
}

void TileGraph::store(int value, const Access& access, int itemsize, int operand) {
  TileNode target = located(access, itemsize, operand);
  target.phase = nodes[value].phase;
  const bool direct = is_contiguous(target);
  if (nodes[value].itemsize != itemsize ||
      (direct && nodes[value].kind == Kind::Lane && nodes[value].domain == target.domain)) {
    TileNode cut = target;
    cut.kind = Kind::Lane;
    cut.lane_op = itemsize >= least_lane ? LaneOp::Store
                  : itemsize == 1        ? LaneOp::Store8
                                         : LaneOp::Store16;
    if (itemsize == 4 && narrows_to_32_bits(nodes[value].lane_op)) {
      cut.lane_op = nodes[value].lane_op;
      value = nodes[value].arguments[0];
    }
    cut.lane_bytes = nodes[value].itemsize;
    cut.arguments = {readable(value, target.domain)};
    if (!direct) cut.view = {};
    value = add(std::move(cut));
    if (direct) return;
  }
  target.kind = Kind::Copy;
  target.arguments = {value};
  add(std::move(target));
}

void TileGraph::store_pair(int first, int second, const Access& access, int operand) {
  const int itemsize = nodes[first].itemsize;
  const unsigned domain = located(access, 2 * itemsize, operand).domain;
  // Two contiguous values are interleaved by shuffles.
  for (int* part : {&first, &second}) {
    if (nodes[*part].domain != domain || !is_contiguous(nodes[*part]))
      *part = copied(*part, domain);
  }
  store(first, part_of_pairs(access, 0), itemsize, operand);
  store(second, part_of_pairs(access, 1), itemsize, operand);
}

}  // namespace mg::cpu
