// The node of a custom kernel, which the runtime turns into a step (see KernelDefinition).
#include <algorithm>

#include "graph/rule.h"

namespace mg {
namespace {

constexpr int64_t kMostThreadsInGroup = 1024;  // on Metal and on CUDA

void check_threads(Rule& r, std::string_view attr, int64_t least, int64_t most) {
  if (!r.attrs.has(attr)) return;
  const Ints& sides = r.attrs.ints(attr);
  const auto fits = [&](int64_t side) {
    return side == kDeferred || (side >= least && side <= most);
  };
  r.require(!sides.empty() && sides.size() <= 3 && std::all_of(sides.begin(), sides.end(), fits),
            attr, " has 1 to 3 sides, each from ", least, " to ", most);
}

void kernel_rule(Rule& r) {
  r.attrs.object<Payload>("kernel");
  check_threads(r, "grid", 0, kMaxElements);
  check_threads(r, "threadgroup", 1, kMostThreadsInGroup);
  r.require(
      !r.attrs.has("threadgroup") || element_count(r.extents("threadgroup")) <= kMostThreadsInGroup,
      "a threadgroup has at most ", kMostThreadsInGroup, " threads");
  const Ints &dtypes = r.attrs.ints("dtypes"), &ranks = r.attrs.ints("ranks");
  r.require(!dtypes.empty() && dtypes.size() == ranks.size(), "each output has a type and a rank");
  const Shape extents = r.extents("extents");
  auto next = extents.begin();
  for (size_t i = 0; i < dtypes.size(); ++i) {
    r.require(dtypes[i] >= 0 && dtypes[i] < kDTypeCount, "unknown output type");
    r.output(static_cast<DType>(dtypes[i]));
    if (ranks[i] < 0) {
      const size_t like = ~ranks[i];
      r.expect_inputs(like + 1, SIZE_MAX);
      if (r.type(like).ranked) r.set_shape(r.shape(like), i);
      continue;
    }
    r.require(ranks[i] <= extents.end() - next, "an output's extents are missing");
    r.set_shape(Shape(next, next + ranks[i]), i);
    next += ranks[i];
  }
}

}  // namespace

Ops kernels_ops() {
  // kernel(inputs...; kernel, dtypes, ranks, extents, pitches[, grid][, threadgroup]): `extents`
  // joins the outputs' shapes, but a rank of -1 - i stands for the shape of input i. `pitches`
  // has, per argument, the elements in a row of its storage.
  return {{.name = "kernel(kernel, dtypes, ranks, extents, pitches, grid, threadgroup)",
           .rule = kernel_rule,
           .traits = kOpaque}};
}

}  // namespace mg
