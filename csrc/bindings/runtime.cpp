// Devices, queues, events and variables.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/executable.h"
#include "bindings/gil.h"
#include "runtime/host.h"
#include "runtime/transfer.h"
#ifdef MPSGRAPH_HAS_CPU
#include "cpu/backend.h"
#endif
#ifdef MPSGRAPH_HAS_CUDA
#include "cuda/backend.h"
#endif
#ifdef MPSGRAPH_HAS_METAL
#include "metal/backend.h"
#endif

namespace nb = nanobind;
using namespace nb::literals;

namespace mg {
namespace {

using Released = nb::call_guard<WithoutGil>;

uintptr_t as_integer(void* handle) { return reinterpret_cast<uintptr_t>(handle); }
void* as_handle(uintptr_t integer) { return reinterpret_cast<void*>(integer); }

void register_backends() {
#ifdef MPSGRAPH_HAS_CPU
  register_backend(cpu::backend());
#endif
#ifdef MPSGRAPH_HAS_CUDA
  register_backend(cuda::backend());
  std::vector<std::string> folders;
  for (nb::handle entry : nb::module_::import_("sys").attr("path")) {
    std::string folder;
    if (nb::try_cast(entry, folder) && folder.starts_with('/')) folders.push_back(folder);
  }
  cuda::set_package_folders(std::move(folders));
#endif
#ifdef MPSGRAPH_HAS_METAL
  register_backend(metal::backend());
#endif
}

void bind_contexts(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def_ro("label", &Context::label)
      .def_prop_ro("kind", [](const Context& c) { return c.device.kind; })
      .def_prop_ro("index", [](const Context& c) { return c.device.index; })
      .def_prop_ro("name", [](const Context& c) { return c.device.name; })
      .def_prop_ro("memory_bytes", [](const Context& c) { return c.device.memory_bytes; })
      .def_prop_ro("fastest_storage", [](const Context& c) { return c.device.fastest_storage(); })
      .def_prop_ro("cached_bytes", [](const Context& c) { return c.pool.cached_bytes(); })
      .def_prop_ro("side_stream",
                   [](const Context& c) { return as_integer(c.side_stream->handle()); })
      .def("check_usable", &Context::check_usable)
      .def(
          "finish_side_stream", [](Context& c) { finish(*c.side_stream->make_encoder()); },
          Released())
      .def(
          "trim",
          [](Context& c) {
            c.check_usable();
            c.pool.trim();
#ifdef MPSGRAPH_HAS_CPU
            if (c.is_cpu) cpu::release_idle_memory();
#endif
          },
          Released());
  module.def("open_context", &open_context, nb::rv_policy::reference, Released());
  module.def(
      "device_count",
      [](std::string_view kind) {
        std::string why;
        const int count = device_count(kind, why);
        return std::pair(count, why);
      },
      Released());
}

void bind_tickets(nb::module_& module) {
  nb::class_<TicketHandle>(module, "Ticket")
      .def_prop_ro("is_committed", [](const TicketHandle& h) { return h.ticket->is_committed(); })
      .def_prop_ro("is_done", [](const TicketHandle& h) { return h.ticket->is_done(); })
      .def("cancel", [](const TicketHandle& h) { return h.ticket->cancel(); })
      .def("watch", [](const TicketHandle& h, uint64_t token) { h.ticket->watch(token); })
      .def(
          "wait", [](const TicketHandle& h, double timeout) { h.ticket->wait(timeout); },
          Released());
  module.attr("INTERRUPTED") = kInterrupted;
  module.def("take_finished", &take_finished, Released());
  module.def("wake_watcher", &wake_watcher);
}

void bind_queues(nb::module_& module) {
  nb::class_<EventHandle>(module, "Event")
      .def("__init__", [](EventHandle* self,
                          Context& c) { new (self) EventHandle{std::make_shared<Event>(c)}; })
      .def_prop_ro("value", [](const EventHandle& h) { return h.event->value(); })
      .def_prop_ro("handle",
                   [](const EventHandle& h) {
                     const NativeEvent* native = h.event->native_for(h.event->context);
                     return as_integer(native ? native->handle() : nullptr);
                   })
      .def(
          "signal", [](const EventHandle& h, uint64_t n) { h.event->signal(n); }, Released())
      .def(
          "wait", [](const EventHandle& h, uint64_t n, double t) { h.event->wait(n, t); },
          Released());

  nb::class_<QueueHandle>(module, "Queue")
      .def("__init__",
           [](QueueHandle* self, Context& context, uintptr_t native) {
             new (self) QueueHandle{std::make_shared<Queue>(context, as_handle(native))};
           })
      .def_static("default_of", [](Context& context) { return QueueHandle{context.default_queue}; })
      .def_prop_ro("handle",
                   [](const QueueHandle& h) { return as_integer(h.queue->stream().handle()); })
      .def("wait", [](const QueueHandle& h, double t) { h.queue->wait(t); }, Released());

  nb::class_<CommandBuffer>(module, "CommandBuffer")
      .def("__init__",
           [](CommandBuffer* self, const QueueHandle& h, uintptr_t native) {
             new (self) CommandBuffer(h.queue, as_handle(native));
           })
      .def_prop_ro("ticket", [](const CommandBuffer& b) { return TicketHandle{b.ticket}; })
      .def(
          "handle", [](CommandBuffer& b) { return as_integer(b.handle()); }, Released())
      .def("cancel", &CommandBuffer::cancel)
      .def("commit", &CommandBuffer::commit, Released())
      .def(
          "add_events",
          [](CommandBuffer& buffer, const EventValues& waits, const EventValues& signals) {
            Job job(buffer.queue->context, nullptr);
            set_events(job, waits, signals);
            buffer.add(std::move(job));
          },
          Released());
}

struct VariableHandle {
  VariablePtr state;
};

// Variables that no run can change, or also read, until the callback that is given this returns.
struct HeldVariables {
  std::vector<Array> arrays;
  bool writes;

