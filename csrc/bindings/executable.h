// The runtime's objects as Python holds them.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/command_buffer.h"
#include "runtime/executable.h"

namespace mg {

// Shared objects are held through handles, so that worker threads never own a Python object.
struct TicketHandle {
  TicketPtr ticket;
};
struct EventHandle {
  std::shared_ptr<Event> event;
};
struct QueueHandle {
  std::shared_ptr<Queue> queue;
};
struct ProgramHandle {
  std::shared_ptr<const Program> program;
};

using EventValues = std::vector<std::pair<EventHandle, uint64_t>>;
void set_events(Job& job, const EventValues& waits, const EventValues& signals);

inline uintptr_t identity_of(const Payload& payload) {
  return reinterpret_cast<uintptr_t>(&payload);
}

// _core.Executable. The GIL guards what it adds.
struct BoundExecutable : Executable {
  // What a call returns: its one result, a list, or what the Python class's _arrange makes of that.
  enum class Form { Single, List, Other };

  BoundExecutable(Context& context, const ProgramHandle& program, Options options, Form form)
      : Executable(context, program.program, options), form(form) {}

  const Form form;
  // The latest plan that is small enough to run at once, with no job and without giving up the GIL.
  PlanPtr direct_plan;
  std::unique_ptr<Encoder> direct_encoder;
};

// Makes `plan` the direct plan if it qualifies.
void offer_direct_plan(BoundExecutable& executable, const PlanPtr& plan);
// The one result or a list of them, or null if the direct plan cannot serve these arguments now.
nanobind::object call_directly(BoundExecutable& executable, std::span<PyObject* const> arguments);

void bind_executable(nanobind::module_& module);

}  // namespace mg
