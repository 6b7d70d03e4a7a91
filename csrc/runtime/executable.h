// A program on one device, with its plans for the feeds seen so far.
#pragma once

#include <list>
#include <unordered_map>

#include "runtime/buckets.h"
#include "runtime/job.h"

namespace mg {

using Arrays = std::vector<Array>;

// A copy of the array, once committed work on it is done.
ConstantPtr contents_of(const Array& array, const TensorType& type, double timeout = kForever);

struct CacheInfo {
  uint64_t hits, compiles;
  size_t plans, bytes;
};

// How errors name a feed.
std::string feed_subject(const Program& program, size_t index);

// A plan, and if that is padded, how one call's feeds fit it.
struct Choice {
  PlanPtr plan;
  std::optional<Fit> fit = {};
};

// Safe to use from many threads.
class Executable {
 public:
  // Past either bound, the plans that were used longest ago are dropped.
  static constexpr size_t kMaxPlans = 128;
  static constexpr size_t kMaxPlanBytes = size_t{1} << 30;

  Executable(Context& context, std::shared_ptr<const Program> program, Options options);

  void check_feed_count(size_t count) const;
  // The exact plan for these feeds if finding it needs no waiting, else null.
  PlanPtr cached_plan(const Arrays& feeds);
  // Compiles if need be. Raises for feeds that do not fit the placeholders.
  Choice plan_for(const Arrays& feeds, double timeout);
  // Compiles ahead for these types. Null if a size depends on a feed's contents.
  PlanPtr prepare(const std::vector<TensorType>& feeds);
  // Binds `job`, which has the plan for these feeds. `outs` has an entry per target, or is empty;
  // each target that has none gets a new array. Returns the targets' arrays.
  Arrays bind(Job& job, const Choice& choice, const Arrays& feeds,
              const std::vector<std::optional<Array>>& outs) const;

  // Takes its plans from `owner`, which has an equal program with other variables, and outlives it.
  void share_plans(Executable& owner) { plan_owner_ = &owner; }

  CacheInfo cache_info() const;
  void count_hit() { hits_.fetch_add(1, std::memory_order_relaxed); }
  // True once, when most recent calls have needed a compile.
  bool take_recompile_warning();
  bool has_size_parameters() const { return has_size_parameters_; }

  Context& context;
  const std::shared_ptr<const Program> program;
  const Options options;

 private:
  struct Entry {
    std::string key;
    PlanPtr plan;
  };

  void check_feed(size_t index, const TensorType& type) const;
  PlanPtr find(const std::string& key);
  Choice find_padded(const std::vector<double>& symbols);
  // Without `symbols` the plan is exact.
  Choice find_or_compile(const std::vector<Argument>& arguments, std::vector<double> symbols,
                         double timeout);
  void insert(std::string key, const Buckets::Made& made);

  std::vector<VariablePtr> variables_;
  bool has_size_parameters_ = false;
  Executable* plan_owner_ = nullptr;

  std::list<Entry> entries_;  // most recently used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  size_t bytes_ = 0;
  Buckets buckets_;
  std::optional<uint32_t> compiling_;  // the fork count of the process with a compile under way
  std::atomic<uint64_t> hits_ = 0;
  uint64_t compiles_ = 0;
  uint64_t hits_at_last_compile_ = 0;
  uint64_t churn_ = 0;
  bool has_warned_ = false;
};

}  // namespace mg
