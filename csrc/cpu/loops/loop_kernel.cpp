#include "cpu/loops/loop_kernel.h"

#include <algorithm>

#include "cpu/loops/program.h"
#include "cpu/loops/short_rows.h"
#include "cpu/pool.h"
#include "graph/op.h"

namespace mg::cpu {
namespace {

constexpr size_t kMaxSlots = kFixedSlots + kMaxInstructions + 1;
// A tile's buffers should stay in the first-level cache, beside what streams through it.
constexpr int64_t kBufferBytes = 16 << 10;
constexpr int64_t kLeastTile = 512, kLargestTile = 16 << 10;
// Sweeps are split by their shapes alone, so that sums do not depend on the number of threads.
constexpr int64_t kMostPieces = 64, kLeastPiece = 32 << 10;

// Where a tile is.
struct Frame {
  int64_t rows, columns;
  uintptr_t slots[kMaxSlots];
};

// The tiles along some of a loop's axes, numbered in C order.
class Walk {
 public:
  Walk(const TileGraph& graph, size_t first_axis, size_t end_axis) {
    const Tiling& tiling = graph.tiling;
    for (size_t axis = end_axis; axis-- > first_axis;) {
      Axis walked{graph.loop.shape[axis]};
      if (axis == tiling.row_axis) walked.tile = tiling.rows, walked.length = &Frame::rows;
      if (axis == tiling.column_axis) walked.tile = tiling.columns, walked.length = &Frame::columns;
      walked.count = divide_up(walked.extent, walked.tile);
      if (walked.count == 1) continue;
      for (const Cursor& cursor : graph.cursors)
        walked.steps.push_back(cursor.steps[axis] * walked.tile);
      count_ *= walked.count;
      axes_.push_back(std::move(walked));
    }
  }

  int64_t count() const { return count_; }

  // Moves a frame that is at tile 0.
  void move(Frame& frame, uint64_t tile) const {
    for (const Axis& axis : axes_) {
      const int64_t index = tile % axis.count;
      tile /= axis.count;
      if (axis.length) frame.*axis.length = std::min(axis.tile, axis.extent - index * axis.tile);
      for (size_t i = 0; i < axis.steps.size(); ++i)
        frame.slots[kFixedSlots + i] += index * axis.steps[i];
    }
  }

 private:
  struct Axis {
    int64_t extent, tile = 1, count = 1;
    int64_t Frame::* length = nullptr;
    Ints steps = {};  // per cursor
  };
  std::vector<Axis> axes_;  // innermost first
  int64_t count_ = 1;
};

void run_steps(const TileSteps& steps, const Frame& frame) {
  for (const TileStep& step : steps) {
    Tile tile{frame.slots, step.views.data(), int(step.views.size()), 1,
              1,           step.chain.data(), step.itemsize};
    if (step.domain & kAlongColumns) tile.columns = frame.columns;
    if (step.domain == kAlongRows || step.joins_rows) {
      tile.columns *= frame.rows;
    } else if (step.domain & kAlongRows) {
      tile.rows = frame.rows;
    }
    step.routine(tile);
  }
}

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const TileGraph& graph, TileProgram program, size_t input_count)
      : program_(std::move(program)),
        literals_(graph.literals),
        outer_(graph, 0, graph.loop.row_axis),
        sweep_(graph, graph.loop.row_axis, graph.loop.shape.size()),
        rows_(graph.tiling.rows),
        columns_(graph.tiling.columns),
        input_count_(input_count),
        worker_bytes_(program_.tile_bytes + program_.row_bytes + program_.state_bytes) {
    for (const Cursor& cursor : graph.cursors) operands_.push_back(cursor.operand);
    const int64_t swept = element_count(graph.loop.shape) / outer_.count();
    if (outer_.count() < kMostPieces / 4) {
      pieces_ = std::clamp<int64_t>(swept / kLeastPiece, 1, std::min(kMostPieces, sweep_.count()));
    }
    tasks_ = pieces_ > 1 ? 1 : task_count(outer_.count(), swept * program_.cost);
    scratch_bytes = worker_bytes_ * (tasks_ > 1 || pieces_ > 1 ? thread_count() : 1) +
                    program_.state_bytes * (pieces_ - 1);
  }

