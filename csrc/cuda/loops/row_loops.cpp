// Loops with rows. Some threads, the row's lanes, share each row, and pass over it once for each
// level of reductions. A row that fits their registers is read once. A long one is split among
// blocks, and a second kernel joins their states in a fixed order.
#include <algorithm>

#include "cuda/loops/loop_shapes.h"
#include "cuda/op_table.h"

namespace mg::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kMostLanes = 1024;
constexpr int64_t kFewestSplitSteps = 8;
constexpr int64_t kFewestForColumns = 1 << 21;  // elements that repay a second kernel

struct Layout {
  Share share = {};
  int64_t lanes = 1;
  int64_t rows_per_block = 1;
  bool lanes_are_apart = false;  // neighbouring threads take neighbouring rows
  int64_t steps = 1;             // of one block along a row
  int64_t splits = 1;

  int64_t threads() const { return lanes * rows_per_block; }
};

class RowLoop {
 public:
  RowLoop(Planner& planner, const Loop& loop, const Locate& locate)
      : planner_(planner), loop_(loop), locate_(locate), bundles_(bundles_of(loop)) {
    for (size_t d = 0; d < loop.shape.size(); ++d) {
      (d < loop.row_axis ? rows_ : length_) *= loop.shape[d];
    }
    for (const Instruction& instruction : loop.code) {
      int level = 0;
      for (int argument : instruction.arguments) level = std::max(level, levels_[argument]);
      if (instruction.kind == Kind::Reduce || !instruction.per_row) {
        passes_ = std::max(passes_, level + 1);
      }
      if (instruction.kind == Kind::Reduce) reductions_.push_back(static_cast<int>(levels_.size()));
      levels_.push_back(level + (instruction.kind == Kind::Reduce));
    }
  }

  void add() {
    const Layout layout = choose_layout();
    if (layout.lanes_are_apart && can_split() && length_ >= kMostSteps &&
        (layout.splits > 1 || rows_ * length_ >= kFewestForColumns)) {
      if (const auto states = add_column_splits(planner_, loop_, locate_))
        return add_join(states->splits, states->start);
    }
    if (layout.splits == 1) return add_whole(layout);
    const Ref states = planner_.workspace(reductions_.size() * rows_ * layout.splits * kStateBytes);
    add_splits(layout, states);
    add_join(layout.splits, states);
  }

 private:
  // Whether more bytes lie in order across the rows than along them.
  bool rows_are_columns() const {
    int64_t balance = 0;
    for (const Instruction& instruction : loop_.code) {
      const bool moves = instruction.kind == Kind::Load || instruction.kind == Kind::Store;
      if (!moves || instruction.per_row || loop_.row_axis == 0) continue;
      const int64_t along = std::abs(instruction.access.strides.back());
      const int64_t across = std::abs(instruction.access.strides[loop_.row_axis - 1]);
      if (along == 0 || across == 0) continue;
      balance += (across < along ? 1 : -1) * static_cast<int64_t>(itemsize(instruction.dtype));
    }
    return balance > 0;
  }

  bool can_split() const { return passes_ == 1 && !reductions_.empty(); }

  Layout choose_layout() const {
    const int64_t busy = resident_threads(planner_.gpu);
    Layout layout{.lanes_are_apart = rows_are_columns()};
    layout.share.width = layout.lanes_are_apart ? 1 : vector_width(loop_);
    const int64_t runs = length_ / layout.share.width;
    const int64_t most_items =
        std::clamp<int64_t>(elements_in_flight(loop_) / layout.share.width, 1, 8);
    int64_t most_lanes = can_split() && runs > kMostLanes * most_items ? kBlockThreads : kMostLanes;
    if (layout.lanes_are_apart) {
      most_lanes = kBlockThreads / std::min<int64_t>(32, power_of_two(rows_));
    }
    layout.lanes = std::min(most_lanes, power_of_two(divide_up(runs, most_items)));
    while (layout.lanes < std::min({runs, most_lanes, kBlockThreads}) &&
           layout.lanes * rows_ < busy) {
      layout.lanes *= 2;
    }
    layout.rows_per_block = rows_per_block(layout.lanes);
    layout.share.items = std::min(most_items, divide_up(runs, layout.lanes));
    layout.steps = divide_up(runs, layout.lanes * layout.share.items);
    if (can_split() && layout.steps >= kFewestSplitSteps) {
      const int64_t wanted = std::min(2 * busy / (rows_ * layout.lanes), layout.steps / 2);
      const int64_t all_steps = layout.steps;
      layout.steps = std::min(kMostSteps, divide_up(all_steps, std::max<int64_t>(wanted, 1)));
      layout.splits = divide_up(all_steps, layout.steps);
    }
    return layout;
  }

