// Decides, from the feeds that an executable has met, when to pad a plan and by how much.
#pragma once

#include <deque>

#include "passes/bounded.h"
#include "runtime/plan.h"

namespace mg {

// It needs the lock.
class Buckets {
 public:
  // `compile_bytes`: how much a run could write in the time that a compile takes.
  explicit Buckets(double compile_bytes) : compile_bytes_(compile_bytes) {}

  // Notes a call that has no exact plan. True if it has come so often that it should get one.
  bool note_call(const std::vector<double>& symbols);
  // The ranges to try for the last call, roomiest first. None if its plan should be exact.
  std::vector<std::vector<Range>> candidates(size_t feed_bytes);
  // Whether a compile for the last call would be a large part of its time.
  bool is_compile_dear(size_t feed_bytes) const;
  void note_plan(const Plan& plan, size_t feed_bytes, bool was_declined);

 private:
  double slack_for(size_t feed_bytes) const;
  std::vector<Range> ranges_with(double slack) const;

  const double compile_bytes_;
  std::deque<std::vector<double>> recent_;  // distinct, the latest first
  std::vector<bool> has_varied_;
  size_t repeats_ = 0, plans_ = 0, declines_ = 0, skips_ = 0;
  // Of the last plan.
  std::vector<double> planned_;
  size_t value_bytes_ = 0, feed_bytes_ = 0;
};

}  // namespace mg
