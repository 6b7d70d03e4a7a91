#include "runtime/queue.h"

#include <algorithm>
#include <condition_variable>
#include <thread>
#include <utility>

namespace mg {
namespace {

// Each submission holds scratch memory, and Metal allows 64 (B78).
constexpr size_t kMaxFlights = 16;
constexpr size_t kJobsAlwaysAdmitted = 4;
constexpr auto kIdleLifetime = std::chrono::seconds(1);

// Jobs that the device has been given.
struct Flight {
  std::vector<Job> jobs;
  std::unique_ptr<Fence> fence = {};

  void fail() {
    const Error error = current_error();
    for (Job& job : jobs) job.fail_with(error);
    fence.reset();
  }

  bool has_landed(double seconds) {
    try {
      if (fence && !fence->wait(seconds)) return false;
      fence.reset();
    } catch (const std::exception&) {
      fail();
    }
    return true;
  }
};

// A thread that starts when there is work and ends when idle.
struct Worker {
  bool is_running = false;
  std::condition_variable wake;
};

}  // namespace

// The state that a queue shares with its two threads. One issues: it waits for what a job needs,
// encodes and commits. The other completes: it waits for the device and ends the tickets. A caller
// does their work itself when that cannot block for long.
class Queue::Lane : public std::enable_shared_from_this<Lane> {
 public:
  enum class Caller { Leaves, Waits };

  Lane(Context& context, std::shared_ptr<Stream> stream)
      : context_(context), stream_(std::move(stream)), encoder_(stream_->make_encoder()) {}

  void submit(Batch& batch, Caller caller, double timeout) {
    Lock lock = lock_runtime();
    for (Wait wait(timeout); is_full();) wait.sleep(lock);
    for (const Job& job : batch.jobs) job.check_sources();
    const bool is_next = !is_issuing_ && waiting_.empty() && flight_count_ < kMaxFlights;
    // Started first, as that can fail.
    if (!is_next) start(issuer_, &Lane::issue_all);
    commit(batch);
    if (!is_next) return waiting_.push_back(std::move(batch));

    is_issuing_ = true;
    lock.unlock();
    const bool issues_here = can_issue_here(batch, caller);
    if (issues_here) issue(std::move(batch), caller == Caller::Waits);
    lock.lock();
    is_issuing_ = false;
    if (!issues_here) waiting_.push_front(std::move(batch));
    if (!waiting_.empty()) start_or_do(lock, issuer_, &Lane::issue_all);
  }

  TicketPtr last_ticket() const {
    const Lock lock = lock_runtime();
    return last_ticket_;
  }

  const uint32_t forks = fork_count();

 private:
  using Duty = void (Lane::*)(Lock&);

  bool is_full() const {
    return pending_jobs_ >= kMaxPendingJobs ||
           (pending_jobs_ >= kJobsAlwaysAdmitted && pending_bytes_ >= kMaxPendingBytes);
  }

  void commit(Batch& batch) {
    std::vector<Job> moves;
    std::vector<EventValue> signals;
    for (const Job& job : batch.jobs) {
      job.move_variables(moves);
      signals.insert(signals.end(), job.signals.begin(), job.signals.end());
    }
    batch.jobs.insert(batch.jobs.begin(), std::make_move_iterator(moves.begin()),
                      std::make_move_iterator(moves.end()));
    if (pending_jobs_ == 0) gates_.clear();
    committed_hazards().tidy();
    for (Job& job : batch.jobs) {
      for (const EventValue& wait : job.waits) add_gate(wait);
      job.ticket->queue = this;
      job.ticket->gates = gates_;
      job.commit(signals);
      late_writers_ += job.ticket->writes_late;
      if (!job.is_encoded()) job.signals_natively = late_writers_ == 0;
      pending_bytes_ += job.held_bytes();
    }
    for (const auto& [event, value] : signals) event->pledged = std::max(event->pledged, value);
    pending_jobs_ += batch.jobs.size();
    last_ticket_ = batch.jobs.back().ticket;
  }

  void add_gate(const EventValue& wait) {
    constexpr size_t kMaxGates = 16;
    if (wait.event->pledged >= wait.value) return;
    std::erase_if(gates_, [&](const Gate& gate) { return gate.event_id == wait.event->id; });
    if (gates_.size() == kMaxGates) gates_.erase(gates_.begin());
    gates_.push_back({wait.event->id, wait.value});
  }

  // On the CPU, encoding is running.
  bool can_issue_here(const Batch& batch, Caller caller) const {
    return std::all_of(batch.jobs.begin(), batch.jobs.end(), [&](const Job& job) {
      const bool is_quick =
          context_.is_cpu ? caller == Caller::Waits && job.is_brief() : !job.is_host_driven();
      return is_quick && job.is_ready();
    });
  }

  void start(Worker& worker, Duty duty) {
    if (worker.is_running) return worker.wake.notify_one();
    std::thread([self = shared_from_this(), &worker, duty] {
      Lock lock = lock_runtime();
      do {
        (*self.*duty)(lock);
      } while (worker.wake.wait_for(lock, kIdleLifetime) == std::cv_status::no_timeout ||
               self->has_work(worker));
      worker.is_running = false;
    }).detach();
    worker.is_running = true;
  }

