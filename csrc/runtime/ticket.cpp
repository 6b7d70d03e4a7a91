#include "runtime/ticket.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

namespace mg {
namespace {

std::atomic<uint32_t> forks = 0;
std::atomic<uint32_t> cancel_epoch = 0;
std::atomic<size_t> unfinished = 0;
std::atomic<void (*)()> interrupt_check = nullptr;

struct Shared {
  std::mutex mutex;
  std::condition_variable progress;
  std::condition_variable watched;
  std::vector<uint64_t> finished;
  bool wakes_watcher = false;
};

// Never destroyed, as detached threads may outlive static destructors.
Shared* shared = [] {
  pthread_atfork([] { shared->mutex.lock(); }, [] { shared->mutex.unlock(); },
                 [] {
                   shared = new Shared;  // the old one has waiters that did not come along
                   unfinished = 0;
                   ++forks;
                 });
  return new Shared;
}();

void report(uint64_t token) {
  shared->finished.push_back(token);
  shared->watched.notify_all();
}

}  // namespace

Lock lock_runtime() { return Lock(shared->mutex); }
void announce_progress() { shared->progress.notify_all(); }
uint32_t fork_count() { return forks.load(std::memory_order_relaxed); }
void set_interrupt_check(void (*check)()) { interrupt_check = check; }
bool is_runtime_idle() { return unfinished == 0; }

void Wait::sleep(Lock& lock, double longest) {
  if (!clock_) clock_.emplace();
  const double elapsed = clock_->seconds();
  if (elapsed >= timeout_) {
    fail(ErrorKind::Timeout, "the wait timed out");
  }
  if (const auto check = interrupt_check.load();
      check && elapsed - checked_at_ >= kInterruptInterval) {
    checked_at_ = elapsed;
    lock.unlock();
    check();
    lock = lock_runtime();
    return;  // progress may have been announced meanwhile
  }
  const std::chrono::duration<double> slice(std::min(longest, timeout_ - elapsed));
  shared->progress.wait_for(lock, slice);
}

bool Ticket::is_cancelled() const {
  return cancelled_ || (state_ == State::Committed && epoch_ != cancel_epoch);
}

const Error* Ticket::failure() const {
  if (is_orphaned()) {
    static const Error* const orphaned =
        new Error(ErrorKind::Runtime,
                  "this run was still pending when the process forked; wait for it first");
    return orphaned;
  }
  return state_ == State::Done && error_ ? &*error_ : nullptr;
}

void Ticket::commit() {
  forks_ = fork_count();
  epoch_ = cancel_epoch;
  state_ = State::Committed;
  ++unfinished;
}

void Ticket::finish(std::optional<Error> error) {
  if (is_orphaned()) return;
  error_ = std::move(error);
  state_ = State::Done;
  --unfinished;
  if (token_) report(token_);
}

bool Ticket::cancel() {
  const Lock lock = lock_runtime();
  cancelled_ = true;
  announce_progress();
  return !started_ && !is_done();
}

void Ticket::start() {
  started_ = true;
  check_wanted();
}

void Ticket::check_wanted() const {
  if (is_cancelled()) fail(ErrorKind::Runtime, kInterrupted);
}

void Ticket::wait(double timeout) const {
  if (!is_committed()) refuse_uncommitted();
  if (!is_done()) {
    Lock lock = lock_runtime();
    for (Wait wait(timeout); !is_done();) wait.sleep(lock);
  }
  if (const Error* error = failure()) throw *error;
}

void Ticket::watch(uint64_t token) {
  const Lock lock = lock_runtime();
  token_ = token;
  if (is_done()) report(token);
}

void cancel_all_work(double timeout) {
  const Stopwatch clock;
  Lock lock = lock_runtime();
  ++cancel_epoch;
  announce_progress();
  while (!is_runtime_idle() && clock.seconds() < timeout) {
    ++cancel_epoch;  // other threads may still be submitting
    shared->progress.wait_for(lock, std::chrono::duration<double>(kInterruptInterval));
  }
}

std::vector<uint64_t> take_finished() {
  Lock lock = lock_runtime();
  while (shared->finished.empty() && !shared->wakes_watcher) shared->watched.wait(lock);
  shared->wakes_watcher = false;
  return std::exchange(shared->finished, {});
}

void wake_watcher() {
  const Lock lock = lock_runtime();
  shared->wakes_watcher = true;
  shared->watched.notify_all();
}

void refuse_uncommitted() {
  fail(ErrorKind::Runtime,
       "the command buffer that makes this result has not been committed; call commit() first");
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::Memory, "the host ran out of memory during a run"};
  } catch (const std::exception& error) {
    return {ErrorKind::Runtime, error.what()};
  }
}

}  // namespace mg
