// A loop's work on one tile, in terms of the routines that exist.
#pragma once

#include "cpu/loops/routines.h"
#include "cpu/loops/tiling.h"

namespace mg::cpu {

// The slots that every loop has. One for each Cursor follows.
enum FixedSlot { kLiterals, kTileBuffers, kRowBuffers, kStates, kOtherStates, kFixedSlots };

// An address, or a position, that moves with the tile.
struct Cursor {
  int operand = -1;  // into the loop's inputs followed by its outputs; -1 for a position
  Ints steps;        // per axis of the loop, in bytes
};

// The directions in which a value varies within a tile. It is computed only that often.
enum Domain : unsigned { kAlongRows = 1, kAlongColumns = 2 };

struct TileNode {
  enum class Kind : uint8_t {
    Memory,  // `view` as it is
    Count,   // the positions that `counter` counts
    Copy,
    Lane,
    Reduce,
  };

  Kind kind = Kind::Memory;
  std::vector<int> arguments = {};
  int itemsize = 4;
  unsigned domain = 0;
  bool sweeps = false;  // it varies along the reduced axes
  int phase = 0;        // how many reductions must end, one after another, before it is known
  View view = {};       // of a Memory node, or where a store goes; otherwise its slot is -1
  View counter = {};
  LaneOp lane_op = LaneOp::End;
  int lane_bytes = 4;  // of its chain. A narrowing store has a smaller item size.
  Reducer reducer = {};

  bool is_store() const { return kind != Kind::Memory && view.slot >= 0; }
};

// Where one element of each pair lies, if `pairs` addresses the pairs.
Access part_of_pairs(Access pairs, int part);

// Nodes are named by their positions, and come after their arguments.
class TileGraph {
 public:
  TileGraph(const Loop& loop, const Tiling& tiling);

  int literal(uint64_t bits, int itemsize);
  int memory(const Access& access, int itemsize, int operand);
  int count(const Access& access);
  // The arguments have one item size.
  int lane(LaneOp op, std::vector<int> arguments);
  int reduce(ReduceOp op, ReduceType type, int argument);
  // `value` has the memory's item size, or is 32-bit lanes that are cut to it.
  void store(int value, const Access& access, int itemsize, int operand);
  // Stores two values side by side. `access` addresses the pairs.
  void store_pair(int first, int second, const Access& access, int operand);

  bool is_literal(int node) const { return nodes[node].view.slot == kLiterals; }
  uint64_t literal_bits(int node) const { return literals[nodes[node].view.offset / 8]; }
  bool reduces_across() const { return tiling.column_axis >= loop.row_axis; }

  const Loop& loop;
  const Tiling tiling;
  const unsigned full_domain;
  const int least_lane;  // in bytes
  std::vector<TileNode> nodes;
  std::vector<uint64_t> literals;
  std::vector<Cursor> cursors;

 private:
  int add(TileNode node);
  TileNode located(const Access& access, int itemsize, int operand);
  bool is_contiguous(const TileNode& node) const;
  int copied(int node, unsigned domain);
  int readable(int node, unsigned domain);
};

// The nodes of all the loop's instructions. operands[i] is the operand of Load or Store i.
TileGraph lower_loop(const Loop& loop, const Tiling& tiling, const std::vector<int>& operands);

}  // namespace mg::cpu