  // Committed work must end even if the system has no thread to spare.
  void start_or_do(Lock& lock, Worker& worker, Duty duty) {
    try {
      start(worker, duty);
    } catch (const std::system_error&) {
      (this->*duty)(lock);
    }
  }

  bool has_work(const Worker& worker) const {
    return &worker == &issuer_ ? !waiting_.empty() : !flights_.empty();
  }

  void issue_all(Lock& lock) {
    while (!waiting_.empty() && !is_issuing_) {
      is_issuing_ = true;
      for (Wait wait; flight_count_ >= kMaxFlights;) wait.sleep(lock);
      Batch batch = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      issue(std::move(batch), false);
      lock.lock();
      is_issuing_ = false;
    }
  }

  void issue(Batch batch, bool waits_for_device) {
    Encoder& encoder = batch.encoder ? *batch.encoder : *encoder_;
    std::vector<Job>& jobs = batch.jobs;
    size_t first = 0;  // of the jobs that the device has not been given
    const auto launch_until = [&](size_t end) {
      if (first == end) return;
      Flight flight{{std::make_move_iterator(jobs.begin() + std::exchange(first, end)),
                     std::make_move_iterator(jobs.begin() + end)}};
      launch(std::move(flight), encoder, waits_for_device);
    };
    for (size_t i = 0; i < jobs.size(); ++i) {
      Job& job = jobs[i];
      // Natively recorded work reaches the device whole, so nothing can be sent ahead of it.
      const bool is_separate = context_.is_cpu || job.is_host_driven() || !job.is_ready();
      if (is_separate && !batch.encoder) launch_until(i);
      job.wait_until_ready();
      if (!job.is_encoded()) job.encode(encoder);
    }
    if (first > 0) return launch_until(jobs.size());
    launch({std::move(jobs)}, encoder, waits_for_device);
  }

  void launch(Flight flight, Encoder& encoder, bool waits_for_device) {
    try {
      flight.fence = encoder.commit();
      for (const Job& job : flight.jobs) job.note_submitted();
    } catch (const std::exception&) {
      flight.fail();
    }
    // Only the issuer adds flights, so a count of 0 stays 0.
    if (flight_count_ == 0 && (!flight.fence || waits_for_device) &&
        flight.has_landed(kInterruptInterval)) {
      return complete(std::move(flight));
    }
    Lock lock = lock_runtime();
    flights_.push_back(std::move(flight));
    ++flight_count_;
    start_or_do(lock, completer_, &Lane::complete_all);
  }

  void complete_all(Lock& lock) {
    while (!flights_.empty()) {
      Flight flight = std::move(flights_.front());
      flights_.pop_front();
      lock.unlock();
      while (!flight.has_landed(1.0)) {
      }
      complete(std::move(flight));
      lock.lock();
      if (flight_count_-- >= kMaxFlights) announce_progress();
    }
  }

  void complete(Flight flight) {
    for (Job& job : flight.jobs) {
      std::optional<Error> error = job.finish();
      for (const auto& [event, value] : job.signals) event->signal_natively(value);
      const Lock lock = lock_runtime();
      for (const auto& [event, value] : job.signals) event->note_signalled(value);
      --pending_jobs_;
      pending_bytes_ -= job.held_bytes();
      late_writers_ -= job.ticket->writes_late;
      job.ticket->finish(std::move(error));
      announce_progress();
    }
  }

  Context& context_;
  const std::shared_ptr<Stream> stream_;
  const std::unique_ptr<Encoder> encoder_;  // for whoever set `is_issuing_`

  Worker issuer_, completer_;
  bool is_issuing_ = false;
  std::deque<Batch> waiting_;
  std::deque<Flight> flights_;
  std::atomic<size_t> flight_count_ = 0;  // with the one being completed
  size_t pending_jobs_ = 0;
  size_t pending_bytes_ = 0;
  size_t late_writers_ = 0;
  std::vector<Gate> gates_;
  TicketPtr last_ticket_;
};

Queue::Queue(Context& context, void* native) : context(context) {
  context.check_usable();
  stream_ = context.device.make_stream(native);
  lane_ = std::make_shared<Lane>(context, stream_);
}

// A forked process has none of the old lane's threads.
std::shared_ptr<Queue::Lane> Queue::lane() {
  context.check_usable();
  std::shared_ptr<Lane> fresh;
  while (true) {
    Lock lock = lock_runtime();
    if (lane_->forks != fork_count() && fresh) lane_.swap(fresh);
    if (lane_->forks == fork_count()) return lane_;
    lock.unlock();
    fresh = std::make_shared<Lane>(context, stream_);
  }
}

void Queue::submit(Batch& batch) { lane()->submit(batch, Lane::Caller::Leaves, kForever); }

void Queue::run(Job job, double timeout) {
  const Stopwatch clock;
  const TicketPtr ticket = job.ticket;
  Batch batch;
  batch.jobs.push_back(std::move(job));
  lane()->submit(batch, timeout == kForever ? Lane::Caller::Waits : Lane::Caller::Leaves, timeout);
  try {
    ticket->wait(clock.left_of(timeout));
  } catch (const std::exception&) {
    ticket->cancel();
    throw;
  }
}

void Queue::wait(double timeout) {
  const TicketPtr last = lane()->last_ticket();
  Lock lock = lock_runtime();
  for (Wait wait(timeout); last && !last->is_done();) wait.sleep(lock);
}

}  // namespace mg
