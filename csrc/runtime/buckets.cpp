#include "runtime/buckets.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace mg {
namespace {

// Many programs have a few shapes, such as a last, shorter batch. Those are never padded.
constexpr size_t kExactPlans = 3;
constexpr size_t kRepeatsForExactPlan = 32;
constexpr size_t kRemembered = 3;
// Slack is the share of an extent by which it may be padded. Less than this saves few compiles.
constexpr double kLeastSlack = 1.0 / 8;
constexpr double kLeastCapacity = 8;

// A multiple of a power of 2, with some room, so that strided extents differ from theirs too.
double capacity_for(double n, double slack) {
  const double step = double(std::bit_floor(uint64_t(double(std::bit_floor(uint64_t(n))) * slack)));
  if (step < 2 && slack < 1) return n;
  const double capacity = (std::floor(n / step) + 1) * step;
  return slack < 1 ? capacity : std::max(capacity, kLeastCapacity);
}

}  // namespace

bool Buckets::note_call(const std::vector<double>& symbols) {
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

// Padding may waste about what one compile would cost.
double Buckets::slack_for(size_t feed_bytes) const {
  double growth = double(feed_bytes + 1) / double(feed_bytes_ + 1);
  for (size_t i = 0; planned_.size() == recent_[0].size() && i < planned_.size(); ++i) {
    if (has_varied_[i] && planned_[i] >= 1) growth = std::max(growth, recent_[0][i] / planned_[i]);
  }
  return compile_bytes_ / (double(value_bytes_) * growth + 1);
}

bool Buckets::is_compile_dear(size_t feed_bytes) const {
  return recent_.empty() || slack_for(feed_bytes) >= kLeastSlack;
}

std::vector<std::vector<Range>> Buckets::candidates(size_t feed_bytes) {
  if (plans_ < kExactPlans || recent_.size() < kRemembered) return {};
  if (skips_ > 0) {
    --skips_;
    return {};
  }
  const double slack = slack_for(feed_bytes);
  std::vector<std::vector<Range>> all;
  // A table of positions, or a cache, may have no room for the first capacity.
  for (const double tried : {slack, std::min(slack, 1.0) / 4}) {
    if (tried < kLeastSlack) break;
    std::vector<Range> ranges = ranges_with(tried);
    if (std::ranges::any_of(ranges, [](const Range& r) { return r.capacity > r.now; })) {
      all.push_back(std::move(ranges));
    }
  }
  return all;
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
    ranges[i] = {n, n, n, i};
    if (!has_varied_[i] || n < 2 || n > kMaxElements || n != std::floor(n)) continue;
    const auto leader = std::ranges::find_if(leaders, [&](size_t j) {
      const double ratio = pace(j) ? pace(i) / pace(j) : n == now[j];
      return ratio >= 1 && ratio == std::floor(ratio) && change(i, 1) == ratio * change(j, 1) &&
             change(i, 2) == ratio * change(j, 2);
    });
    if (leader == leaders.end()) {
      ranges[i].capacity = capacity_for(n, std::min(slack, 1.0));
      // Where a run is cheap beside a compile, a plan may serve far shorter feeds.
      ranges[i].least =
          std::min(n, std::floor(ranges[i].capacity / (1 + 2 * std::min(slack, 1.5))));
      if (ranges[i].capacity <= kLeastCapacity && slack >= 1) ranges[i].least = 0;
      if (ranges[i].capacity == n) ranges[i].least = n;
      leaders.push_back(i);
      continue;
    }
    const Range& lead = ranges[*leader];
    const double ratio = pace(i) ? pace(i) / pace(*leader) : 1;
    ranges[i].capacity = n + ratio * (lead.capacity - lead.now);
    ranges[i].least = std::max(n - ratio * (lead.now - lead.least), 0.0);
    const auto is_twin = [&](size_t j) {
      return now[j] == n && ranges[j].capacity == ranges[i].capacity;
    };
    ranges[i].same_as = *std::ranges::find_if(order, is_twin);
  }
  return ranges;
}

void Buckets::note_plan(const Plan& plan, size_t feed_bytes, bool was_declined) {
  ++plans_;
  if (plan.bounds) declines_ = 0;
  if (was_declined) skips_ = (size_t{1} << std::min<size_t>(declines_++ / 2, 6)) - 1;
  if (recent_.empty()) return;
  planned_ = recent_[0];
  value_bytes_ = plan.region.value_bytes;
  feed_bytes_ = feed_bytes;
}

}  // namespace mg
