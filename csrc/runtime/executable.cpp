#include "runtime/executable.h"

#include <algorithm>
#include <cstring>

#include "graph/cancellation.h"
#include "runtime/host.h"
#include "runtime/interruptible.h"

namespace mg {
namespace {

// A compile that padding could not save adds this, and a hit takes 1 away: sixteen in a row warn.
constexpr uint64_t kChurnPerCompile = 4;
constexpr uint64_t kChurnThatWarns = 64;

void append_bytes(std::string& key, const void* data, size_t nbytes) {
  if (nbytes > 0) key.append(static_cast<const char*>(data), nbytes);
}

void append_type(std::string& key, const TensorType& type) {
  key += static_cast<char>(type.dtype);
  key += static_cast<char>(type.rank());
  append_bytes(key, type.shape.data(), type.rank() * sizeof(int64_t));
}

void check_out(size_t index, const Array& out, const TensorType& type) {
  if (out.readonly) fail(ErrorKind::Value, "out ", index, " is read-only");
  if (out.value_type() != type) {
    fail(out.type.dtype == type.dtype ? ErrorKind::Value : ErrorKind::Type, "out ", index, " is ",
         out.value_type(), " but its target is ", type, ": shapes and types must be equal");
  }
}

// Strided arrays may interleave without sharing an element, and are written one after another.
void check_apart(const std::vector<std::optional<Array>>& outs) {
  std::map<uintptr_t, uintptr_t> ends;
  for (const auto& out : outs) {
    const Span span = out && out->strides.empty() ? out->span() : Span{};
    if (span.is_empty()) continue;
    const auto next = ends.lower_bound(span.end);
    if (next != ends.begin() && std::prev(next)->second > span.begin) {
      fail(ErrorKind::Value, "two of the arrays in out share memory");
    }
    ends.emplace(span.begin, span.end);
  }
}

}  // namespace

ConstantPtr contents_of(const Array& array, const TensorType& type, double timeout) {
  const Array copy = Array::allocate(cpu_context(), type);
  copy_array(copy, array, timeout);
  return Constant::copy_of(type, copy.host());
}

std::string feed_subject(const Program& program, size_t index) {
  const OriginPtr& origin = program.graph.producer(program.graph.parameters.at(index)).origin;
  if (origin && !origin->name.empty()) return text("placeholder '", origin->name, "'");
  return text("the placeholder of feed ", index);
}

Executable::Executable(Context& context, std::shared_ptr<const Program> extracted, Options options)
    : context(context),
      program(std::move(extracted)),
      options(options),
      buckets_(context, *program) {
  context.check_usable();
  for (const auto& payload : program->variables) {
    variables_.push_back(std::dynamic_pointer_cast<const VariableState>(payload));
    if (!variables_.back()) fail(ErrorKind::Value, "a variable of this graph has no state");
  }
  has_size_parameters_ = std::count(program->is_size.begin(), program->is_size.end(), true) > 0;
}

void Executable::check_feed_count(size_t count) const {
  if (count != program->feed_count) {
    fail(ErrorKind::Type, "this executable takes ", program->feed_count, " feeds, not ", count);
  }
}

void Executable::check_feed(size_t index, const TensorType& type) const {
  const std::string subject = feed_subject(*program, index);
  const TensorType& wanted = program->graph.type(program->graph.parameters[index]);
  if (!wanted.is_compatible(type)) {
    fail(wanted.dtype == type.dtype ? ErrorKind::Value : ErrorKind::Type, subject, " is ", wanted,
         " but was fed ", type, ": the type, the rank and each known extent must match");
  }
  check_limits(subject, type);
}

PlanPtr Executable::cached_plan(const Arrays& feeds) {
  context.check_usable();
  if (has_size_parameters_ || feeds.size() != program->feed_count) return nullptr;
  std::string key;
  key.reserve(feeds.size() * (2 + 4 * sizeof(int64_t)));
  for (const Array& feed : feeds) append_type(key, feed.value_type());
  const Lock lock = lock_runtime();
  return find(key);
}

Choice Executable::plan_for(const Arrays& feeds, double timeout) {
  const Stopwatch clock;
  check_feed_count(feeds.size());
  std::vector<Argument> arguments;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const TensorType& type = feeds[i].value_type();
    check_feed(i, type);
    arguments.push_back({type, program->is_size[i]
                                   ? contents_of(feeds[i], type, clock.left_of(timeout))
                                   : nullptr});
  }
  for (const VariablePtr& variable : variables_) {
    const bool is_size = program->is_size[arguments.size()];
    arguments.push_back({variable->type, is_size ? contents_of(variable->current, variable->type,
                                                               clock.left_of(timeout))
                                                 : nullptr});
  }
  // A check for NaN would find those in the padding.
  return find_or_compile(
      arguments, options.check_nan ? std::vector<double>{} : symbols_of(*program, arguments),
      clock.left_of(timeout));
}

PlanPtr Executable::prepare(const std::vector<TensorType>& feeds) {
  check_feed_count(feeds.size());
  std::vector<Argument> arguments;
  for (const TensorType& type : feeds) {
    check_feed(arguments.size(), type);
    arguments.push_back({type});
  }
  for (const VariablePtr& variable : variables_) arguments.push_back({variable->type});
  const auto is_concrete = [](const TensorType& type) { return type.is_concrete(); };
  if (has_size_parameters_ || !std::all_of(feeds.begin(), feeds.end(), is_concrete)) return nullptr;
  return find_or_compile(arguments, {}, kForever).plan;
}

