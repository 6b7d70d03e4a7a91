#include "runtime/host.h"

#include "runtime/hazards.h"
#include "runtime/packing.h"
#include "runtime/transfer.h"

namespace mg {
namespace {

TicketPtr committed_producer(const Array& array) {
  TicketPtr producer = array.buffer->producer(array.span());
  if (producer && !producer->is_committed()) refuse_uncommitted();
  return producer;
}

void wait_for_all(Lock& lock, Tickets tickets, const TicketPtr& producer, double timeout) {
  if (producer) tickets.push_back(producer);
  Wait wait(timeout);
  for (const TicketPtr& ticket : tickets) {
    while (!ticket->is_done()) wait.sleep(lock);
  }
  if (producer && producer->failure()) throw *producer->failure();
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
};

}  // namespace

void wait_for_array(const Array& array, bool for_readers_too, double timeout) {
  array.context().check_usable();
  Lock lock = lock_runtime();
  Tickets earlier;
  committed_hazards().find(array.span(), for_readers_too, earlier);
  wait_for_all(lock, std::move(earlier), committed_producer(array), timeout);
}

void hold_arrays(const std::vector<const Array*>& arrays, bool writes,
                 const std::function<void(const std::vector<Array>&)>& use) {
  std::vector<Array> held;
  const Claim claim;
  Lock lock = lock_runtime();
  Hazards& hazards = committed_hazards();
  Tickets earlier;
  hazards.tidy();
  for (const Array* array : arrays) hazards.find(held.emplace_back(*array).span(), writes, earlier);
  claim.ticket->commit();
  for (const Array& array : held) hazards.record(array.span(), writes, claim.ticket);
  wait_for_all(lock, std::move(earlier), nullptr, kForever);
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
  const Claim claim;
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
  Tickets earlier;
  hazards.tidy();
  hazards.find(source.span(), false, earlier);
  hazards.find(target.span(), true, earlier);
  claim.ticket->commit();
  hazards.record(source.span(), false, claim.ticket);
  hazards.record(target.span(), true, claim.ticket);
  wait_for_all(lock, std::move(earlier), producer, timeout);
  // New contents make up for a failed run.
  if (overwritten && overwritten->is_done() &&
      target.buffer->producer(target.span()) == overwritten) {
    target.buffer->set_producer(nullptr);
  }
  lock.unlock();
  transfer(target, source);
}

}  // namespace mg
