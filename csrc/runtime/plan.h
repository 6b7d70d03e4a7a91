// A program compiled for one device and one set of concrete feeds.
#pragma once

#include "passes/program.h"
#include "runtime/region.h"

namespace mg {

struct Options {
  CompileOptions compile;
  bool check_nan = false;
};

struct Bounds;  // passes/bounded.h

struct Plan {
  std::vector<TensorType> parameters;  // the feeds, then the variables
  std::vector<TensorType> results;     // the targets, then the assigned values
  // If there are any, the region has one more result, the status word (see Lowered).
  std::vector<Fault> faults;
  Region region;
  // Per assigned value: whether it is written straight into its variable.
  std::vector<bool> is_in_place = {};
  double compile_seconds = 0;
  // If set, the plan is padded: it serves these feeds, and takes their lengths as one more.
  std::shared_ptr<const Bounds> bounds = {};
  // Whether a run is expected to end so soon that nobody would want to interrupt it.
  mutable std::atomic<bool> is_brief = false;

  // Raises the fault that a status word stands for, if any.
  void check_status(int32_t status) const;
  void note_run_time(double seconds) const;
};
using PlanPtr = std::shared_ptr<const Plan>;

// `arguments` has one entry per parameter of the program.
std::shared_ptr<Plan> make_plan(Context& context, const Program& program,
                                const std::vector<Argument>& arguments, const Options& options);

// The Evaluator of folded constants. It runs on the CPU, on the calling thread.
Bytes evaluate_on_cpu(const Graph& graph);

}  // namespace mg
