// One run with all that it touches, from its recording to its end.
#pragma once

#include "runtime/assignments.h"
#include "runtime/event.h"
#include "runtime/hazards.h"

namespace mg {

struct Profile {
  size_t bytes_copied = 0;
  std::vector<StepTime> steps;
};

// A job without a plan only moves data, waits or signals.
class Job {
 public:
  Job(Context& context, PlanPtr plan);
  // Moves a variable's value to its home on another device. It needs the lock.
  static Job move_of(const VariableState& variable, const Array& home);
  // Keeps these jobs' memory until all that is ahead of it on the native queue has run.
  static Job keeper_of(Context& context, std::vector<Job> dropped);

  // A job that does nothing but bring this one's variables to the device.
  Job variables_only() const;

  // Binding, in the order of the plan's parameters and results. What the device cannot use where
  // it lies is staged, as is an array that a padded plan needs more room for.
  void add_feed(const Array& feed);
  void skip_parameter() { inputs_.emplace_back(); }
  void add_variable(VariablePtr variable);
  Array add_result(const TensorType& type);
  void add_out(const Array& out);
  // `variable` counts the calls of add_variable.
  void add_assignment(size_t variable);
  // Makes it fail if that work, which is ahead of it on its queue, does.
  void share_failure_of(TicketPtr other) { sources_.push_back(std::move(other)); }

  // Committing. These need the lock.

  // Marks its new results as not yet readable.
  void claim_results();
  // Raises RuntimeError if it reads a result of a command buffer that is not committed.
  void check_sources() const;
  // Appends the jobs that must first bring its variables to the device.
  void move_variables(std::vector<Job>& jobs) const;
  // Orders it after the work in `hazards` that it conflicts with, and returns what must be done,
  // not merely ahead on the same queue, before it is encoded. `signals` are its batch's.
  Tickets find_blockers(Hazards& hazards, const std::vector<EventValue>& signals) const;
  void commit(const std::vector<EventValue>& signals);

  // Running. These take the lock when they need it.

  bool is_ready() const;
  void wait_until_ready() const;
  // For a job that is encoded before its commit: waits for committed work on its memory.
  void wait_for_memory() const;
  // Stages the feeds and encodes. An error is kept for finish().
  void encode(Encoder& encoder);
  // Once its encoder has committed.
  void note_submitted() const;
  void fail_with(const Error& error);
  // After the device is done: copies staged results out, drops all memory, and returns the error.
  std::optional<Error> finish();

  bool uses_variables() const { return !assignments_.variables.empty(); }
  bool is_encoded() const { return is_encoded_; }
  bool is_host_driven() const { return plan_ && plan_->region.is_host_driven; }
  bool must_wait() const { return plan_ && plan_->region.must_wait; }
  bool is_brief() const { return !plan_ || plan_->is_brief; }
  // The memory that it keeps alive while it waits.
  size_t held_bytes() const { return held_bytes_; }

  TicketPtr ticket = std::make_shared<Ticket>();
  std::vector<EventValue> waits, signals;
  // False if the host still has results to copy, its own or earlier ones, when the device is done.
  bool signals_natively = false;
  bool is_recorded_natively = false;  // into a command buffer that only the caller may commit
  std::shared_ptr<Profile> profile;   // if set, steps are timed and no variable changes

 private:
  // Who touches the memory: the host before encoding, the device, or the host afterwards.
  enum class When { Before, OnDevice, After };
  enum class Access { Read, Write, WriteNew, Assign };
  struct Use {
    BufferPtr buffer;
    Span span;
    Access access;
    When when;
  };
  struct Transfer {
    Array to, from;
  };
  // A conversion at the plan's edge. Without a plan, it reads a texture.
  struct Repacking {
    PlanPtr plan;
    Binding to, from;

    void encode(Execution& execution) const;
  };

  void use(const Array& array, Access access, When when);
  std::optional<Binding> bind_in_place(const Array& array);
  // Each of these gives memory of at least `room` bytes.
  Array make_staging(const TensorType& type, size_t room = 0);
  Binding lease_staging(const TensorType& type, size_t room = 0);
  Binding bind_feed(const Array& feed, size_t room);
  Binding bind_out(const Array& out, size_t room);
  Binding bind_texture(const Array& array, Access access);
  bool overlaps_bound(Span span) const;
  bool can_wait_natively(const EventValue& wait) const;
  void encode_plan(Execution& execution);
  void encode_steps(Execution& execution);
  void check_status();
  void raise_failed_source() const;
  void copy_out();

  Context* context_;
  PlanPtr plan_;
  std::vector<Binding> inputs_, outputs_;
  std::vector<Use> uses_;
  std::vector<Transfer> before_, into_room_, on_device_, after_;
  std::vector<Repacking> unpackings_, packings_;
  Assignments assignments_;
  std::vector<BufferPtr> leases_;
  std::vector<Job> kept_;
  Binding status_;
  Tickets sources_;  // the runs that make what it reads
  Tickets blockers_;
  size_t held_bytes_ = 0;
  bool is_encoded_ = false;
  std::optional<Stopwatch> clock_;
  std::optional<Error> error_;
  std::optional<Error> unforeseen_;  // a failure after encoding, which the status word cannot tell
};

}  // namespace mg
