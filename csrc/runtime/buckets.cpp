#include "runtime/buckets.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <numeric>
#include <utility>

#include "graph/cancellation.h"

namespace mg {
namespace {

// Many programs have a few shapes, such as a last, shorter batch. Those are never padded.
constexpr size_t kExactPlans = 3;
constexpr size_t kRepeatsForExactPlan = 32;
constexpr size_t kRemembered = 3;
// Slack is the share of an extent by which it may be padded. Less than this saves few compiles.
constexpr double kLeastSlack = 1.0 / 8;
constexpr double kLeastCapacity = 8;
// The share of a call's work that padding may add for good.
constexpr double kToleratedWaste = 1.0 / 6;
// About how many calls the first padded plans are made to serve.
constexpr double kExpectedCalls = 32;

// A multiple of a power of 2, with some room, so that strided extents differ from theirs too.
double capacity_for(double n, double slack) {
  const double step = double(std::bit_floor(uint64_t(double(std::bit_floor(uint64_t(n))) * slack)));
  if (step < 2 && slack < 1) return n;
  const double capacity = (std::floor(n / step) + 1) * step;
  return slack < 1 ? capacity : std::max(capacity, kLeastCapacity);
}

}  // namespace

// A GPU's compiler is slower than ours by far, and its runs are faster.
Buckets::Buckets(const Context& context, const Program& program)
    : compile_work_(double(program.graph.nodes.size() + 32) * (context.is_cpu ? 0x1p18 : 0x1p26)),
      spare_bytes_(context.device.memory_bytes ? context.device.memory_bytes / 8.0 : 0x1p30) {}

bool Buckets::note_call(const std::vector<double>& symbols) {
  most_waste_ = INFINITY;
  if (!recent_.empty() && recent_[0] == symbols) return ++repeats_ >= kRepeatsForExactPlan;
  if (has_varied_.size() != symbols.size()) {
    recent_.clear();
    has_varied_.assign(symbols.size(), false);
  }
  for (size_t i = 0; !recent_.empty() && i < symbols.size(); ++i) {
    if (symbols[i] != recent_[0][i]) has_varied_[i] = true;
  }
  recent_.push_front(symbols);
  if (recent_.size() > kRemembered) recent_.pop_back();
  repeats_ = 1;
  return false;
}

// A compile is due once padding has cost as much as one.
bool Buckets::accepts(const Fit& fit) {
  if (fit.waste <= kToleratedWaste * fit.work) return true;
  if ((wasted_ += fit.waste) <= compile_work_) return true;
  most_waste_ = fit.waste / 2;
  return false;
}

// Compiles cost in proportion to 1 / slack and padding to slack, so their sum is least at a root.
double Buckets::slack_for(const Bounds& bounds, const Fit& fit, double tried) const {
  const double best = std::sqrt(compile_work_ / (kExpectedCalls * fit.work + 1));
  if (best * std::numbers::sqrt2 < tried) return std::exp2(std::round(std::log2(best)));
  return fit.waste > most_waste_ || bounds.padding_bytes > spare_bytes_ ? tried / 2 : tried;
}

// Any fault of the feeds is left for the exact plan to raise.
Buckets::Made Buckets::make_plan(Context& context, const Program& program,
                                 const std::vector<Argument>& arguments,
                                 const Options& options) const {
  bool was_declined = skips_ > 0;
  const bool may_pad = plans_ >= kExactPlans && recent_.size() == kRemembered && !was_declined;
  for (double slack = 1; may_pad && slack >= kLeastSlack;) {
    const std::vector<Range> ranges = ranges_with(slack);
    if (std::ranges::none_of(ranges, [](const Range& r) { return r.capacity > r.now; })) break;
    try {
      PaddedProgram padded = pad_program(program, arguments, ranges);
      const std::optional<Fit> fit = padded.bounds.fit(recent_[0]);
      bounded::expect(fit.has_value(), "these feeds fail its guards");
      was_declined = false;
      const double tried = std::exchange(slack, slack_for(padded.bounds, *fit, slack));
      if (slack < tried) continue;
      const Graph& graph = padded.program.graph;
      std::vector<Argument> own;
      for (const Value parameter : graph.parameters) own.push_back({graph.type(parameter)});
      const auto plan = mg::make_plan(context, padded.program, own, options);
      plan->bounds = std::make_shared<Bounds>(std::move(padded.bounds));
      return {plan, false};
    } catch (const Error& error) {
      check_cancelled();
      if (options.compile.verbose) std::fprintf(stderr, "not padded: %s\n", error.what());
      was_declined = true;
      slack /= 4;  // a table of positions, or a cache, may have room for less
    }
  }
  return {mg::make_plan(context, program, arguments, options), was_declined};
}

// Symbols that have moved in step, as a cache's length and its mask's do, get capacities in step.
// That is only a guess, since the guards decide what a plan serves.
std::vector<Range> Buckets::ranges_with(double slack) const {
  const std::vector<double>& now = recent_[0];
  const auto change = [&](size_t i, size_t back) { return now[i] - recent_[back][i]; };
  const auto pace = [&](size_t i) { return std::abs(change(i, 1)) + std::abs(change(i, 2)); };
  std::vector<size_t> order(now.size()), leaders;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::tuple(pace(i), -now[i], i); });
  std::vector<Range> ranges(now.size());
  for (const size_t i : order) {
    const double n = now[i];
    ranges[i] = {n, n, i};
    if (!has_varied_[i] || n < 2 || n > kMaxElements || n != std::floor(n)) continue;
    const auto leader = std::ranges::find_if(leaders, [&](size_t j) {
      const double ratio = pace(j) ? pace(i) / pace(j) : n == now[j];
      return ratio >= 1 && ratio == std::floor(ratio) && change(i, 1) == ratio * change(j, 1) &&
             change(i, 2) == ratio * change(j, 2);
    });
    if (leader == leaders.end()) {
      ranges[i].capacity = capacity_for(n, slack);
      leaders.push_back(i);
      continue;
    }
    const Range& lead = ranges[*leader];
    const double ratio = pace(i) ? pace(i) / pace(*leader) : 1;
    ranges[i].capacity = n + ratio * (lead.capacity - lead.now);
    const auto is_twin = [&](size_t j) {
      return now[j] == n && ranges[j].capacity == ranges[i].capacity;
    };
    ranges[i].same_as = *std::ranges::find_if(order, is_twin);
  }
  return ranges;
}

// A graph that keeps being declined is tried ever more seldom.
void Buckets::note_plan(const Made& made) {
  ++plans_;
  wasted_ = 0;
  if (made.plan->bounds) declines_ = 0;
  if (skips_ > 0) {
    --skips_;
  } else if (made.was_declined) {
    skips_ = (size_t{1} << std::min<size_t>(declines_++ / 2, 6)) - 1;
  }
}

}  // namespace mg
