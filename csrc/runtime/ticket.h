// The runtime's one lock, waiting, and the tickets that stand for pending work.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>

#include "graph/error.h"

namespace mg {

// Guards all bookkeeping, and is held across fork. While holding it, never call a device and never
// drop a Buffer, a Job or a Plan: their destructors take it, or run a caller's code.
using Lock = std::unique_lock<std::mutex>;
Lock lock_runtime();
// Wakes every Wait.
void announce_progress();
// How many forks lie between the process that loaded this code and this one.
uint32_t fork_count();

constexpr double kForever = std::numeric_limits<double>::infinity();
constexpr double kInterruptInterval = 0.05;  // in seconds

// The message of a cancelled run's RuntimeError.
constexpr std::string_view kInterrupted = "the run was interrupted";

// Called now and then by a waiting thread, without the lock. It may throw to end the wait.
void set_interrupt_check(void (*check)());

class Stopwatch {
 public:
  // What is left of a timeout that began with it.
  double left_of(double timeout) const { return std::max(timeout - seconds(), 0.0); }
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// One blocking call: `while (!ready()) wait.sleep(lock);`
class Wait {
 public:
  explicit Wait(double timeout = kForever) : timeout_(timeout) {}
  // Returns on progress or after `longest`. Raises TimeoutError once the time is up.
  void sleep(Lock& lock, double longest = kInterruptInterval);

 private:
  double timeout_;
  double checked_at_ = 0;
  std::optional<Stopwatch> clock_;
};

// The value of an event that some work cannot start without.
struct Gate {
  uint64_t event_id;
  uint64_t value;
};

// The state of one run or host access. It owns nothing that may not be dropped under the lock.
class Ticket {
 public:
  bool is_committed() const { return state_ != State::Recorded; }
  bool is_done() const { return state_ == State::Done || is_orphaned(); }
  bool is_cancelled() const;
  // Null unless it is done and has failed.
  const Error* failure() const;

  // These two need the lock.
  void commit();
  void finish(std::optional<Error> error = {});

  // Work that has not started is skipped, and then this returns true. Otherwise a loop stops at its
  // next turn, and the CPU before its next kernel.
  bool cancel();
  // These two raise RuntimeError if it is cancelled.
  void start();
  void check_wanted() const;
  // Raises its failure, or RuntimeError if it is not committed.
  void wait(double timeout = kForever) const;
  // Has take_finished() report `token` once it is done.
  void watch(uint64_t token);

  const void* queue = nullptr;  // null for the host
  uint64_t command_buffer = 0;  // which one recorded it, if any
  bool may_fail = false;        // the device could find a fault in it, or in what it reads
  bool writes_late = false;     // the host copies results out after the device is done
  std::vector<Gate> gates;      // its own, and those of the work ahead of it on its queue

 private:
  enum class State : uint8_t { Recorded, Committed, Done };
  // It was pending in the parent of this process.
  bool is_orphaned() const { return state_ == State::Committed && forks_ != fork_count(); }

  std::atomic<State> state_ = State::Recorded;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> started_ = false;
  uint32_t forks_ = 0;
  uint32_t epoch_ = 0;
  uint64_t token_ = 0;
  std::optional<Error> error_;
};
using TicketPtr = std::shared_ptr<Ticket>;
using Tickets = std::vector<TicketPtr>;

// Whether no committed work is unfinished, on any queue. It needs no lock.
bool is_runtime_idle();
// Cancels all committed work, and waits up to `timeout` for what has started.
void cancel_all_work(double timeout);

// The tokens of watched tickets, in the order they finished. Waits for one, or for a call of
// wake_watcher().
std::vector<uint64_t> take_finished();
void wake_watcher();

[[noreturn]] void refuse_uncommitted();
// The exception being handled, as one that a ticket can keep.
Error current_error();

}  // namespace mg
