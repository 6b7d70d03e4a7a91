#include "cpu/loops/tiling.h"

#include <algorithm>
#include <cstdlib>

#include "cpu/loops/routines.h"
#include "graph/op.h"
#include "loops/loop_space.h"

namespace mg::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kColumnGranule = 128;  // a whole number of blocks on every instruction set
constexpr int64_t kLongestWholeRow = 1 << 15;

bool touches_memory(const Instruction& i) { return i.kind == Kind::Load || i.kind == Kind::Store; }

// Whether a row is read again after a reduction of it.
bool revisits_rows(const Loop& loop) {
  std::vector<bool> follows_reduction;
  for (const Instruction& instruction : loop.code) {
    bool follows = false;
    for (int argument : instruction.arguments) follows = follows || follows_reduction[argument];
    if (follows && !instruction.per_row) return true;
    follows_reduction.push_back(follows || instruction.kind == Kind::Reduce);
  }
  return false;
}

Tiling sized(const Loop& loop, size_t row_axis, size_t column_axis, int64_t budget) {
  const int64_t height = loop.shape[row_axis], width = loop.shape[column_axis];
  const bool across = column_axis >= loop.row_axis, down = !across && row_axis >= loop.row_axis;
  int64_t least_rows = !down ? 1 : height <= 64 ? height : 8;
  for (const Instruction& instruction : loop.code) {
    if (!touches_memory(instruction)) continue;
    const int64_t near = std::abs(instruction.access.strides[row_axis]);
    const bool transposes = near > 0 && near < std::abs(instruction.access.strides[column_axis]);
    if (transposes) least_rows = std::max(least_rows, std::min<int64_t>(height, 32));
  }

  Tiling tiling{row_axis, column_axis};
  const int64_t pieces = divide_up(width, std::max(budget / least_rows, kColumnGranule));
  tiling.columns = std::min(width, divide_up(width, pieces * kColumnGranule) * kColumnGranule);
  if (across && width <= kLongestWholeRow && revisits_rows(loop)) {
    tiling.columns = width;
    least_rows = std::min(least_rows, divide_up(kLongestWholeRow, width));
  }
  tiling.rows = std::clamp(budget / tiling.columns, least_rows, height);
  if (down) tiling.rows = std::min(tiling.rows, kMaxRowsDown);
  if (tiling.rows < height && tiling.rows > kBlockVectors) {
    tiling.rows -= tiling.rows % (tiling.rows > 16 ? 16 : kBlockVectors);
  }

  for (size_t axis = loop.row_axis; axis < loop.shape.size(); ++axis) {
    const int64_t covered = axis == column_axis ? tiling.columns
                            : axis == row_axis  ? tiling.rows
                                                : 1;
    if (covered < loop.shape[axis]) tiling.whole = false;
  }
  if (across && row_axis >= loop.row_axis && height > 1) tiling.whole = false;
  return tiling;
}

// Rough cycles per element, beyond what contiguous memory would take.
double access_cost(const Access& access, const Tiling& tiling, const Shape& shape) {
  const int64_t row = access.strides[tiling.row_axis], column = access.strides[tiling.column_axis];
  if (row == 0 && column == 0) return 0;
  const double columns = tiling.columns;
  double cost = 0;
  if (column != 0 && column != 1) {
    const bool shuffles = tiling.rows >= 8 || (column <= 4 && column == tiling.rows);
    cost = row == 1 && columns >= 8 && shuffles ? 0.5 : 1.2;

  } else if (tiling.flat && row != column * tiling.columns) {
    cost = row == 0 ? 0.2 : 0.15 + 3 / columns;
  }
  // Neighbours in memory that the tile leaves for later cost a second visit to their cache line.
  int64_t run = 1;
  for (int round = 0; round < 2; ++round) {
    if (std::abs(column) == run) run *= tiling.columns;
    if (std::abs(row) == run) run *= tiling.rows;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool in_tile = axis == tiling.row_axis || axis == tiling.column_axis;
    if (!in_tile && std::abs(access.strides[axis]) == run) {
      cost += 0.5 * std::min<int64_t>(shape[axis], 16) * std::min(1.0, 2.0 / run);
    }
  }
  if (tiling.flat && (row == 0 || column == 0)) return cost;
  return cost / (row == 0 ? tiling.rows : column == 0 ? columns : 1);
}

