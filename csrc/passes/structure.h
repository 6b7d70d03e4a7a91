// What a recorded graph computes for some targets, apart from the numbers that a loop's turns
// change.
#pragma once

#include "graph/constant.h"
#include "passes/program.h"

namespace mg {

// Which of a structure's slots a program takes as feeds, and the values that it has in the others.
struct Specialisation {
  std::vector<bool> is_fed;
  std::string values;
};

// A slot is a small constant, or the offset of a slice along one axis. The graph must outlive this.
class Structure {
 public:
  Structure(const Graph& recorded, Values targets);

  // Equal exactly if the programs are equal but for their slots, large constants and origins.
  std::string key;
  // The bytes of every slot.
  std::string values;
  // What it needs, in order: a program's feeds are these two lists and then its `packs`.
  Values placeholders;
  std::vector<ConstantPtr> large_constants;

  // Where its nodes came from, which the messages of faults repeat.
  std::string origins() const;
  bool suits(const Specialisation& form) const;
  // With this structure's values. It also feeds each slot that `earlier` feeds, or differs in.
  Specialisation generalised(const Specialisation* earlier) const;
  Program program(const Specialisation& form) const;
  // The fed slots, in one vector for each type, so that a GPU needs few uploads.
  std::vector<std::pair<DType, std::string>> packs(const Specialisation& form) const;

 private:
  struct Slot {
    uint32_t node;
    DType dtype;
    size_t offset, nbytes;  // in `values`
  };
  void describe(uint32_t id, bool is_size);
  void add_slot(uint32_t node, DType dtype, const void* data, size_t nbytes);
  std::string_view value_of(const Slot& slot, std::string_view all) const;

  const Graph& graph_;
  const Values targets_;
  std::vector<uint32_t> nodes_;     // those that the targets need, in order
  std::vector<uint32_t> position_;  // in `nodes_`, by node
  std::vector<Slot> slots_;
};

}  // namespace mg
