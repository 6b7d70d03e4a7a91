#include "runtime/region.h"

#include <algorithm>

#include "graph/cancellation.h"

namespace mg {
namespace {

void copy(Execution& execution, Binding to, Binding from, size_t nbytes) {
  const bool is_in_place = to.memory == from.memory && to.offset == from.offset;
  if (nbytes == 0 || is_in_place) return;
  execution.encoder.copy(to, from, nbytes);
}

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

// Waits for the device.
bool read_predicate(Execution& execution, Binding predicate) {
  finish(execution.encoder);
  check_cancelled();
  uint8_t value = 0;
  execution.context.device.download(&value, predicate, 1);
  return value != 0;
}

void run_while(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs) {
  const size_t carries = outputs.size();
  std::vector<Binding> parameters(inputs.begin() + 1, inputs.end());
  // Turns write to these two sets in alternation, and the second has the loop's outputs.
  std::vector<Binding> next{execution.lease(1)}, after_next{next[0]};
  for (size_t i = 0; i < carries; ++i) {
    const bool stays = stage.is_invariant[i];
    next.push_back(stays ? parameters[i] : execution.lease(stage.output_bytes[i]));
    after_next.push_back(stays ? parameters[i] : outputs[i]);
  }
  const size_t outer_leases = execution.leases.size();
  ++execution.loop_depth;
  for (Binding predicate = inputs[0]; read_predicate(execution, predicate); predicate = next[0]) {
    execution.leases.resize(outer_leases);
    stage.regions[0].encode(execution, parameters, next);
    std::copy(next.begin() + 1, next.end(), parameters.begin());
    next.swap(after_next);
  }
  --execution.loop_depth;
  for (size_t i = 0; i < carries; ++i) {
    copy(execution, outputs[i], parameters[i], stage.output_bytes[i]);
  }
}

void run_stage(Execution& execution, const Stage& stage, Bindings inputs, Bindings outputs) {
  switch (stage.kind) {
    case Stage::Kind::Step:
      if (execution.times) return profile(execution, *stage.step, inputs, outputs);
      return stage.step->encode(execution.encoder, inputs, outputs);
    case Stage::Kind::Copy: return copy(execution, outputs[0], inputs[0], stage.output_bytes[0]);
    case Stage::Kind::Cond:
      return stage.regions[read_predicate(execution, inputs[0]) ? 0 : 1].encode(
          execution, inputs.subspan(1), outputs);
    case Stage::Kind::While: return run_while(execution, stage, inputs, outputs);
  }
}

}  // namespace

Binding Execution::lease(size_t nbytes) {
  if (nbytes == 0) return {};
  return {leases.emplace_back(Buffer::allocate(context, nbytes))->memory()};
}

void Region::encode(Execution& execution, Bindings parameters, Bindings results) const {
  if (is_one_step_) return run_stage(execution, stages_[0], parameters, results);
  std::vector<Binding> locals;
  for (const Local& local : locals_) {
    locals.push_back(local.constant ? Binding{local.constant->memory()}
                                    : execution.lease(local.nbytes));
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
