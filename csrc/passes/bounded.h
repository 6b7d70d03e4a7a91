// Bounded extents: one graph of fixed, larger shapes that serves a range of feeds.
#pragma once

#include "passes/bounded/formulas.h"
#include "passes/program.h"

namespace mg {

// The numbers that a plan depends on. For each feed they are its rank, its extents and, if a size
// depends on its contents, its elements. It is empty if those cannot be listed.
std::vector<double> symbols_of(const Program& program, const std::vector<Argument>& arguments);

// What a padded program assumes of one symbol.
struct Range {
  double now, capacity;
  size_t same_as;  // an earlier symbol that it must equal, or its own index
};

// What a run of a padded program needs to know.
struct Fit {
  std::vector<int32_t> lengths;  // its last feed
  std::vector<Shape> targets;    // their true shapes
  // Of the ops that are padded: their work on true elements, and on padding.
  double work = 0, waste = 0;
};

// The feeds that a padded program serves.
struct Bounds {
  std::vector<Range> ranges;
  Formulas formulas;
  // Each formula's value, or its bits as a float32, is an element of Fit::lengths.
  std::vector<std::pair<Size, DType>> lengths;
  std::vector<std::vector<Size>> targets;
  // By formula: a count of elements, and the work for each. The unit is a byte that is written.
  std::map<uint32_t, std::pair<Size, double>> costs = {};
  double padding_bytes = 0;  // that its values have for the feeds it was made for

  std::optional<Fit> fit(const std::vector<double>& symbols) const;
};

// A feed or a target whose shape varies is a vector in it, which has the true elements at its
// start, in C order. What follows them in a feed may be anything.
struct PaddedProgram {
  Program program;
  Bounds bounds;
};

// Raises NotImplementedError, with the reason, unless it knows that no padding reaches a result.
PaddedProgram pad_program(const Program& program, const std::vector<Argument>& arguments,
                          std::vector<Range> ranges);

}  // namespace mg
