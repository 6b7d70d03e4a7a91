// Groups elementwise ops, views and reductions into loops, for backends that run their own kernels.
#pragma once

#include "graph/graph.h"

namespace mg {

// Elements of a stored value: at coordinates c, the one at offset + sum(c[d] * strides[d]).
struct Access {
  Value value = {};
  int64_t offset = 0;
  Ints strides = {};  // may be zero or negative
};

// Instruction i defines register i.
struct Instruction {
  enum class Kind {
    Load,     // `access`
    Literal,  // `bits`: one element of `dtype`. A complex128 is loaded instead.
    Index,    // the number that `access` would address, as `dtype`
    Apply,    // the elementwise `op` on `arguments`
    Reduce,   // `op` (sum, prod, max, min, argmax, argmin) of arguments[0] over the whole row
    Store,    // arguments[0] to `access`
  };

  Kind kind = Kind::Literal;
  DType dtype = DType::Float32;  // of its register, or of what it stores
  const Op* op = nullptr;
  std::vector<int> arguments = {};
  Access access = {};
  uint64_t bits = 0;
  // It has one value for a whole row: a Reduce, or anything that does not vary along the row. Such
  // a Store happens once a row. False in a loop without a row.
  bool per_row = false;
};

// One pass over `shape`. The axes from `row_axis` on make a row, which Reduce instructions reduce;
// later instructions may use their results along the same row. A loop with no reduction and no
// store per row has row_axis == shape.size(). Axes of extent 1 are dropped, and neighbours merged
// where every access allows, which leaves 0 to 31. Stores come last, and never overlap each other
// or the loop's loads.
struct Loop {
  Shape shape;
  size_t row_axis = 0;
  std::vector<Instruction> code;
};

// A loop, or a node that the backend runs itself.
struct Task {
  bool is_loop = false;
  Loop loop = {};
  uint32_t node = 0;                // for a loop, its last node, for labels
  std::vector<Access> inputs = {};  // of the node, over each input's own shape
  // The node's outputs are stored whole, in C order. Several loops may each store a part of one
  // value (concatenate), or overwrite a part of it (slice_update).
  // A node's `loop`, if it has code, is its follower: it has no row, and meets each element of the
  // node's output once, in order. So it can run in the node's kernel, as well as after it.
  bool is_output_needed = true;  // by anything but the follower
  // Tasks that this joins are a wave: loops without rows, which may all run at once.
  bool joins_previous = false;
};

// Where a stored value lives.
struct Place {
  enum class Kind { Parameter, Constant, Result, Scratch };
  Kind kind = Kind::Scratch;
  size_t index = 0;  // a parameter's or result's position, a constant's node, or a byte offset
};

struct Schedule {
  std::vector<Task> tasks;                 // in running order
  std::vector<std::vector<Place>> places;  // by node and output; set for what the tasks access
  size_t scratch_bytes = 0;                // values that are never live together share bytes

  const Place& place(Value value) const { return places[value.node][value.index]; }
};

struct FusionLimits {
  size_t max_instructions = 128;
  size_t max_accesses = 32;
  // In longer rows, and in rows that leave out the input's last axis, only what is per row depends
  // on a reduction, and no other reduction does, so a backend can split them.
  int64_t max_revisited_row = 1 << 15;
  // A slice_update of this many elements, which covers most of its operand and cannot simply
  // overwrite it, copies only the margins around itself, in a loop for each.
  int64_t least_framed_update = INT64_MAX;
  int stored_cost = 10;   // of a trip to memory and back, in simple operations
  size_t alignment = 64;  // of scratch offsets
  // Whether the backend's own kernel reads this input through these strides. If not, or if this is
  // null, the input is in C order, though perhaps at an offset into another value.
  bool (*reads_strided)(const Graph&, const Node&, size_t input, const Access&) = nullptr;
  // Whether the backend wants this loop as the follower of that node.
  bool (*takes_follower)(const Node&, const Loop&) = nullptr;
  // Loops of up to this many elements are gathered into waves, at the start and at the end.
  int64_t max_wave_loop = 0;
};

// `graph` is what Device::compile receives, perhaps with nodes of the backend's own ops. Loops
// cover elementwise ops, views, reductions, iota, concatenate and slice_update.
Schedule schedule(const Graph& graph, const FusionLimits& limits);

}  // namespace mg
