// Decides, from the feeds that an executable has met, when to pad a plan and by how much.
#pragma once

#include <cmath>
#include <deque>

#include "passes/bounded.h"
#include "runtime/plan.h"

namespace mg {

// It needs the lock, so a compile works on a copy.
class Buckets {
 public:
  struct Made {
    PlanPtr plan;
    bool was_declined;  // padding would have paid, but the graph cannot be padded
  };

  Buckets(const Context& context, const Program& program);

  // Notes a call that has no exact plan. True if it has come so often that it should get one.
  bool note_call(const std::vector<double>& symbols);
  // Whether the last call should run with this much padding, rather than get a tighter plan.
  bool accepts(const Fit& fit);
  // A plan for the last call, padded if that pays.
  Made make_plan(Context& context, const Program& program, const std::vector<Argument>& arguments,
                 const Options& options) const;
  void note_plan(const Made& made);

 private:
  double slack_for(const Bounds& bounds, const Fit& fit, double tried) const;
  std::vector<Range> ranges_with(double slack) const;

  double compile_work_, spare_bytes_;
  std::deque<std::vector<double>> recent_;  // distinct, the latest first
  std::vector<bool> has_varied_;
  size_t repeats_ = 0, plans_ = 0, declines_ = 0, skips_ = 0;
  double wasted_ = 0;             // since the last compile
  double most_waste_ = INFINITY;  // that a new plan may have for the last call
};

}  // namespace mg
