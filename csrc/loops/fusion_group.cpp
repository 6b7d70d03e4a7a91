#include "loops/fusion_group.h"

namespace mg {

using Kind = Instruction::Kind;

int Group::term_for(Access access, DType dtype, bool& is_new) {
  space.update(access);
  is_new = false;
  for (size_t i = terms_.size(); i-- > 0;) {
    Access& known = terms_[i].instruction.access;
    if (known.value != access.value || known.offset != access.offset) continue;
    space.update(known);
    if (known.strides == access.strides) return static_cast<int>(i);
  }
  is_new = true;
  ++instruction_count_;
  ++access_count_;
  terms_.push_back({{.kind = Kind::Load, .dtype = dtype, .access = std::move(access)}});
  return static_cast<int>(terms_.size()) - 1;
}

void Group::store(int term, Access to) {
  ++instruction_count_;
  ++access_count_;
  stores_.push_back({.kind = Kind::Store,
                     .dtype = terms_[term].instruction.dtype,
                     .arguments = {term},
                     .access = std::move(to)});
}

void Group::define(int term, Kind kind, const Op* op, std::vector<int> arguments) {
  Instruction& instruction = terms_[term].instruction;
  instruction.kind = kind;
  instruction.op = op;
  instruction.arguments = std::move(arguments);
  if (kind != Kind::Index) --access_count_;
}

void Group::forward(int term, int same_as) {
  terms_[term].same_as = same_as;
  --instruction_count_;
  --access_count_;
}

bool Group::has_room(size_t accesses, const FusionLimits& limits) const {
  // Views cost no instruction, so the last test is what bounds a long chain of them.
  return instruction_count_ + accesses <= limits.max_instructions &&
         access_count_ + accesses <= limits.max_accesses + 1 &&
         terms_.size() < 4 * limits.max_instructions;
}

// The recursion is no deeper than the limit on instructions.
int Group::emit(int term, Loop& loop, std::vector<int>& registers) const {
  while (terms_[term].same_as >= 0) term = terms_[term].same_as;
  if (registers[term] >= 0) return registers[term];
  Instruction instruction = terms_[term].instruction;
  for (int& argument : instruction.arguments) argument = emit(argument, loop, registers);
  if (instruction.kind != Kind::Load && instruction.kind != Kind::Index) instruction.access = {};
  loop.code.push_back(std::move(instruction));
  return registers[term] = static_cast<int>(loop.code.size()) - 1;
}

Loop Group::finish() {
  Loop loop;
  std::vector<int> registers(terms_.size(), -1);
  for (Instruction& store : stores_) store.arguments[0] = emit(store.arguments[0], loop, registers);
  bool keeps_row = false;
  for (const Instruction& instruction : loop.code) keeps_row |= instruction.kind == Kind::Reduce;
  for (Instruction& store : stores_) {
    keeps_row |= space.repeats(store.access) > 1;
    loop.code.push_back(std::move(store));
  }
  space.finish(loop, keeps_row);
  return loop;
}

}  // namespace mg