  void run(const std::byte* const* inputs, std::byte* const* outputs,
           std::byte* scratch) const override {
    Frame origin;
    origin.rows = rows_;
    origin.columns = columns_;
    origin.slots[kLiterals] = reinterpret_cast<uintptr_t>(literals_.data());
    for (size_t i = 0; i < operands_.size(); ++i) {
      const int operand = operands_[i];
      const std::byte* data = operand < 0              ? nullptr
                              : operand < input_count_ ? inputs[operand]
                                                       : outputs[operand - input_count_];
      origin.slots[kFixedSlots + i] = reinterpret_cast<uintptr_t>(data);
    }
    const auto memory = reinterpret_cast<uintptr_t>(scratch);
    give_buffers(origin, memory);
    if (outer_.count() > 1) return run_tiles(origin, memory);
    run_stages(origin, memory);
  }

  std::string description() const {
    size_t steps = 0;
    for (const Stage& stage : program_.stages) steps += stage.once.size() + stage.sweep.size();
    return text(outer_.count() * sweep_.count(), " tiles of ", rows_, " x ", columns_, ", ", steps,
                " steps, ", worker_bytes_, " bytes of buffers, ", tasks_ * pieces_, " tasks");
  }

 private:
  void copy(Frame& to, const Frame& from) const {
    to.rows = from.rows;
    to.columns = from.columns;
    std::copy_n(from.slots, kFixedSlots + operands_.size(), to.slots);
  }

  void give_buffers(Frame& frame, uintptr_t memory) const {
    frame.slots[kTileBuffers] = memory;
    frame.slots[kRowBuffers] = memory + program_.tile_bytes;
    frame.slots[kStates] = frame.slots[kRowBuffers] + program_.row_bytes;
  }

  void run_tiles(const Frame& origin, uintptr_t memory) const {
    parallel_for(tasks_, [&](int64_t task, int worker) {
      const int64_t end = outer_.count() * (task + 1) / tasks_;
      for (int64_t tile = outer_.count() * task / tasks_; tile < end; ++tile) {
        Frame frame;
        copy(frame, origin);
        give_buffers(frame, memory + worker * worker_bytes_);
        outer_.move(frame, tile);
        run_stages(frame, memory);
      }
    });
  }

  void run_stages(Frame& frame, uintptr_t memory) const {
    for (const Stage& stage : program_.stages) {
      run_steps(stage.once, frame);
      if (!stage.sweep.empty()) run_sweep(stage, frame, memory);
    }
  }

  void run_sweep(const Stage& stage, Frame& start, uintptr_t memory) const {
    const auto states_of = [&](int64_t piece) {
      if (piece == 0) return start.slots[kStates];
      return uintptr_t(memory + scratch_bytes - piece * program_.state_bytes);
    };
    parallel_for(pieces_, [&](int64_t piece, int worker) {
      const int64_t first = sweep_.count() * piece / pieces_;
      const int64_t end = sweep_.count() * (piece + 1) / pieces_;
      for (int64_t tile = first; tile < end; ++tile) {
        Frame frame;
        copy(frame, start);
        frame.slots[kTileBuffers] += worker * worker_bytes_;
        frame.slots[kStates] = states_of(piece);
        sweep_.move(frame, tile);
        if (tile == first) run_steps(stage.starts, frame);
        run_steps(stage.sweep, frame);
      }
    });
    for (int64_t piece = 1; piece < pieces_; ++piece) {
      start.slots[kOtherStates] = states_of(piece);
      run_steps(stage.merges, start);
    }
  }

