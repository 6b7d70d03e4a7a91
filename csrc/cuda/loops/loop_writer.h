// Writes a fused loop's instructions as CUDA source.
#pragma once

#include "cuda/planner.h"

namespace mg::cuda {

// A thread works on `items` separate runs of `width` neighbours along the last axis at a time.
struct Share {
  int64_t items = 1;
  int64_t width = 1;
};

// The node in the `access.value` of a literal whose bits are an argument of the kernel.
constexpr uint32_t kLiteralArgument = UINT32_MAX - 1;

// Stores of one value that together fill neighbouring elements, as those of a stack do.
using Bundle = std::vector<int>;
std::vector<Bundle> bundles_of(const Loop& loop);

// In the source, instruction i is `r<i>`: one number if it is the same for all of a thread's share,
// else an array. Axis d has the coordinate `c<d>`, or `c<d>[u]` for item u along an inner axis. The
// kernel must define `live`, and `ok[u]` or call declare_items: both guard the stores.
class LoopWriter {
 public:
  LoopWriter(const Loop& loop, Share share);

  // The values behind the pointers that have been declared, in order.
  const Values& pointers() const { return pointers_; }

  // The parameters that stand for the stored values.
  std::string declare_pointers();
  // The kernel may be launched early.
  void begin_kernel(std::string_view name, int64_t threads, std::string_view more_parameters = {});
  // Splits `index` into the coordinates of these axes, which are not inner ones.
  void declare_outer(std::string_view index);
  // Item u is run number `first + u * step` of the inner axes, and starts at element `at[u]`.
  // `runs` names their number, where the source is to serve any first extent.
  void declare_items(std::string_view first, int64_t step, bool may_overrun, std::string runs = {});

  // Writes the instruction, and what it needs, unless they are written already.
  void define(int id);
  // Says that the caller has written it.
  void mark_defined(int id) { is_defined_[id] = true; }
  // For the end of a scope: arrays must be written again.
  void forget_arrays();
  void write_stores(const Bundle& bundle);

  bool is_array(int id) const;
  std::string operand(int id) const;  // element `e` of an array
  std::string pointer(const Access& access) const;
  // In elements. `inner` names the coordinates of the inner axes.
  std::string offset(const Access& access, std::string_view inner = "c") const;

  Source source;

 private:
  void write_load(int id);
  std::string expression(const Instruction& instruction) const;
  int64_t last_stride(const Access& access) const;
  // The most bytes that one instruction may move, of `count` neighbours at each item.
  int64_t word_bytes(const Instruction& instruction, int64_t count) const;

  const Loop& loop_;
  const Share share_;
  const size_t first_inner_;
  Values pointers_;
  std::vector<bool> is_defined_;
};

}  // namespace mg::cuda
