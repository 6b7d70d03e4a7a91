// What the kernels for loops with and without rows share.
#pragma once

#include "cuda/loops/loop_writer.h"
#include "cuda/loops/loops.h"

namespace mg::cuda {

constexpr int64_t kBlockThreads = 256;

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

}  // namespace mg::cuda
