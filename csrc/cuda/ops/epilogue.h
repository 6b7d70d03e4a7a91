// What follows a product in its own kernel: a bias, a residual, ReLU, and then a fused loop.
#pragma once

#include <optional>

#include "cuda/loops/loop_writer.h"

namespace mg::cuda {

struct Job;

struct Finish {
  std::optional<Ref> bias = {}, residual = {};
  bool has_relu = false;

  int64_t alignment() const;  // of both
};

Finish finish_of(const Job& job);

// Whether a kernel that holds the node's result should run this loop on it too.
bool suits_epilogue(const Node& node, const Loop& loop);

// How many neighbours along the result's last axis an epilogue can take at once, at the most.
int64_t epilogue_width(const Job& job);

// Starts the source of a kernel that ends with `finish` of device/epilogue.cu, which runs the job's
// follower. Appends the kernel's EPILOGUE_PARAMETERS to `arguments`.
Source begin_with_epilogue(const Job& job, Share share, std::vector<Ref>& arguments);

// Applies the epilogue to the job's stored result, in a kernel of its own.
void add_epilogue(const Job& job);

}  // namespace mg::cuda
