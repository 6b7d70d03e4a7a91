#include "runtime/command_buffer.h"

namespace mg {
namespace {

std::atomic<uint64_t> command_buffers_made = 0;

bool is_signalled_in(const Batch& batch, const EventValue& wait) {
  for (const Job& job : batch.jobs) {
    for (const EventValue& signal : job.signals) {
      if (signal.event == wait.event && signal.value >= wait.value) return true;
    }
  }
  return false;
}

}  // namespace

CommandBuffer::CommandBuffer(std::shared_ptr<Queue> owner, void* native)
    : queue(std::move(owner)), ticket(std::make_shared<Ticket>()), id_(++command_buffers_made) {
  queue->context.check_usable();
  if (native) record_natively(native);
}

// Encoding may have committed a part of the work (B77), which still uses the runs' memory.
CommandBuffer::~CommandBuffer() {
  if (!batch_.encoder || batch_.jobs.empty() || ticket->is_committed()) return;
  try {
    batch_.encoder.reset();
    Batch last;
    last.jobs.push_back(Job::keeper_of(queue->context, std::move(batch_.jobs)));
    queue->submit(last);
  } catch (const std::exception&) {  // the process is ending, or has forked
  }
}

void CommandBuffer::check_open() const {
  queue->context.check_usable();
  if (ticket->is_committed()) {
    fail(ErrorKind::Runtime, "this command buffer has already been committed; make a new one");
  }
}

void CommandBuffer::add(Job job) {
  check_open();
  job.ticket->command_buffer = id_;
  // Order alone keeps these, and a native buffer would wait for a signal that follows its end.
  std::erase_if(job.waits, [&](const EventValue& wait) { return is_signalled_in(batch_, wait); });
  if (batch_.encoder) {
    check_recordable(job, recorded_);
    encode_now(job);
  }
  runs_.push_back(job.ticket);
  batch_.jobs.push_back(std::move(job));
  const Lock lock = lock_runtime();
  batch_.jobs.back().claim_results();
}

void CommandBuffer::commit() {
  check_open();
  Job end(queue->context, nullptr);
  end.ticket = ticket;
  for (const Job& job : batch_.jobs) end.share_failure_of(job.ticket);
  batch_.jobs.push_back(std::move(end));
  try {
    queue->submit(batch_);
  } catch (const std::exception&) {
    if (!ticket->is_committed()) batch_.jobs.pop_back();
    throw;
  }
}

void CommandBuffer::cancel() {
  for (const TicketPtr& run : runs_) run->cancel();
}

void* CommandBuffer::handle() {
  check_open();
  if (!batch_.encoder) record_natively(nullptr);
  // It is asked for each time, as encoding may swap it for a new one (B77).
  return batch_.encoder ? batch_.encoder->handle() : queue->stream().handle();
}

void CommandBuffer::record_natively(void* native) {
  auto encoder = queue->stream().make_encoder(native);
  if (!encoder->handle() || encoder->handle() == queue->stream().handle()) return;
  Hazards earlier;
  for (const Job& job : batch_.jobs) check_recordable(job, earlier);
  for (const Job& job : batch_.jobs) job.wait_for_memory();
  recorded_ = std::move(earlier);
  batch_.encoder = std::move(encoder);
  for (Job& job : batch_.jobs) encode_now(job);
}

// The host cannot step in halfway through a native command buffer.
void CommandBuffer::check_recordable(const Job& job, Hazards& earlier) const {
  const Lock lock = lock_runtime();
  job.check_sources();
  job.ticket->queue = this;
  if (job.must_wait() || !job.find_blockers(earlier, {}).empty()) {
    fail(
        ErrorKind::Runtime,
        "a command buffer whose handle is in use cannot hold cond, while_loop, a loop of a million "
        "ops or a step on the host, or pass a staged "
        "array from one run to the next; use TensorData on its device, or another command buffer");
  }
}

// Encoding may commit a part of the work (B77), so all that it needs must be in place.
void CommandBuffer::encode_now(Job& job) {
  if (job.uses_variables()) {
    Batch moves;
    moves.jobs.push_back(job.variables_only());
    queue->submit(moves);
  }
  job.wait_for_memory();
  job.is_recorded_natively = true;
  job.encode(*batch_.encoder);
}

}  // namespace mg
