#include "runtime/job.h"

#include <algorithm>
#include <utility>

#include "graph/cancellation.h"
#include "runtime/packing.h"
#include "runtime/transfer.h"

namespace mg {
namespace {

// Below this, copying into a pooled buffer is cheaper than making a GPU buffer over the memory.
constexpr size_t kSmallestWrapped = 64 << 10;

// Whether `earlier` waits for a signal that nobody has promised and these give. The caller then
// means it to run second, and following it would deadlock.
bool is_released_by(const Ticket& earlier, const std::vector<EventValue>& signals) {
  for (const Gate& gate : earlier.gates) {
    for (const auto& [event, value] : signals) {
      if (event->id == gate.event_id && event->pledged < std::min(gate.value, value)) return true;
    }
  }
  return false;
}

Array allocate_with_room(Context& context, const TensorType& type, size_t room) {
  return {Buffer::allocate(context, std::max(type.nbytes(), room)), 0, type};
}

}  // namespace

Job::Job(Context& context, PlanPtr plan) : context_(&context), plan_(std::move(plan)) {
  if (!plan_) return;
  inputs_.reserve(plan_->parameters.size());
  outputs_.reserve(plan_->results.size() + 1);
  uses_.reserve(plan_->parameters.size() + plan_->results.size());
  ticket->may_fail = !plan_->faults.empty();
}

Job Job::move_of(const VariableState& variable, const Array& home) {
  Job job(home.context(), nullptr);
  job.use(variable.current, Access::Read, When::Before);
  job.use(home, Access::Write, When::Before);
  job.before_.push_back({home, variable.current});
  variable.current = home;
  return job;
}

Job Job::keeper_of(Context& context, std::vector<Job> dropped) {
  Job job(context, nullptr);
  job.kept_ = std::move(dropped);
  return job;
}

Job Job::variables_only() const {
  Job job(*context_, nullptr);
  job.assignments_.variables = assignments_.variables;
  return job;
}

void Job::use(const Array& array, Access access, When when) {
  uses_.push_back({array.buffer, array.span(), access, when});
}

std::optional<Binding> Job::bind_in_place(const Array& array) {
  if (&array.context() == context_) {
    return array.is_bindable() ? std::optional(array.binding()) : std::nullopt;
  }
  array.context().check_usable();
  if (!context_->is_cpu && array.type.nbytes() < kSmallestWrapped) return {};
  const std::optional<Array> shared = share_with(*context_, array);
  if (!shared) return {};
  leases_.push_back(shared->buffer);
  return shared->binding();
}

Array Job::make_staging(const TensorType& type, size_t room) {
  held_bytes_ += type.nbytes();
  if (profile) profile->bytes_copied += type.nbytes();
  return allocate_with_room(*context_, type, room);
}

Binding Job::lease_staging(const TensorType& type, size_t room) {
  const Array staging = make_staging(type, room);
  leases_.push_back(staging.buffer);
  return staging.binding();
}

bool Job::overlaps_bound(Span span) const {
  return std::any_of(uses_.begin(), uses_.end(), [&](const Use& other) {
    return other.when == When::OnDevice && other.span.overlaps(span);
  });
}

Binding Job::bind_texture(const Array& array, Access access) {
  if (access == Access::Write && overlaps_bound(array.span())) {
    fail(ErrorKind::Value, "a kernel cannot write a texture whose memory it also reads");
  }
  use(array, access, When::OnDevice);
  return {leases_.emplace_back(array.packing->texture)->memory()};
}

void Job::add_feed(const Array& feed) {
  const Packing* packing = feed.packing.get();
  if (packing && packing->texture) return inputs_.push_back(bind_texture(feed, Access::Read));
  const size_t room = plan_->parameters[inputs_.size()].nbytes();
  Binding binding = bind_feed(feed, packing && packing->unpack ? 0 : room);
  if (packing && packing->unpack) {
    if (feed.buffer->is_texture && &feed.context() == context_) {
      binding = unpackings_.emplace_back(Repacking{nullptr, lease_staging(feed.type), binding}).to;
    }
    unpackings_.push_back(
        {packing->unpack->plan_on(*context_), lease_staging(packing->values, room), binding});
    binding = unpackings_.back().to;
  }
  inputs_.push_back(binding);
}

Binding Job::bind_feed(const Array& feed, size_t room) {
  held_bytes_ += feed.type.nbytes();
  const bool lacks_room = room > feed.type.nbytes();
  if (lacks_room && &feed.context() == context_ && feed.is_bindable()) {
    // A padded plan's own result has room, so it can be fed back as it is.
    if (feed.buffer->is_pooled() && feed.offset + room <= feed.buffer->nbytes) {
      use({feed.buffer, feed.offset, {DType::UInt8, {int64_t(room)}}}, Access::Read,
          When::OnDevice);
      return feed.binding();
    }
    use(feed, Access::Read, When::OnDevice);
    return into_room_.emplace_back(Transfer{make_staging(feed.type, room), feed}).to.binding();
  }
  const std::optional<Binding> binding = lacks_room ? std::nullopt : bind_in_place(feed);
  if (!binding) before_.push_back({make_staging(feed.type, room), feed});
  use(feed, Access::Read, binding ? When::OnDevice : When::Before);
  return binding ? *binding : before_.back().to.binding();
}

void Job::add_variable(VariablePtr variable) {
  HomePtr home = variable->home_on(*context_);
  uses_.push_back({home, span_of_object(home.get()), Access::Read, When::OnDevice});
  assignments_.variables.push_back({std::move(variable), std::move(home)});
}

Array Job::add_result(const TensorType& type) {
  Array result = allocate_with_room(*context_, type, plan_->results[outputs_.size()].nbytes());
  held_bytes_ += type.nbytes();
  outputs_.push_back(result.binding());
  use(result, Access::WriteNew, When::OnDevice);
  return result;
}

void Job::add_out(const Array& out) {
  const Packing* packing = out.packing.get();
  if (packing && packing->texture) return outputs_.push_back(bind_texture(out, Access::Write));
  const size_t room = plan_->results[outputs_.size()].nbytes();
  Binding binding = bind_out(out, packing && packing->pack ? 0 : room);
  if (packing && packing->pack) {
    packings_.push_back(
        {packing->pack->plan_on(*context_), binding, lease_staging(packing->values, room)});
    binding = packings_.back().from;
  }
  outputs_.push_back(binding);
}

Binding Job::bind_out(const Array& out, size_t room) {
  const bool is_staged =
      out.buffer->is_texture || room > out.type.nbytes() || overlaps_bound(out.span());  // B74
  std::optional<Binding> binding = is_staged ? std::nullopt : bind_in_place(out);
  const bool stays_on_device = binding || (&out.context() == context_ && out.is_bindable());
  if (!binding) {
    std::vector<Transfer>& transfers = stays_on_device ? on_device_ : after_;
    transfers.push_back({out, make_staging(out.type, room)});
    binding = transfers.back().from.binding();
  }
  if (!stays_on_device) ticket->writes_late = true;
  use(out, Access::Write, stays_on_device ? When::OnDevice : When::After);
  return *binding;
}

void Job::add_assignment(size_t variable) {
  assignments_.assigned.push_back(variable);
  const HomePtr& home = assignments_.variables[variable].home;
  uses_.push_back({home, span_of_object(home.get()), Access::Assign, When::OnDevice});
}

void Job::claim_results() {
  for (const Use& use : uses_) {
    if (use.access == Access::WriteNew) use.buffer->set_producer(ticket, use.span);
  }
}

void Job::check_sources() const {
  for (const Use& use : uses_) {
    const TicketPtr source = use.access == Access::Read ? use.buffer->producer(use.span) : nullptr;
    if (source && !source->is_committed() && source->command_buffer != ticket->command_buffer) {
      refuse_uncommitted();
    }
  }
}

void Job::move_variables(std::vector<Job>& jobs) const {
  for (const Assignments::Variable& variable : assignments_.variables) {
    const VariableState& state = *variable.state;
    if (state.current.buffer == variable.home) continue;
    jobs.push_back(move_of(state, {variable.home, 0, state.type}));
  }
}

Tickets Job::find_blockers(Hazards& hazards, const std::vector<EventValue>& signals) const {
  Tickets blockers, overtaken, earlier;
  for (const Use& use : uses_) {
    earlier.clear();
    hazards.find(use.span, use.access != Access::Read, earlier);
    for (TicketPtr& other : earlier) {
      if (other->queue != ticket->queue) {
        (is_released_by(*other, signals) ? overtaken : blockers).push_back(std::move(other));
      } else if (use.when == When::Before || (use.when == When::OnDevice && other->writes_late)) {
        blockers.push_back(std::move(other));
      }
    }
  }
  for (const Use& use : uses_) {
    hazards.record(use.span, use.access != Access::Read, ticket, overtaken);
  }
  return blockers;
}

void Job::commit(const std::vector<EventValue>& batch_signals) {
  blockers_ = find_blockers(committed_hazards(), batch_signals);
  for (const Use& use : uses_) {
    TicketPtr source = use.access == Access::Read ? use.buffer->producer(use.span) : nullptr;
    if (!source || !source->is_committed() || is_released_by(*source, batch_signals)) continue;
    ticket->may_fail |= source->may_fail;
    // Undoing an assignment fails the runs after it, so it waits to know that its inputs are good.
    const bool is_elsewhere = source->queue != ticket->queue;
    if (is_elsewhere || (source->may_fail && !assignments_.assigned.empty()))
      blockers_.push_back(source);
    sources_.push_back(std::move(source));
  }
  if (is_encoded_) {
    std::erase_if(blockers_, [&](const TicketPtr& other) { return other->queue == ticket->queue; });
  }
  for (const Use& use : uses_) {
    if (use.access == Access::Write || use.access == Access::WriteNew) {
      use.buffer->set_producer(ticket, use.span);
    }
  }
  ticket->commit();
}

// The device is left waiting only for a signal that it already has, so never for long.
bool Job::can_wait_natively(const EventValue& wait) const {
  return before_.empty() && !is_host_driven() && wait.event->native_for(*context_) &&
         wait.event->pledged_natively >= wait.value;
}

bool Job::is_ready() const {
  return std::all_of(blockers_.begin(), blockers_.end(),
                     [](const TicketPtr& other) { return other->is_done(); }) &&
         std::all_of(waits.begin(), waits.end(), [&](const EventValue& wait) {
           return can_wait_natively(wait) || wait.event->value() >= wait.value;
         });
}

void Job::wait_until_ready() const {
  for (const EventValue& wait : waits) {
    if (!can_wait_natively(wait)) wait.event->wait(wait.value, kForever, ticket.get());
  }
  // Even when cancelled, as later work takes its end to mean that these have ended.
  for (const TicketPtr& other : blockers_) {
    Lock lock = lock_runtime();
    for (Wait wait; !other->is_done();) wait.sleep(lock);
  }
}

void Job::wait_for_memory() const {
  Lock lock = lock_runtime();
  Tickets earlier;
  for (const Use& use : uses_) {
    committed_hazards().find(use.span, use.access != Access::Read, earlier);
  }
  for (const TicketPtr& other : earlier) {
    for (Wait wait; !other->is_done();) wait.sleep(lock);
  }
}

void Job::raise_failed_source() const {
  for (const TicketPtr& source : sources_) {
    if (const Error* error = source->failure()) throw *error;
  }
}

void Job::encode(Encoder& encoder) {
  is_encoded_ = true;
  try {
    Execution execution{*context_, encoder, leases_};
    execution.may_commit = !is_recorded_natively;
    const CancellationScope scope([this] { ticket->check_wanted(); });
    if (!kept_.empty()) encoder.handle();  // so that there is a native buffer to wait for
    // A variable already counts as being in its new home, so not even an exit stops its move.
    const bool is_move = !plan_ && !before_.empty();
    if (!is_move) ticket->start();
    raise_failed_source();
    for (const auto& [event, value] : waits) {
      if (NativeEvent* native = event->native_for(*context_)) encoder.wait_for(*native, value);
    }
    for (const auto& [to, from] : before_) transfer(to, from);
    if (plan_) encode_plan(execution);
    for (const auto& [event, value] : signals) {
      NativeEvent* native = event->native_for(*context_);
      if (native && signals_natively) encoder.signal(*native, value);
    }
  } catch (const std::exception&) {
    error_ = current_error();
  }
}

void Job::Repacking::encode(Execution& execution) const {
  if (!plan) return execution.encoder.copy_from_texture(to, *from.memory);
  plan->region.encode(execution, {&from, 1}, {&to, 1});
}

void Job::encode_plan(Execution& execution) {
  clock_.emplace();
  if (profile) execution.times = &profile->steps;
  try {
    assignments_.begin(execution, *plan_, *ticket, inputs_, outputs_);
    encode_steps(execution);
    if (!profile) return assignments_.take_effect(execution);
  } catch (const std::exception&) {
    assignments_.undo(execution);
    throw;
  }
  assignments_.undo(execution);
}

void Job::encode_steps(Execution& execution) {
  if (!plan_->faults.empty()) outputs_.push_back(status_ = execution.lease(sizeof(int32_t)));
  for (const auto& [to, from] : into_room_) {
    execution.encoder.copy(to.binding(), from.binding(), to.type.nbytes());
  }
  for (const Repacking& unpacking : unpackings_) unpacking.encode(execution);
  plan_->region.encode(execution, inputs_, outputs_);
  for (const Repacking& packing : packings_) packing.encode(execution);

  const auto copy = [&](const Array& to, Binding from) {
    if (to.buffer->is_texture) return execution.encoder.copy_to_texture(*to.buffer->memory(), from);
    if (from.memory) execution.encoder.copy(to.binding(), from, to.type.nbytes());
  };
  for (const auto& [to, from] : on_device_) copy(to, from.binding());
  if (context_->is_cpu) check_status();
}

void Job::check_status() {
  if (!status_.memory) return;
  int32_t status = 0;
  context_->device.download(&status, std::exchange(status_, {}), sizeof status);
  plan_->check_status(status);
}

void Job::note_submitted() const {
  for (const auto& [event, value] : signals) {
    if (error_ || !signals_natively || !event->native_for(*context_)) continue;
    const Lock lock = lock_runtime();
    event->pledged_natively = std::max<uint64_t>(event->pledged_natively, value);
  }
}

void Job::fail_with(const Error& error) {
  if (!error_) error_ = error;
  if (!unforeseen_) unforeseen_ = error;
}

void Job::copy_out() {
  for (const TicketPtr& source : sources_) {
    if (!error_ && source->failure()) fail_with(*source->failure());
  }
  if (const std::optional<Error> error = assignments_.settle(unforeseen_)) fail_with(*error);
  if (error_ || !plan_) return;
  plan_->note_run_time(clock_->seconds());
  check_status();
  for (const auto& [to, from] : after_) transfer(to, from);
}

std::optional<Error> Job::finish() {
  try {
    copy_out();
  } catch (const std::exception&) {
    fail_with(current_error());
  }
  // Whoever sees the ticket done finds this memory back in the pool.
  uses_.clear();
  kept_.clear();
  assignments_ = {};
  // In reverse, so that the next run gets each for the same use. CUDA replays by addresses.
  while (!leases_.empty()) leases_.pop_back();
  for (auto* transfers : {&before_, &into_room_, &on_device_, &after_}) transfers->clear();
  unpackings_.clear();
  packings_.clear();
  plan_.reset();
  return std::move(error_);
}

}  // namespace mg
