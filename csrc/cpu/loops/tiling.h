// How a loop is cut into two-dimensional tiles.
#pragma once

#include "loops/fusion.h"

namespace mg::cpu {

// Vectors run along a tile's columns. Any two axes of the loop can serve, so a short last axis or a
// transposed operand need not cost the use of vectors.
struct Tiling {
  size_t row_axis = 0, column_axis = 0;
  int64_t rows = 1, columns = 1;  // of a full tile
  // Rows are short, so operands are packed to let a tile run as one long row.
  bool flat = false;
  // Each reduction is of one row or one column of a tile.
  bool whole = true;
};

// The bytes of the narrowest lanes: 1 if the loop has only simple ops on bytes, and otherwise 4.
int least_lane_bytes(const Loop& loop);

// Adds axes of extent 1 so that there are two, and one of them is reduced if anything is.
Loop with_two_axes(Loop loop);

constexpr int64_t kUsualTile = 2048;
// `budget` is about how many elements a tile should have.
Tiling choose_tiling(const Loop& loop, int64_t budget);

// Roughly, for the whole loop with its best tiling.
double estimated_cycles(const Loop& loop);

}  // namespace mg::cpu
