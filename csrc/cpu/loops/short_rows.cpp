#include "cpu/loops/short_rows.h"

#include <algorithm>

#include "cpu/loops/tiling.h"
#include "graph/op.h"
#include "loops/loop_space.h"

namespace mg::cpu {
namespace {

constexpr int64_t kMostUnrolled = 400, kMostUnrolledAccesses = 160, kFewestUnrolledRows = 256;
constexpr int64_t kLongestUnrolledRow = 72;  // a processor prefetches only so many streams
constexpr int64_t kMostTermsInTurn = 16;     // longer sums are added in parts, so as not to drift
constexpr double kClearGain = 1.5;

// The op that combines two terms of a reduction, or null.
const Op* pairwise_op(const Instruction& reduction) {
  constexpr std::pair<std::string_view, std::string_view> kPairwise[] = {
      {"sum", "add"}, {"prod", "multiply"}, {"max", "maximum"}, {"min", "minimum"}};
  for (const auto& [name, pairwise] : kPairwise) {
    if (reduction.op->name == name && !is_half(reduction.dtype)) return &op_named(pairwise);
  }
  return nullptr;
}

bool can_unroll(const Loop& loop, int64_t length) {
  int64_t instructions = 0, accesses = 0;
  for (const Instruction& instruction : loop.code) {
    const bool reduces = instruction.kind == Instruction::Kind::Reduce;
    if (reduces && !pairwise_op(instruction)) return false;
    const int64_t copies = instruction.per_row && !reduces ? 1 : length;
    instructions += copies;
    accesses += has_access(instruction) ? copies : 0;
  }
  return instructions <= kMostUnrolled && accesses <= kMostUnrolledAccesses;
}

// The recursion is no deeper than the loop is long.
class Unroller {
 public:
  Unroller(const Loop& loop, int64_t length)
      : loop_(loop), length_(length), copies_(loop.code.size() * length, -1) {}

  Loop run() {
    std::vector<Instruction> stores;
    for (const Instruction& instruction : loop_.code) {
      if (instruction.kind != Instruction::Kind::Store) continue;
      for (int64_t at = 0; at < (instruction.per_row ? 1 : length_); ++at) {
        stores.push_back(moved(instruction, at));
      }
    }
    code_.insert(code_.end(), stores.begin(), stores.end());
    Loop unrolled{{loop_.shape.begin(), loop_.shape.begin() + loop_.row_axis},
                  loop_.row_axis,
                  std::move(code_)};
    merge_axes(unrolled);
    return unrolled;
  }

 private:
  int add(Instruction instruction) {
    code_.push_back(std::move(instruction));
    return static_cast<int>(code_.size()) - 1;
  }

  // The instruction as it is at that place in the row.
  Instruction moved(Instruction instruction, int64_t at) {
    for (int& argument : instruction.arguments) argument = copy(argument, at);
    instruction.per_row = false;
    if (!has_access(instruction)) return instruction;
    Access& access = instruction.access;
    for (size_t axis = loop_.shape.size(); axis-- > loop_.row_axis; at /= loop_.shape[axis]) {
      access.offset += at % loop_.shape[axis] * access.strides[axis];
    }
    access.strides.resize(loop_.row_axis);
    return instruction;
  }

  int reduced(const Instruction& reduction) {
    const Op* op = pairwise_op(reduction);
    const auto join = [&](int a, int b) {
      return a < 0 ? b : add({Instruction::Kind::Apply, reduction.dtype, op, {a, b}});
    };
    int total = -1;
    for (int64_t first = 0; first < length_; first += kMostTermsInTurn) {
      int part = -1;
      for (int64_t at = first; at < std::min(first + kMostTermsInTurn, length_); ++at) {
        part = join(part, copy(reduction.arguments[0], at));
      }
      total = join(total, part);
    }
    return total;
  }

  int copy(int id, int64_t at) {
    const Instruction& instruction = loop_.code[id];
    if (instruction.per_row) at = 0;
    int& made = copies_[id * length_ + at];
    if (made >= 0) return made;
    const bool reduces = instruction.kind == Instruction::Kind::Reduce;
    return made = reduces ? reduced(instruction) : add(moved(instruction, at));
  }

  const Loop& loop_;
  const int64_t length_;
  std::vector<int> copies_;  // by instruction and place in the row
  std::vector<Instruction> code_;
};

}  // namespace

Loop with_short_rows_unrolled(Loop loop) {
  const int64_t length = element_count({loop.shape.begin() + loop.row_axis, loop.shape.end()});
  if (length == 1 || length > kLongestUnrolledRow ||
      element_count(loop.shape) < kFewestUnrolledRows * length || !can_unroll(loop, length)) {
    return loop;
  }
  Loop unrolled = Unroller(loop, length).run();
  const bool gains = kClearGain * estimated_cycles(unrolled) < estimated_cycles(loop);
  return gains ? unrolled : loop;
}

}  // namespace mg::cpu