// Rough cycles per element.
double cost_of(const Loop& loop, const Tiling& tiling) {
  const bool has_doubles = std::any_of(loop.code.begin(), loop.code.end(),
                                       [](const Instruction& i) { return is_double(i.dtype); });
  const ChainShape chain = MG_FOR_ACTIVE_ISA(chain_shape)(has_doubles ? 8 : least_lane_bytes(loop));
  const double columns = tiling.columns;
  const int64_t run = tiling.flat ? tiling.rows * tiling.columns : tiling.columns;
  const bool stacks = !tiling.flat && tiling.rows >= kBlockVectors && run >= chain.lanes;
  const double vectors = divide_up(run % chain.block, chain.lanes);
  const double passes = stacks               ? run / chain.block + 1.25 * vectors / kBlockVectors
                        : run >= chain.block ? divide_up(run, chain.block)
                                             : 0.7 * vectors;
  const double per_op = (5 * passes + 1) / run;
  double cost = 12 * passes / run + (40.0 + 10 * loop.code.size()) / (tiling.rows * columns);
  for (const Instruction& instruction : loop.code) {
    if (touches_memory(instruction)) cost += access_cost(instruction.access, tiling, loop.shape);
    if (instruction.kind == Kind::Reduce) {
      cost += tiling.column_axis >= loop.row_axis
                  ? 16 / columns
                  : 1.0 / tiling.rows + 2.0 * divide_up(tiling.columns, chain.lanes) / columns;
    } else if (instruction.kind != Kind::Literal && !instruction.per_row) {
      cost += per_op;
    }
  }
  return cost;
}

void insert_axis(Loop& loop, size_t position) {
  loop.shape.insert(loop.shape.begin() + position, 1);
  for (Instruction& instruction : loop.code) {
    Ints& strides = instruction.access.strides;
    if (has_access(instruction)) strides.insert(strides.begin() + position, 0);
  }
}

}  // namespace

int least_lane_bytes(const Loop& loop) {
  constexpr std::string_view kOnBytes[] = {
      "add",        "subtract",    "multiply",  "negative", "abs",        "maximum",
      "minimum",    "equal",       "not_equal", "less",     "less_equal", "bitwise_and",
      "bitwise_or", "bitwise_xor", "where",     "invert",   "cast",       "bitcast"};
  const auto suits = [&](const Instruction& i) {
    return itemsize(i.dtype) == 1 && i.kind != Kind::Index &&
           (!i.op || std::count(std::begin(kOnBytes), std::end(kOnBytes), i.op->name));
  };
  return std::all_of(loop.code.begin(), loop.code.end(), suits) ? 1 : 4;
}

Loop with_two_axes(Loop loop) {
  const bool reduces = std::any_of(loop.code.begin(), loop.code.end(),
                                   [](const Instruction& i) { return i.kind == Kind::Reduce; });
  if (reduces && loop.row_axis == loop.shape.size()) insert_axis(loop, loop.shape.size());
  for (; loop.shape.size() < 2; ++loop.row_axis) insert_axis(loop, 0);
  return loop;
}

Tiling choose_tiling(const Loop& loop, int64_t budget) {
  const size_t rank = loop.shape.size();
  Tiling best;
  double least_cost = 1e30;
  for (size_t column = rank; column-- > 0;) {
    for (size_t row = rank; row-- > 0;) {
      const bool misses_row = loop.row_axis < rank && std::max(row, column) < loop.row_axis;
      if (row == column || misses_row) continue;
      Tiling tiling = sized(loop, row, column, budget);
      for (bool flat : {false, true}) {
        if (flat && (tiling.columns < loop.shape[column] || tiling.rows == 1)) continue;
        tiling.flat = flat;
        // Later axes come first, and keep their place unless clearly beaten.
        const double cost = cost_of(loop, tiling);
        if (cost < 0.9 * least_cost) best = tiling, least_cost = cost;
      }
    }
  }
  return best;
}

double estimated_cycles(const Loop& given) {
  const Loop loop = with_two_axes(given);
  return cost_of(loop, choose_tiling(loop, kUsualTile)) * element_count(loop.shape);
}

}  // namespace mg::cpu
