// Records runs, to be committed together.
#pragma once

#include "runtime/queue.h"

namespace mg {

// One thread uses it at a time.
class CommandBuffer {
 public:
  // `native`: the caller's uncommitted command buffer to record into, or null.
  explicit CommandBuffer(std::shared_ptr<Queue> queue, void* native = nullptr);
  ~CommandBuffer();

  // Raises RuntimeError once it is committed.
  void check_open() const;
  void add(Job job);
  void commit();
  // Cancels each of its runs, as Ticket::cancel does.
  void cancel();
  // The native command buffer with all runs so far in it; later ones are encoded as they are
  // added. A device that has none gives its stream, and runs still wait for the commit.
  void* handle();

  const std::shared_ptr<Queue> queue;
  // Done when all its runs are, and failed if any is.
  const TicketPtr ticket;

 private:
  void record_natively(void* native);
  void check_recordable(const Job& job, Hazards& earlier) const;
  void encode_now(Job& job);

  const uint64_t id_;
  Batch batch_;
  Tickets runs_;
  Hazards recorded_;  // of what is in the native command buffer
};

}  // namespace mg