PlanPtr Executable::find(const std::string& key) {
  if (plan_owner_) return plan_owner_->find(key);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  count_hit();
  return found->second->plan;
}

// The one that wastes least, of those that fit.
Choice Executable::find_padded(const std::vector<double>& symbols) {
  Choice best;
  const std::string* key = nullptr;
  for (const Entry& entry : entries_) {
    std::optional<Fit> fit = entry.plan->bounds ? entry.plan->bounds->fit(symbols) : std::nullopt;
    if (!fit || (key && best.fit->waste <= fit->waste)) continue;
    best = {entry.plan, std::move(fit)};
    key = &entry.key;
  }
  if (!key || !buckets_.accepts(*best.fit)) return {};
  find(*key);
  return best;
}

Choice Executable::find_or_compile(const std::vector<Argument>& arguments,
                                   std::vector<double> symbols, double timeout) {
  if (plan_owner_) return plan_owner_->find_or_compile(arguments, std::move(symbols), timeout);
  const Stopwatch clock;
  context.check_usable();
  std::string key;
  std::optional<Buckets> buckets;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [type, value] = arguments[i];
    if (i < program->feed_count) append_type(key, type);
    if (value) append_bytes(key, value->bytes().get(), type.nbytes());
  }
  {
    // One compile at a time, so that threads which want the same plan share it.
    Lock lock = lock_runtime();
    for (Wait wait(timeout);; wait.sleep(lock)) {
      if (PlanPtr plan = find(key)) return {plan};
      if (!symbols.empty() && buckets_.note_call(symbols)) symbols.clear();
      if (!symbols.empty()) {
        if (Choice padded = find_padded(symbols); padded.plan) return padded;
      }
      if (compiling_ != fork_count()) break;
    }
    if (!symbols.empty()) buckets = buckets_;
    compiling_ = fork_count();
  }
  const auto end_compile = [](Executable* self) {
    const Lock lock = lock_runtime();
    self->compiling_.reset();
    announce_progress();
  };
  const std::unique_ptr<Executable, decltype(end_compile)> compiling(this, end_compile);
  const Buckets::Made made = compute_interruptibly(
      [&device = context, program = program, arguments, buckets, options = options] {
        return buckets ? buckets->make_plan(device, *program, arguments, options)
                       : Buckets::Made{make_plan(device, *program, arguments, options), false};
      },
      clock.left_of(timeout));
  insert(std::move(key), made);
  return {made.plan, made.plan->bounds ? made.plan->bounds->fit(symbols) : std::nullopt};
}

void Executable::insert(std::string key, const Buckets::Made& made) {
  std::list<Entry> evicted;
  const Lock lock = lock_runtime();
  const auto size_of = [](const Entry& entry) {
    return entry.key.size() + entry.plan->region.resident_bytes;
  };
  buckets_.note_plan(made);
  if (made.plan->bounds) key = text("padded ", compiles_);  // no type has so high a number
  entries_.push_front({std::move(key), made.plan});
  by_key_.emplace(entries_.front().key, entries_.begin());
  bytes_ += size_of(entries_.front());
  while (entries_.size() > kMaxPlans || (bytes_ > kMaxPlanBytes && entries_.size() > 1)) {
    bytes_ -= size_of(entries_.back());
    by_key_.erase(entries_.back().key);
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  }
  ++compiles_;
  const uint64_t hits = hits_;
  churn_ -= std::min(churn_, hits - hits_at_last_compile_);
  if (made.was_declined) churn_ += kChurnPerCompile;
  hits_at_last_compile_ = hits;
}

Arrays Executable::bind(Job& job, const Choice& choice, const Arrays& feeds,
                        const std::vector<std::optional<Array>>& outs) const {
  const Plan& plan = *choice.plan;
  const std::optional<Fit>& fit = choice.fit;
  const auto type_of = [&](size_t target) {
    return fit ? TensorType{plan.results[target].dtype, fit->targets[target]}
               : plan.results[target];
  };
  if (!outs.empty() && outs.size() != program->target_count) {
    fail(ErrorKind::Value, "out has ", outs.size(), " arrays for ", program->target_count,
         " targets");
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    if (outs[i]) check_out(i, *outs[i], type_of(i));
  }
  if (outs.size() > 1) check_apart(outs);
  for (size_t i = 0; i < feeds.size(); ++i) {
    program->is_used[i] ? job.add_feed(feeds[i]) : job.skip_parameter();
  }
  if (fit) {
    const Array lengths = Array::allocate(cpu_context(), plan.parameters[feeds.size()]);
    std::memcpy(lengths.host(), fit->lengths.data(), lengths.type.nbytes());
    job.add_feed(lengths);
  }
  for (const VariablePtr& variable : variables_) job.add_variable(variable);
  Arrays results;
  results.reserve(program->target_count);
  for (size_t i = 0; i < program->target_count; ++i) {
    const bool has_out = !outs.empty() && outs[i];
    if (has_out) job.add_out(*outs[i]);
    results.push_back(has_out ? *outs[i] : job.add_result(type_of(i)));
  }
  for (const size_t variable : program->assigned) job.add_assignment(variable);
  return results;
}

CacheInfo Executable::cache_info() const {
  if (plan_owner_) return plan_owner_->cache_info();
  const Lock lock = lock_runtime();
  return {hits_, compiles_, entries_.size(), bytes_};
}

bool Executable::take_recompile_warning() {
  const Lock lock = lock_runtime();
  if (has_warned_ || churn_ < kChurnThatWarns) return false;
  return has_warned_ = true;
}

}  // namespace mg
