// A loop while it is being grown, from its stores back towards its loads.
#pragma once

#include "loops/loop_space.h"

namespace mg {

// Some elements of one value, as a loop needs them. It is a load until it is defined otherwise.
struct Term {
  Instruction instruction;  // its arguments are terms
  int same_as = -1;         // for a view: the term beneath it
  bool is_reduced = false;  // a reduction of this loop depends on it
};

class Group {
 public:
  explicit Group(const Shape& shape = {}) : space(shape) {}

  Term& operator[](int term) { return terms_[term]; }
  // The term for these elements of `access.value`. `is_new` says whether it was just made.
  int term_for(Access access, DType dtype, bool& is_new);
  void store(int term, Access to);
  // Says that a term is no longer a load.
  void define(int term, Instruction::Kind kind, const Op* op = nullptr,
              std::vector<int> arguments = {});
  void forward(int term, int same_as);

  // Whether a load can give way to this many new loads and stores.
  bool has_room(size_t accesses, const FusionLimits& limits) const;
  Loop finish();

  LoopSpace space;
  bool has_contiguous_rows = false;

 private:
  int emit(int term, Loop& loop, std::vector<int>& registers) const;

  std::vector<Term> terms_;
  std::vector<Instruction> stores_;
  size_t instruction_count_ = 0;
  size_t access_count_ = 0;
};

}  // namespace mg