  int64_t rows_per_block(int64_t lanes) const {
    const int64_t fewest = divide_up(32, lanes);  // shuffles need whole warps
    return std::max(fewest, std::min(kBlockThreads / lanes, power_of_two(rows_)));
  }

  // A row past the end repeats the last one, so that its threads still meet every barrier.
  LoopWriter begin(std::string_view name, const Layout& layout, bool has_states) const {
    LoopWriter writer(loop_, layout.share);
    const int64_t lanes = layout.lanes, rows = layout.rows_per_block;
    const int64_t row_blocks = divide_up(rows_, rows);
    Source& source = writer.source;
    writer.begin_kernel(name, layout.threads(), has_states ? ", char* states" : "");
    source.line("const u32 lane = threadIdx.x ",
                layout.lanes_are_apart ? text("/ ", rows) : text("% ", lanes), ";");
    source.line("const u32 wanted_row = blockIdx.x % ", row_blocks, "u * ", rows, " + threadIdx.x ",
                layout.lanes_are_apart ? text("% ", rows) : text("/ ", lanes), ";");
    source.line("const u32 split = blockIdx.x / ", row_blocks, "u;");
    source.line("const bool live = ", rows_ % rows ? text("wanted_row < ", rows_, "u;") : "true;");
    source.line("const u32 row = live ? wanted_row : ", rows_ - 1, "u;");
    writer.declare_outer("row");
    for (int id : reductions_) {
      const Instruction& reduce = loop_.code[id];
      source.line("using R", id, " = ", kernel_of(*reduce.op).reduction, "<Wide<",
                  device_type(loop_.code[reduce.arguments[0]].dtype), ">>;");
      source.line("R", id, "::State s", id, " = R", id, "::start();");
    }
    return writer;
  }

  void end(LoopWriter& writer, std::string name, const Layout& layout, std::vector<Ref> more) {
    writer.source.line("}");
    std::vector<Ref> arguments = arguments_of(writer, locate_);
    arguments.insert(arguments.end(), more.begin(), more.end());
    const int64_t blocks = divide_up(rows_, layout.rows_per_block) * layout.splits;
    planner_.add_kernel(writer.source, std::move(name),
                        Grid::of_blocks(blocks, layout.threads()).early(), std::move(arguments));
  }

  void write_pass(LoopWriter& writer, const Layout& layout, int level) const {
    Source& source = writer.source;
    for (int id = 0; id < static_cast<int>(loop_.code.size()); ++id) {
      const bool is_store = loop_.code[id].kind == Kind::Store;
      if (!is_store && !writer.is_array(id) && levels_[id] <= level) writer.define(id);
    }
    const int64_t per_step = layout.lanes * layout.share.items;
    const bool overruns = per_step * layout.steps * layout.splits * layout.share.width > length_;
    const bool is_held = layout.steps == 1 && layout.splits == 1;
    if (!is_held) {
      source.line("_Pragma(\"unroll 1\") for (u32 step = 0; step < ", layout.steps, "; ++step) {");
      writer.declare_items(text("(split * ", layout.steps, " + step) * ", per_step, " + lane"),
                           layout.lanes, overruns);
    } else if (level == 0) {
      writer.declare_items("lane", layout.lanes, overruns);
    }
    for (int id : reductions_) {
      if (levels_[id] != level + 1) continue;
      define_arguments(writer, loop_, {id});
      source.line("{").line("auto part = R", id, "::start();");
      source.line("EACH(e, U * V) if (ok[e / V]) part = R", id, "::join(part, R", id, "::of(widen(",
                  writer.operand(loop_.code[id].arguments[0]), "), at[e / V] + e % V));");
      source.line("s", id, " = R", id, "::join(s", id, ", part);").line("}");
    }
    for (const Bundle& bundle : bundles_) {
      int last_level = 0;
      for (int id : bundle) last_level = std::max(last_level, levels_[id]);
      if (loop_.code[bundle[0]].per_row || last_level != level) continue;
      define_arguments(writer, loop_, bundle);
      writer.write_stores(bundle);
    }
    if (is_held) return;
    source.line("}");
    writer.forget_arrays();
  }

