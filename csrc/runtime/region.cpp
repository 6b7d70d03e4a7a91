#include "runtime/region.h"

#include <algorithm>

#include "graph/cancellation.h"
#include "runtime/assignments.h"

namespace mg {
namespace {

// Steps that run again, as in a loop, add to their earlier time.
void profile(Execution& execution, Step& step, Bindings inputs, Bindings outputs) {
  std::vector<StepTime>& times = *execution.times;
  const bool merges = execution.loop_depth > 0;
  for (StepTime& part : step.profile(execution.encoder, inputs, outputs)) {
    if (merges) part.label = "in a loop: " + part.label;
    const auto is_same = [&](const StepTime& time) { return time.label == part.label; };
    const auto earlier = merges ? std::find_if(times.begin(), times.end(), is_same) : times.end();
    if (earlier == times.end()) {
      times.push_back(std::move(part));
    } else {
      earlier->seconds += part.seconds;
    }
  }
}

void run_stage(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs) {
  switch (stage.kind) {
    case Stage::Kind::Step: return execution.run(*stage.step, inputs, outputs);
    case Stage::Kind::Copy: return execution.copy(outputs[0], inputs[0], stage.output_bytes[0]);
    case Stage::Kind::Put:
      execution.copy(outputs[0], inputs[0], stage.output_bytes[0]);
      if (stage.saving && execution.assignments &&
          execution.assignments->put(execution, stage, inputs.subspan(1), outputs[0])) {
        return;
      }
      return execution.run(*stage.step, inputs.subspan(1), outputs);
    case Stage::Kind::Cond:
      return stage.regions[execution.read_predicate(inputs[0]) ? 0 : 1].encode(
          execution, inputs.subspan(1), outputs);
    case Stage::Kind::While: return encode_while(execution, stage, inputs, outputs);
    case Stage::Kind::Counted: return encode_counted(execution, stage, inputs, outputs);
  }
}

// Whether the output may be bound to the same memory as the input in this slot.
bool takes_over(const Stage& stage, size_t output, size_t slot) {
  const bool is_copy = stage.kind == Stage::Kind::Copy || stage.kind == Stage::Kind::Put;
  return (is_copy || output < stage.is_in_place.size()) &&
         stage.inputs[stage.first_carry + output] == slot;
}

}  // namespace

void Execution::run(Step& step, Bindings inputs, Bindings outputs) {
  if (times) return profile(*this, step, inputs, outputs);
  step.encode(encoder, inputs, outputs);
}

Binding Execution::lease(size_t nbytes) {
  if (nbytes == 0) return {};
  return {leases.emplace_back(Buffer::allocate(context, nbytes))->memory()};
}

void Execution::copy(Binding to, Binding from, size_t nbytes) {
  const bool is_in_place = to.memory == from.memory && to.offset == from.offset;
  if (nbytes > 0 && !is_in_place) encoder.copy(to, from, nbytes);
}

bool Execution::read_predicate(Binding predicate) {
  // With a command buffer to commit, the wait also covers what others have put on the queue.
  encoder.handle();
  finish(encoder);
  check_cancelled();
  uint8_t value = 0;
  context.device.download(&value, predicate, 1);
  return value != 0;
}

// The latest is tried first, so that each turn of a loop gets the same buffers.
Binding Loans::take(size_t nbytes) {
  if (nbytes == 0) return {};
  auto& spare = execution_.spare;
  const auto found = std::find_if(spare.rbegin(), spare.rend(),
                                  [&](const auto& loan) { return loan.first == nbytes; });
  if (found == spare.rend()) return taken_.emplace_back(nbytes, execution_.lease(nbytes)).second;
  taken_.push_back(*found);
  spare.erase(std::next(found).base());
  return taken_.back().second;
}

bool Region::can_overwrite(size_t parameter, size_t result) const {
  bool is_written = false;
  for (const Stage& stage : stages_) {
    const auto reads = std::count(stage.inputs.begin(), stage.inputs.end(), parameter);
    const auto output =
        std::find(stage.outputs.begin(), stage.outputs.end(), parameter_count_ + result);
    const bool writes = output != stage.outputs.end();
    if (reads > 0 && is_written) return false;
    if (reads > 0 && writes &&
        (reads > 1 || !takes_over(stage, output - stage.outputs.begin(), parameter))) {
      return false;
    }
    is_written |= writes;
  }
  return true;
}

bool Region::can_overwrite_variable(size_t parameter, size_t result) const {
  const size_t slot = parameter_count_ + result;
  for (const Stage& stage : stages_) {
    if (std::find(stage.outputs.begin(), stage.outputs.end(), slot) == stage.outputs.end())
      continue;
    const bool keeps_value = stage.saving || stage.kind == Stage::Kind::Copy;
    if (!keeps_value || (stage.inputs[0] != parameter && stage.inputs[0] != slot)) return false;
  }
  return can_overwrite(parameter, result);
}

void Region::encode(Execution& execution, Bindings parameters, Bindings results) const {
  if (is_one_step_) return run_stage(execution, stages_[0], parameters, results);
  Loans loans(execution);
  BindingList locals(locals_.size());
  for (size_t i = 0; i < locals_.size(); ++i) {
    const Local& local = locals_[i];
    locals[i] = local.constant ? Binding{local.constant->memory()} : loans.take(local.nbytes);
  }
  const auto bound_to = [&](size_t slot) {
    if (slot < parameters.size()) return parameters[slot];
    slot -= parameters.size();
    return slot < results.size() ? results[slot] : locals[slot - results.size()];
  };
  for (const Stage& stage : stages_) {
    const size_t count = stage.inputs.size();
    BindingList bound(count + stage.outputs.size());
    for (size_t i = 0; i < count; ++i) bound[i] = bound_to(stage.inputs[i]);
    for (size_t i = 0; i < stage.outputs.size(); ++i) bound[count + i] = bound_to(stage.outputs[i]);
    run_stage(execution, stage, bound.all().first(count), bound.all().subspan(count));
  }
}

}  // namespace mg
