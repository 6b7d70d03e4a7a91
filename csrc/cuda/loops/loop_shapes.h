// What the kernels for loops with and without rows share.
#pragma once

#include <optional>

#include "cuda/loops/loop_writer.h"
#include "cuda/loops/loops.h"

namespace mg::cuda {

constexpr int64_t kBlockThreads = 256;
constexpr int64_t kMostSteps = 64;   // added one after another, which bounds a sum's error
constexpr int64_t kStateBytes = 16;  // the largest state of a reduction

// The least power of two that is at least `n`.
int64_t power_of_two(int64_t n);
// About how many threads keep the GPU busy.
int64_t resident_threads(const Gpu& gpu);

// How many neighbours along the last axis a thread should take, so that it moves whole vectors.
int64_t vector_width(const Loop& loop);
// How many elements a thread should hold at once.
int64_t elements_in_flight(const Loop& loop);

// Defines the arguments of these instructions, with the loads ahead so that they overlap.
void define_arguments(LoopWriter& writer, const Loop& loop, const std::vector<int>& users);
// Writes what is left of a loop without rows, and ends its function.
void write_all_stores(LoopWriter& writer, const Loop& loop);
std::vector<Ref> arguments_of(const LoopWriter& writer, const Locate& locate);

void add_row_loop(Planner& planner, const Loop& loop, const Locate& locate);

// How device/columns.cu shares out matrices whose `length` rows each have so many vectors.
struct ColumnShare {
  ColumnShare(const Gpu& gpu, int64_t matrices, int64_t vectors, int64_t length, int64_t items,
              int64_t most_steps);

  // Appends that file. It needs device/reduction.cu, U, V, kColumns and kLength.
  void define(Source& source) const;
  int64_t threads() const { return across * down; }
  int64_t blocks() const { return strips * splits; }  // for each matrix

  int64_t across, down, strips, steps, splits;
};

// The states of a loop's reductions: by reduction, by row, and then by part of the row.
struct SplitStates {
  Ref start;
  int64_t splits;
};
// Makes the one pass of a loop whose rows lie side by side, unless they make no vectors.
std::optional<SplitStates> add_column_splits(Planner& planner, const Loop& loop,
                                             const Locate& locate);

}  // namespace mg::cuda
