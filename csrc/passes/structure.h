// What a recorded graph computes for some targets, apart from the numbers that a loop's turns
// change.
#pragma once

#include "graph/constant.h"
#include "passes/program.h"

namespace mg {

// Which of a structure's slots a program takes as feeds, and the values that it has in the others.
struct Specialisation {
  std::vector<bool> is_fed;
  std::vector<std::string> values;
  // Per size that is fed, the first slot that has always been equal to it. They share an element.
  std::vector<size_t> twins;
  bool has_fed_sizes = false;
};

// A slot is a small constant, the offset of a slice along one axis, or a size of 2 or more. The
// graph must outlive this.
class Structure {
 public:
  Structure(const Graph& recorded, Values targets);

  // Equal exactly if the programs are equal but for their slots, large constants and origins.
  std::string key;
  // The bytes of every slot.
  std::string values;
  // What it needs, in order: a program's feeds are these, its `fed_constants` and its `packs`.
  Values placeholders;

  // Where its nodes came from, which the messages of faults repeat.
  std::string origins() const;
  bool suits(const Specialisation& form) const;
  // With this structure's values. It also feeds each slot that `earlier` feeds, or differs in.
  Specialisation generalised(const Specialisation* earlier) const;
  Program program(const Specialisation& form) const;
  // Those that are large, or whose shapes vary.
  std::vector<ConstantPtr> fed_constants(const Specialisation& form) const;
  // The other fed slots, in one vector for each type, so that a GPU needs few uploads. The sizes
  // come last, in one of their own.
  std::vector<std::pair<DType, std::string>> packs(const Specialisation& form) const;

 private:
  // An extent is that of a placeholder or a constant, so the feed itself tells it.
  enum class Kind : uint8_t { Contents, Offset, Size, Extent };
  struct Slot {
    uint32_t node;
    Kind kind;
    DType dtype;
    size_t offset, nbytes;  // in `values`
  };
  class Writer;

  void describe(uint32_t id, bool is_size);
  void add_slot(uint32_t node, Kind kind, DType dtype, const void* data, size_t nbytes);
  void add_sizes(uint32_t node, Kind kind, const Ints& sizes);
  std::string_view value_of(size_t slot) const;
  bool has_fed_shape(const Specialisation& form, size_t contents) const;

  const Graph& graph_;
  const Values targets_;
  std::vector<uint32_t> nodes_;     // those that the targets need, in order
  std::vector<uint32_t> position_;  // in `nodes_`, by node
  std::vector<Slot> slots_;
};

}  // namespace mg