  const TileProgram program_;
  const std::vector<uint64_t> literals_;
  const Walk outer_, sweep_;
  const int64_t rows_, columns_;
  const int input_count_;
  const int64_t worker_bytes_;
  std::vector<int> operands_;  // per cursor
  // Threads share either the outer tiles or each sweep.
  int64_t tasks_ = 1, pieces_ = 1;
};

// Lists the values that instructions of one kind access, and numbers them from `first`.
Values number_operands(const Loop& loop, Instruction::Kind kind, size_t first,
                       std::vector<int>& operands) {
  Values values;
  for (size_t i = 0; i < loop.code.size(); ++i) {
    if (loop.code[i].kind != kind) continue;
    const Value value = loop.code[i].access.value;
    const size_t index = std::find(values.begin(), values.end(), value) - values.begin();
    if (index == values.size()) values.push_back(value);
    operands[i] = first + index;
  }
  return values;
}

std::string label_of(const Loop& loop) {
  constexpr size_t kLongest = 60;
  std::string ops;
  for (const Instruction& instruction : loop.code) {
    if (!instruction.op) continue;
    if (ops.size() > kLongest) return text("loop ", loop.shape, ":", ops, " ...");
    ops += text(" ", instruction.op->name);
  }
  return text("loop ", loop.shape, ":", ops.empty() ? " copy" : ops);
}

// The largest tile whose buffers fit the cache, and that leaves enough tiles to share out.
int64_t tile_budget(const Loop& loop, const std::vector<int>& operands) {
  const int64_t elements = element_count(loop.shape);
  if (elements <= kLeastTile) return kLeastTile;
  const Tiling tiling = choose_tiling(loop, kUsualTile);
  const TileProgram trial = write_program(lower_loop(loop, tiling, operands));
  const int64_t fitting = kBufferBytes * tiling.rows * tiling.columns /
                          std::max<int64_t>(trial.tile_bytes - trial.temporary_bytes, 1);
  return std::clamp(fitting, kLeastTile, std::clamp(elements / 64, kUsualTile, kLargestTile));
}

// Everything that a kernel depends on. It does not know which values its operands are.
Ints key_of(const Loop& loop, const std::vector<int>& operands) {
  Ints key = {int64_t(loop.row_axis)};
  const auto add_list = [&](const auto& list) {
    key.push_back(list.size());
    key.insert(key.end(), list.begin(), list.end());
  };
  add_list(loop.shape);
  add_list(operands);
  for (const Instruction& i : loop.code) {
    key.insert(key.end(), {int64_t(i.kind), int64_t(i.dtype), reinterpret_cast<int64_t>(i.op),
                           int64_t(i.bits), i.per_row, i.access.offset});
    add_list(i.arguments);
    add_list(i.access.strides);
  }
  return key;
}

}  // namespace

PreparedLoop LoopKernels::prepare(const Loop& given) {
  const Loop loop = with_two_axes(with_short_rows_unrolled(given));
  PreparedLoop prepared;
  std::vector<int> operands(loop.code.size(), -1);
  prepared.inputs = number_operands(loop, Instruction::Kind::Load, 0, operands);
  prepared.outputs =
      number_operands(loop, Instruction::Kind::Store, prepared.inputs.size(), operands);

  const auto [found, is_new] = made_.try_emplace(key_of(loop, operands));
  if (!is_new) {
    prepared.kernel = found->second;
    prepared.description = "as before";
    return prepared;
  }
  const TileGraph graph =
      lower_loop(loop, choose_tiling(loop, tile_budget(loop, operands)), operands);
  if (kFixedSlots + graph.cursors.size() > kMaxSlots)
    fail(ErrorKind::Runtime, "a loop has too many accesses");
  auto kernel = std::make_shared<LoopKernel>(graph, write_program(graph), prepared.inputs.size());
  kernel->label = label_of(given);
  prepared.description = kernel->description();
  prepared.kernel = found->second = std::move(kernel);
  return prepared;
}

}  // namespace mg::cpu