  void write_results(LoopWriter& writer, const Layout& layout, int level) const {
    for (int id : reductions_) {
      if (levels_[id] != level + 1) continue;
      writer.source.line("s", id, " = join_lanes<R", id, ", ", layout.lanes, ", ",
                         layout.lanes_are_apart ? layout.rows_per_block : 1, ", ", layout.threads(),
                         ">(s", id, ");");
      writer.source.line("const auto r", id, " = ", device_type(loop_.code[id].dtype), "(R", id,
                         "::result(s", id, "));");
      writer.mark_defined(id);
    }
  }

  void write_row_stores(LoopWriter& writer) const {
    for (const Bundle& bundle : bundles_) {
      if (loop_.code[bundle[0]].per_row) writer.write_stores(bundle);
    }
  }

  // The array of this row's states, one for each split.
  std::string states_of(size_t reduction, int64_t splits) const {
    return text("(reinterpret_cast<R", reductions_[reduction], "::State*>(states + ",
                reduction * rows_ * splits * kStateBytes, "ull) + row * ", splits, "ull)");
  }

  void add_whole(const Layout& layout) {
    LoopWriter writer = begin("rows", layout, false);
    for (int level = 0; level < passes_; ++level) {
      write_pass(writer, layout, level);
      write_results(writer, layout, level);
    }
    write_row_stores(writer);
    end(writer, "rows", layout, {});
  }

  void add_splits(const Layout& layout, Ref states) {
    LoopWriter writer = begin("split_rows", layout, true);
    write_pass(writer, layout, 0);
    write_results(writer, layout, 0);
    for (size_t i = 0; i < reductions_.size(); ++i) {
      writer.source.line("if (live && lane == 0) ", states_of(i, layout.splits), "[split] = s",
                         reductions_[i], ";");
    }
    end(writer, "split_rows", layout, {states});
  }

  void add_join(int64_t splits, Ref states) {
    const int64_t lanes = std::min(kMostLanes, power_of_two(divide_up(splits, 4)));
    const Layout layout{.lanes = lanes, .rows_per_block = rows_per_block(lanes)};
    LoopWriter writer = begin("join_rows", layout, true);
    for (size_t i = 0; i < reductions_.size(); ++i) {
      const int id = reductions_[i];
      writer.source.line("for (u32 i = lane; i < ", splits, "; i += ", lanes, ") s", id, " = R", id,
                         "::join(s", id, ", ", states_of(i, splits), "[i]);");
    }
    write_results(writer, layout, 0);
    write_row_stores(writer);
    end(writer, "join_rows", layout, {states});
  }

  Planner& planner_;
  const Loop& loop_;
  const Locate& locate_;
  const std::vector<Bundle> bundles_;
  int64_t rows_ = 1, length_ = 1;
  std::vector<int> levels_;  // by instruction: how many reductions must finish, one after another
  std::vector<int> reductions_;
  int passes_ = 0;
};

}  // namespace

void add_row_loop(Planner& planner, const Loop& loop, const Locate& locate) {
  RowLoop(planner, loop, locate).add();
}

}  // namespace mg::cuda
