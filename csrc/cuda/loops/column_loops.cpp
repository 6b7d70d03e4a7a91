// Reductions of rows that lie side by side in memory, as the columns of a matrix do. A thread takes
// a vector of neighbouring rows, so the loop is written as one without rows, whose last axis is the
// one across them.
#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/loops/loop_shapes.h"
#include "cuda/op_table.h"

namespace mg::cuda {
namespace {

using Kind = Instruction::Kind;

// The loop with its last axis outside the rows moved to the end, and none of its stores per row.
Loop turned(const Loop& loop) {
  Ints order(loop.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + loop.row_axis - 1, order.begin() + loop.row_axis, order.end());
  Loop plain{permuted(loop.shape, order), order.size(), {}};
  for (Instruction instruction : loop.code) {
    if (instruction.kind == Kind::Store && instruction.per_row) continue;
    Ints& strides = instruction.access.strides;
    if (!strides.empty()) strides = permuted(strides, order);
    plain.code.push_back(std::move(instruction));
  }
  return plain;
}

}  // namespace

ColumnShare::ColumnShare(const Gpu& gpu, int64_t matrices, int64_t vectors, int64_t length,
                         int64_t items, int64_t most_steps)
    : across(std::min<int64_t>(vectors, 32)) {
  for (int64_t fewer = 32; fewer >= 8; --fewer) {
    if (vectors % across != 0 && vectors % fewer == 0) across = fewer;
  }
  down = std::min(kBlockThreads / across, divide_up(length, items));
  strips = divide_up(vectors, across);
  const int64_t all_steps = divide_up(length, down * items);
  const int64_t wanted = 4 * gpu.processor_count / (matrices * strips);
  steps = std::min(most_steps, divide_up(all_steps, std::max<int64_t>(wanted, 1)));
  splits = divide_up(all_steps, steps);
}

void ColumnShare::define(Source& source) const {
  source.number("kAcross", across).number("kDown", down).number("kStrips", strips);
  source.number("kSteps", steps).number("kSplits", splits).include("columns");
}

std::optional<SplitStates> add_column_splits(Planner& planner, const Loop& given,
                                             const Locate& locate) {
  Loop loop = turned(given);
  const int64_t width = std::min<int64_t>(vector_width(loop), 8), columns = loop.shape.back();
  if (width == 1) return std::nullopt;
  const size_t first_along = given.row_axis - 1, last = loop.shape.size() - 1;
  const int64_t matrices = element_count({loop.shape.begin(), loop.shape.begin() + first_along});
  const int64_t rows = matrices * columns, length = element_count(loop.shape) / rows;
  std::vector<int> reductions;
  std::vector<bool> is_fixed;  // along the row
  int64_t moved = 0;           // vectors, for each item
  for (Instruction& instruction : loop.code) {
    if (instruction.kind == Kind::Reduce) reductions.push_back(static_cast<int>(is_fixed.size()));
    moved += instruction.kind == Kind::Load && !instruction.per_row;
    is_fixed.push_back(std::exchange(instruction.per_row, false));
  }
  const int64_t items = std::clamp<int64_t>(4 / std::max<int64_t>(moved, 1), 1, 8);
  const ColumnShare share(planner.gpu, matrices, columns / width, length, items, kMostSteps);
  const SplitStates states{planner.workspace(reductions.size() * rows * share.splits * kStateBytes),
                           share.splits};

  LoopWriter writer(loop, {items, width});
  Source& source = writer.source;
  source.include("reduction").number("kColumns", columns).number("kLength", length);
  share.define(source);
  writer.begin_kernel("split_columns", share.threads(), ", char* states");
  source.line("constexpr bool live = true; const ColumnPlace place; bool ok[U]; u32 at[U];");
  // Writes the coordinates of some axes from a number that counts along them.
  const auto split_number = [&](std::string_view number, size_t begin, size_t end) {
    int64_t stride = 1;
    for (size_t d = end; d-- > begin; stride *= loop.shape[d]) {
      source.line("EACH(u, U) c", d, "[u] = ", number, " / ", stride, "u",
                  d > begin ? text(" % ", loop.shape[d], "u") : "", ";");
    }
  };
  for (size_t d = 0; d <= last; ++d) source.line("int c", d, "[U] = {};");
  split_number("place.matrix", 0, first_along);
  split_number("place.column", last, last + 1);
  // What the rows' elements need, and is the same for all of them, is computed once.
  std::vector<bool> is_needed(loop.code.size());
  for (size_t id = loop.code.size(); id-- > 0;) {
    if (loop.code[id].kind == Kind::Reduce || !is_fixed[id]) {
      for (int argument : loop.code[id].arguments) is_needed[argument] = true;
    }
  }
  for (size_t id = 0; id < loop.code.size(); ++id) {
    if (is_needed[id] && is_fixed[id]) writer.define(static_cast<int>(id));
  }
  for (int id : reductions) {
    const Instruction& reduce = loop.code[id];
    source.line("using R", id, " = ", kernel_of(*reduce.op).reduction, "<Wide<",
                device_type(loop.code[reduce.arguments[0]].dtype), ">>;");
    source.line("R", id, "::State s", id, "[V]; EACH(v, V) s", id, "[v] = R", id, "::start();");
  }
  source.line("_Pragma(\"unroll 1\") for (u32 step = 0; step < kSteps; ++step) {");
  source.line("EACH(u, U) ok[u] = place.find(step, u, at[u]);");
  split_number("at[u]", first_along, last);
  define_arguments(writer, loop, reductions);
  for (int id : reductions) {
    source.line("EACH(e, U * V) if (ok[e / V]) s", id, "[e % V] = R", id, "::join(s", id,
                "[e % V], R", id, "::of(widen(", writer.operand(loop.code[id].arguments[0]),
                "), at[e / V]));");
  }
  write_all_stores(writer, loop);
  for (size_t i = 0; i < reductions.size(); ++i) {
    source.line("place.store<R", reductions[i], ">(states + ",
                i * rows * share.splits * kStateBytes, "ull, s", reductions[i], ");");
  }
  source.line("}");
  std::vector<Ref> arguments = arguments_of(writer, locate);
  arguments.push_back(states.start);
  planner.add_kernel(source, "split_columns",
                     Grid::of_blocks(matrices * share.blocks(), share.threads()).early(),
                     std::move(arguments));
  return states;
}

}  // namespace mg::cuda
