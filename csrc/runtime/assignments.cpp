#include "runtime/assignments.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "runtime/host.h"

namespace mg {
namespace {

constexpr size_t kInPlace = SIZE_MAX;

// The runs that are writing to variables on the CPU. It needs the lock.
std::vector<Assignments*>& writing_on_cpu() {
  static auto* const runs = new std::vector<Assignments*>;
  return *runs;
}

void restore(Encoder& encoder, const Home& home, const Home::Change& change) {
  const Binding value{home.memory()}, old{change.old->memory()};
  if (!change.put) return encoder.copy(value, old, home.nbytes);
  const Binding saved[] = {old, {old.memory, change.rows_offset}};
  change.put->encode(encoder, saved, {&value, 1});
}

// If even this fails, reading the variable raises the run's error until it is set again.
void roll_back(Home& home, const std::vector<Home::Change>& changes) {
  const auto lost = std::make_shared<Ticket>();
  bool is_lost = false;
  try {
    const auto encoder = home.context.side_stream->make_encoder();
    for (size_t i = changes.size(); i-- > 0;) restore(*encoder, home, changes[i]);
    finish(*encoder);
  } catch (const std::exception&) {
    is_lost = true;
  }
  const Lock lock = lock_runtime();
  home.is_spoilt = false;
  if (!is_lost) return;
  lost->commit();
  lost->finish(home.last_failure);
  home.set_producer(lost, span_of_object(&home));
}

}  // namespace

void Assignments::begin(Execution& execution, const Plan& plan, const Ticket& run,
                        std::vector<Binding>& inputs, std::vector<Binding>& outputs) {
  if (variables.empty()) return;
  is_recorded_ = !execution.may_commit;
  {
    const Lock lock = lock_runtime();
    for (Variable& variable : variables) {
      const Home& home = *variable.home;
      if (home.is_spoilt) throw *home.last_failure;
      variable.storage = home.storage();
      variable.failures = home.failures;
      if (is_recorded_) pins_.push_back(home.pin);
      inputs.push_back({home.memory()});
    }
    run_ = &run;
    is_pending_ = !execution.context.is_cpu && !is_recorded_;
    for (const size_t index : assigned) variables[index].home->writers += is_pending_;
  }
  for (size_t i = 0; i < assigned.size(); ++i) {
    const Variable& variable = variables[assigned[i]];
    // Encoding may commit the start of a recorded run (B77), whose end may never be committed.
    if ((plan.is_in_place[i] && !is_recorded_) || variable.home->nbytes == 0) {
      next_values_.push_back(kInPlace);
      outputs.push_back({variable.storage->memory()});
      in_place_.emplace_back(outputs.back().memory, variable.home.get());
    } else {
      next_values_.push_back(execution.leases.size());
      outputs.push_back(execution.lease(variable.home->nbytes));
    }
  }
  if (in_place_.empty()) return;
  std::sort(in_place_.begin(), in_place_.end());
  execution.assignments = this;
  if (execution.context.is_cpu) watch_for_forks();
}

// A forked process has none of the threads that would finish these runs.
void Assignments::watch_for_forks() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    for (Assignments* run : writing_on_cpu()) {
      run->put_rows_back(*cpu_context().side_stream->make_encoder());
    }
    writing_on_cpu().clear();
  });
  const Lock lock = lock_runtime();
  writing_on_cpu().push_back(this);
}

bool Assignments::put(Execution& execution, const Stage& stage, Bindings inputs, Binding x) {
  const auto found =
      std::lower_bound(in_place_.begin(), in_place_.end(), std::pair<Memory*, Home*>(x.memory, {}));
  if (found == in_place_.end() || found->first != x.memory) return false;
  const Stage::Saving& saving = *stage.saving;
  const BufferPtr old =
      execution.leases.emplace_back(Buffer::allocate(execution.context, saving.nbytes));
  // These indices name no row, in case the device never reaches the step.
  if (old->memory()->host) std::memset(old->memory()->host, 0xff, saving.rows_offset);
  std::optional<ForkGuard> guard;
  if (execution.context.is_cpu) guard.emplace();
  changes_.reserve(std::bit_ceil(changes_.size() + 1));  // so that noting the change cannot fail
  const Binding outputs[] = {x, {old->memory()}};
  execution.run(*saving.step, inputs, outputs);
  changes_.push_back({found->second, {run_, old, stage.step, saving.rows_offset}});
  if (!saving.also_writes) execution.run(*stage.step, inputs, {&x, 1});
  return true;
}

// The old storage takes the new one's place among the leases, and so goes back to the pool.
void Assignments::take_effect(Execution& execution) {
  if (assigned.empty()) return;
  std::vector<size_t> pinned;
  changes_.reserve(changes_.size() + assigned.size());
  pinned.reserve(assigned.size());
  {
    const Lock lock = lock_runtime();
    for (size_t i = 0; i < assigned.size(); ++i) {
      if (next_values_[i] == kInPlace) continue;
      Home& home = *variables[assigned[i]].home;
      BufferPtr& value = execution.leases[next_values_[i]];
      if (home.pin.use_count() > 1) {
        pinned.push_back(i);
        continue;
      }
      value = home.exchange(std::move(value));
      changes_.push_back({&home, {run_, value}});
    }
    publish(execution.context);
  }
  try {
    for (const size_t i : pinned) {
      const Variable& variable = variables[assigned[i]];
      execution.copy({variable.storage->memory()}, {execution.leases[next_values_[i]]->memory()},
                     variable.home->nbytes);
    }
  } catch (const std::exception&) {
    late_failure_ = current_error();
  }
}

void Assignments::put_rows_back(Encoder& encoder) {
  for (size_t i = changes_.size(); i-- > 0;) {
    restore(encoder, *changes_[i].home, changes_[i].replaced);
  }
}

void Assignments::undo(Execution& execution) {
  if (!execution.assignments) return;
  try {
    put_rows_back(execution.encoder);
  } catch (const std::exception&) {
    late_failure_ = current_error();
  }
  const Lock lock = lock_runtime();
  publish(execution.context);
}

void Assignments::publish(const Context& context) {
  if (context.is_cpu) std::erase(writing_on_cpu(), this);
  if (!is_pending_) return;
  for (const Change& change : changes_) change.home->changes.push_back(change.replaced);
}

std::optional<Error> Assignments::settle(std::optional<Error> failure) {
  if (!failure) failure = std::move(late_failure_);
  if (!is_pending_) return failure;
  std::vector<std::pair<Home*, std::vector<Home::Change>>> spoilt;
  {
    const Lock lock = lock_runtime();
    for (const Variable& variable : variables) {
      const Home& home = *variable.home;
      if (!failure && home.failures != variable.failures) failure = home.last_failure;
    }
    for (const size_t index : assigned) {
      Home& home = *variables[index].home;
      if (failure && !home.is_spoilt) {
        home.is_spoilt = true;
        ++home.failures;
        home.last_failure = failure;
      }
      --home.writers;
      if (!home.is_spoilt) {  // `changes_` still holds their buffers
        std::erase_if(home.changes, [&](const Home::Change& change) { return change.run == run_; });
      } else if (home.writers == 0) {
        spoilt.emplace_back(&home, std::exchange(home.changes, {}));
      }
    }
  }
  for (const auto& [home, changes] : spoilt) roll_back(*home, changes);
  return failure;
}

}  // namespace mg
