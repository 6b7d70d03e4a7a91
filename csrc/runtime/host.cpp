#include "runtime/host.h"

#include <pthread.h>

#include <algorithm>
#include <shared_mutex>

#include "graph/cancellation.h"
#include "runtime/hazards.h"
#include "runtime/interruptible.h"
#include "runtime/packing.h"
#include "runtime/transfer.h"

namespace mg {
namespace {

TicketPtr committed_producer(const Array& array) {
  TicketPtr producer = array.buffer->producer(array.span());
  if (producer && !producer->is_committed()) refuse_uncommitted();
  return producer;
}

bool are_done(const Tickets& tickets) {
  return std::all_of(tickets.begin(), tickets.end(),
                     [](const TicketPtr& ticket) { return ticket->is_done(); });
}

// Holds later work back for as long as it lives.
class Claim {
 public:
  ~Claim() {
    if (!ticket->is_committed()) return;
    const Lock lock = lock_runtime();
    ticket->finish();
    announce_progress();
  }
  const TicketPtr ticket = std::make_shared<Ticket>();
  Tickets earlier;  // the work that it waits for
};

// Calls `work`, without the lock, once the earlier work has ended. A long wait runs Python's signal
// handlers, and one that saves or trains would wait for its own thread's claim. So after a short
// wait the claim moves to another thread, and `work` must own what it uses.
template <class Work>
void when_granted(Lock& lock, std::shared_ptr<Claim> claim, double timeout, Work work) {
  if (!are_done(claim->earlier)) {
    const Stopwatch clock;
    try {
      Wait wait(std::min(timeout, kInterruptInterval));
      while (!are_done(claim->earlier)) wait.sleep(lock);
    } catch (const Error&) {
      lock.unlock();
      if (timeout <= kInterruptInterval) throw;
      return run_interruptibly(
          [claim = std::move(claim), work = std::move(work)] {
            Lock own = lock_runtime();
            for (Wait wait; check_cancelled(), !are_done(claim->earlier);) wait.sleep(own);
            own.unlock();
            work();
          },
          clock.left_of(timeout));
    }
  }
  lock.unlock();
  work();
}

std::shared_mutex* fork_mutex = new std::shared_mutex;

}  // namespace

void wait_for_array(const Array& array, bool for_readers_too, double timeout) {
  array.context().check_usable();
  Lock lock = lock_runtime();
  Tickets earlier;
  committed_hazards().find(array.span(), for_readers_too, earlier);
  const TicketPtr producer = committed_producer(array);
  if (producer) earlier.push_back(producer);
  for (Wait wait(timeout); !are_done(earlier);) wait.sleep(lock);
  if (producer && producer->failure()) throw *producer->failure();
}

void hold_arrays(const std::vector<const Array*>& arrays, bool writes,
                 const std::function<void(const std::vector<Array>&)>& use) {
  std::vector<Array> held;
  Claim claim;
  Lock lock = lock_runtime();
  Hazards& hazards = committed_hazards();
  hazards.tidy();
  for (const Array* array : arrays) {
    hazards.find(held.emplace_back(*array).span(), writes, claim.earlier);
  }
  claim.ticket->commit();
  for (const Array& array : held) hazards.record(array.span(), writes, claim.ticket);
  for (Wait wait; check_cancelled(), !are_done(claim.earlier);) wait.sleep(lock);
  for (const Array& array : held) {
    const TicketPtr producer = array.buffer->producer(array.span());
    if (!producer || !producer->is_done()) continue;
    if (!writes && producer->failure()) throw *producer->failure();
    if (writes) array.buffer->set_producer(nullptr);
  }
  lock.unlock();
  use(held);
}

void check_copy(const TensorType& to, const TensorType& from) {
  if (to == from) return;
  fail(to.dtype == from.dtype ? ErrorKind::Value : ErrorKind::Type, "cannot copy ", from, " into ",
       to, ": shapes and types must be equal");
}

void copy_array(const Array& to, const Array& from, double timeout) {
  Array target, source;
  auto claim = std::make_shared<Claim>();
  Lock lock = lock_runtime();
  target = to;
  source = from;
  if (target.packing || source.packing) {
    lock.unlock();
    return copy_packed(target, source, timeout);
  }
  if (target.readonly) fail(ErrorKind::Value, "cannot write to read-only data");
  check_copy(target.type, source.type);
  const TicketPtr producer = committed_producer(source);
  const TicketPtr overwritten = target.buffer->producer(target.span());
  Hazards& hazards = committed_hazards();
  hazards.tidy();
  hazards.find(source.span(), false, claim->earlier);
  hazards.find(target.span(), true, claim->earlier);
  if (producer) claim->earlier.push_back(producer);
  claim->ticket->commit();
  hazards.record(source.span(), false, claim->ticket);
  hazards.record(target.span(), true, claim->ticket);
  when_granted(
      lock, std::move(claim), timeout,
      [target = std::move(target), source = std::move(source), producer, overwritten] {
        if (producer && producer->failure()) throw *producer->failure();
        if (overwritten && overwritten->is_done()) {  // new contents make up for a failed run
          const Lock own = lock_runtime();
          if (target.buffer->producer(target.span()) == overwritten)
            target.buffer->set_producer(nullptr);
        }
        std::optional<ForkGuard> guard;
        if (target.context().is_cpu && source.context().is_cpu) guard.emplace();
        transfer(target, source);
      });
}

ForkGuard::ForkGuard() {
  // Registered late, so that a fork waits here before it takes the runtime's lock.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { fork_mutex->lock(); }, [] { fork_mutex->unlock(); },
                     [] { fork_mutex = new std::shared_mutex; });
  fork_mutex->lock_shared();
}

ForkGuard::~ForkGuard() { fork_mutex->unlock_shared(); }

}  // namespace mg