  // Copies between a flat array and the elements of one variable from `first` on.
  void copy(size_t index, size_t first, nb::handle flat) const {
    const Array given = require_array(flat);
    const Array& whole = arrays.at(index);
    const bool fits = given.type.rank() == 1 && given.type.dtype == whole.type.dtype &&
                      first <= size_t(whole.type.size()) &&
                      size_t(given.type.size()) <= whole.type.size() - first;
    if (!fits || (!writes && given.readonly)) {
      fail(ErrorKind::Value, given.type, " is no part of ", whole.type);
    }
    const Array part{whole.buffer, whole.offset + first * itemsize(whole.type.dtype), given.type};
    const WithoutGil released;
    writes ? transfer(part, given) : transfer(given, part);
  }
};

void hold_variables(const std::vector<VariableHandle>& variables, bool writes,
                    nb::typed<nb::callable, void(HeldVariables)> use) {
  std::vector<const Array*> arrays;
  for (const VariableHandle& variable : variables) arrays.push_back(&variable.state->current);
  const WithoutGil released;
  hold_arrays(arrays, writes, [&](const std::vector<Array>& held) {
    const nb::gil_scoped_acquire acquired;
    const nb::object given = nb::cast(HeldVariables{held, writes});
    const auto let_go = [](HeldVariables* variables) { variables->arrays.clear(); };
    const std::unique_ptr<HeldVariables, decltype(let_go)> guard(nb::inst_ptr<HeldVariables>(given),
                                                                 let_go);
    use(given);
  });
}

void bind_variables(nb::module_& module) {
  nb::class_<VariableHandle>(module, "VariableState")
      .def("__init__",
           [](VariableHandle* self, nb::handle value) {
             const Array array = require_array(value);
             const WithoutGil released;
             new (self) VariableHandle{std::make_shared<VariableState>(array)};
           })
      .def_prop_ro("payload", [](const VariableHandle& h) { return PayloadHandle{h.state}; })
      .def_prop_ro("id", [](const VariableHandle& h) { return identity_of(*h.state); })
      .def("read",
           [](const VariableHandle& h, nb::handle into) {
             const Array array = require_array(into);
             const WithoutGil released;
             copy_array(array, h.state->current);
           })
      .def("write", [](const VariableHandle& h, nb::handle value) {
        const Array array = require_array(value);
        const WithoutGil released;
        copy_array(h.state->current, array);
      });
  nb::class_<HeldVariables>(module, "HeldVariables").def("copy", &HeldVariables::copy);
  module.def("hold_variables", &hold_variables);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  // Daemon threads and pending work keep objects alive past the exit, which must be quiet.
  nb::set_leak_warnings(false);
  register_backends();
  set_evaluator(evaluate_on_cpu);
  bind_gil(module);
  bind_contexts(module);
  bind_arrays(module);
  bind_dlpack(module);
  bind_tickets(module);
  bind_queues(module);
  bind_executable(module);
  bind_variables(module);
}

}  // namespace mg
