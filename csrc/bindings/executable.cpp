#include "bindings/executable.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/arrays.h"
#include "bindings/gil.h"
#include "graph/folding.h"
#include "graph/region.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mg {
namespace {

using Self = nb::pointer_and_handle<BoundExecutable>;
using Feeds = nb::typed<nb::tuple, nb::any, nb::ellipsis>;
using Form = BoundExecutable::Form;

std::span<PyObject* const> items_of(nb::handle tuple) {
  return {PySequence_Fast_ITEMS(tuple.ptr()), static_cast<size_t>(PyTuple_GET_SIZE(tuple.ptr()))};
}

// One call's arguments as arrays, and their plan. It is made and dropped with the GIL.
class Invocation {
 public:
  Invocation(Self self, nb::handle feeds, nb::handle outs = nb::none(), double timeout = kForever)
      : executable_(*self.p) {
    read_feeds(self.h, items_of(feeds));
    if (!outs.is_none()) read_outs(self.h, outs);
    choice_.plan = executable_.cached_plan(feeds_);
    if (!choice_.plan) compile(self.h, timeout);
  }

  // This needs no GIL.
  Job make_job(std::shared_ptr<Profile> profile = nullptr) {
    Job job(executable_.context, plan());
    job.profile = std::move(profile);
    results_ = executable_.bind(job, choice_, feeds_, outs_);
    return job;
  }

  // The one result or a list of them, with None where the caller gave an `out`.
  nb::object take_results() {
    const auto take = [&](size_t i) {
      return !outs_.empty() && outs_[i] ? nb::none() : make_tensor_data(std::move(results_[i]));
    };
    if (executable_.form == Form::Single) return take(0);
    nb::list list;
    for (size_t i = 0; i < results_.size(); ++i) list.append(take(i));
    return list;
  }

  const PlanPtr& plan() const { return choice_.plan; }

 private:
  void read_feeds(nb::handle self, std::span<PyObject* const> feeds) {
    executable_.check_feed_count(feeds.size());
    const Graph& graph = executable_.program->graph;
    feeds_.reserve(feeds.size());
    for (size_t i = 0; i < feeds.size(); ++i) {
      std::optional<Array> array = as_array(feeds[i]);
      if (!array || array->type.dtype != graph.type(graph.parameters[i]).dtype) {
        array = require_array(self.attr("_convert_feed")(i, nb::handle(feeds[i])));
      }
      feeds_.push_back(std::move(*array));
    }
  }

  void read_outs(nb::handle self, nb::handle outs) {
    for (const nb::handle out : outs) {
      std::optional<Array>& array = outs_.emplace_back(as_array(out));
      if (!array && !out.is_none()) array = require_array(self.attr("_convert_out")(out));
    }
  }

  void compile(nb::handle self, double timeout) {
    {
      const WithoutGil released;
      choice_ = executable_.plan_for(feeds_, timeout);
    }
    if (executable_.take_recompile_warning()) self.attr("_warn_of_recompiling")();
  }

  BoundExecutable& executable_;
  Choice choice_;
  Arrays feeds_, results_;
  std::vector<std::optional<Array>> outs_;
};

Queue& queue_for(const Executable& executable, Queue* queue) {
  if (!queue) return *executable.context.default_queue;
  if (&queue->context != &executable.context) {
    fail(ErrorKind::Value, "the queue is on ", queue->context.label, " but the run is on ",
         executable.context.label);
  }
  return *queue;
}

Queue* unwrap(const QueueHandle* handle) { return handle ? handle->queue.get() : nullptr; }

nb::object run(Self self, Feeds feeds, nb::handle outs, const QueueHandle* given, double timeout) {
  Queue& queue = queue_for(*self.p, unwrap(given));
  if (outs.is_none()) {
    if (nb::object results = call_directly(*self.p, items_of(feeds))) return results;
  }
  const Stopwatch clock;
  Invocation invocation(self, feeds, outs, timeout);
  offer_direct_plan(*self.p, invocation.plan());
  {
    const WithoutGil released;
    queue.run(invocation.make_job(), clock.left_of(timeout));
  }
  return invocation.take_results();
}

// Also gives whether the run has a loop that the host drives.
std::tuple<nb::object, TicketHandle, bool> start(Self self, Feeds feeds, nb::handle outs,
                                                 const QueueHandle* given, const EventValues& waits,
                                                 const EventValues& signals) {
  Queue& queue = queue_for(*self.p, unwrap(given));
  Invocation invocation(self, feeds, outs);
  TicketPtr ticket;
  {
    const WithoutGil released;
    Batch batch;
    Job& job = batch.jobs.emplace_back(invocation.make_job());
    set_events(job, waits, signals);
    ticket = job.ticket;
    queue.submit(batch);
  }
  return {invocation.take_results(), {ticket}, invocation.plan()->region.is_host_driven};
}

nb::object record(Self self, CommandBuffer& buffer, Feeds feeds, nb::handle outs) {
  queue_for(*self.p, buffer.queue.get());
  buffer.check_open();
  Invocation invocation(self, feeds, outs);
  {
    const WithoutGil released;
    buffer.add(invocation.make_job());
  }
  return invocation.take_results();
}

using StepTimes = std::vector<std::pair<std::string, double>>;

std::tuple<double, size_t, StepTimes> profile(Self self, Feeds feeds) {
  Invocation invocation(self, feeds);
  const auto found = std::make_shared<Profile>();
  {
    const WithoutGil released;
    self.p->context.default_queue->run(invocation.make_job(found));
  }
  StepTimes steps;
  for (const StepTime& step : found->steps) steps.emplace_back(step.label, step.seconds);
  return {invocation.plan()->compile_seconds, found->bytes_copied, std::move(steps)};
}

// Hands the exception to nanobind, which knows each one's Python type.
void set_python_error(std::exception_ptr raised) {
  const nb::object rethrow = nb::cpp_function([&raised] { std::rethrow_exception(raised); });
  Py_XDECREF(PyObject_CallNoArgs(rethrow.ptr()));
}

// exe(...), without the cost of a bound function. Keywords go through the Python class's _call.
PyObject* call(PyObject* object, PyObject* args, PyObject* keywords) noexcept {
  try {
    const nb::handle handle(object);
    if (!nb::inst_ready(handle)) fail(ErrorKind::Type, "the executable is uninitialised");
    if (keywords && PyDict_GET_SIZE(keywords) > 0) {
      const nb::object method = handle.attr("_call");
      return PyObject_Call(method.ptr(), args, keywords);
    }
    BoundExecutable& self = *nb::inst_ptr<BoundExecutable>(handle);
    nb::object results = call_directly(self, items_of(args));
    if (!results)
      results = run({&self, handle}, nb::borrow<Feeds>(args), nb::none(), nullptr, kForever);
    if (self.form == Form::Other) results = handle.attr("_arrange")(results);
    return results.release().ptr();
  } catch (const std::exception&) {
    set_python_error(std::current_exception());
    return nullptr;
  }
}

Values values_of(const std::vector<uint64_t>& keys) {
  Values values;
  for (const uint64_t key : keys) values.push_back(Value::from_key(key));
  return values;
}

// Whether a device would meet float64 or complex128. It meets none in small arithmetic on shapes
// and constants, which is folded as soon as the shapes are known.
bool keeps_double(const Graph& graph) {
  std::vector<bool> folds;
  const auto is_folded = [&](Value x) -> bool { return folds[x.node]; };
  const auto has_double = [&](Value x) { return is_double(graph.type(x).dtype); };
  const auto is_small = [](const TensorType& type) {
    return type.is_concrete() && type.size() <= kAlwaysFolded;
  };
  for (const Node& node : graph.nodes) {
    const bool is_computed = !node.inputs.empty() && !node.is("broadcast_to") &&
                             !(node.op->traits & kOpaque) &&
                             std::ranges::all_of(node.inputs, is_folded);
    folds.push_back((is_computed || node.is("constant") || node.is("shape") || node.is("extent")) &&
                    std::ranges::all_of(node.outputs, is_small));
    if (folds.back()) continue;
    if (std::ranges::any_of(node.inputs, has_double)) return true;
    for (const TensorType& type : node.outputs) {
      if (is_double(type.dtype)) return true;
    }
    for (const auto& [name, region] : regions_of(node)) {
      if (keeps_double(*region)) return true;
    }
  }
  return std::ranges::any_of(graph.results, has_double);
}

// The first node that gives float64 or complex128 and knows its line, or else any such node.
std::optional<Node> first_double(const Graph& graph) {
  std::optional<Node> found;
  for (const Node& node : graph.nodes) {
    for (const auto& [name, region] : regions_of(node)) {
      if (std::optional<Node> inner = first_double(*region)) found = std::move(inner);
    }
    for (const TensorType& type : node.outputs) {
      if (is_double(type.dtype)) found = node;
    }
    if (found && found->origin && !found->origin->source.empty()) break;
  }
  return found;
}

void bind_program(nb::module_& module) {
  using Keys = const std::vector<uint64_t>&;
  nb::class_<ProgramHandle>(module, "Program")
      .def("__init__",
           [](ProgramHandle* self, const Graph& graph, Keys feeds, Keys targets, Keys operations) {
             new (self) ProgramHandle{std::make_shared<Program>(
                 extract(graph, values_of(feeds), values_of(targets), values_of(operations)))};
           })
      .def_prop_ro("graph", [](const ProgramHandle& h) { return h.program->graph; })
      .def_prop_ro("constant_bytes",
                   [](const ProgramHandle& h) { return constant_bytes(h.program->graph); })
      .def_prop_ro("feed_count", [](const ProgramHandle& h) { return h.program->feed_count; })
      .def_prop_ro("target_count", [](const ProgramHandle& h) { return h.program->target_count; })
      .def_prop_ro("variable_ids",
                   [](const ProgramHandle& h) {
                     std::vector<uintptr_t> ids;
                     for (const auto& state : h.program->variables)
                       ids.push_back(identity_of(*state));
                     return ids;
                   })
      .def("first_double",
           [](const ProgramHandle& h) {
             const Graph& graph = h.program->graph;
             return keeps_double(graph) ? first_double(graph) : std::nullopt;
           })
      .def("describe_feed", [](const ProgramHandle& h, size_t i) {
        const Graph& graph = h.program->graph;
        return std::pair(feed_subject(*h.program, i),
                         name_of(graph.type(graph.parameters.at(i)).dtype));
      });
}

}  // namespace

void set_events(Job& job, const EventValues& waits, const EventValues& signals) {
  const auto unwrap = [](const EventValues& values, std::vector<EventValue>& into) {
    for (const auto& [handle, value] : values) {
      handle.event->context.check_usable();
      into.push_back({handle.event, value});
    }
  };
  unwrap(waits, job.waits);
  unwrap(signals, job.signals);
}

void bind_executable(nb::module_& module) {
  using Specs = std::vector<std::pair<std::string_view, Shape>>;
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call)}, {0, nullptr}};
  bind_program(module);
  nb::enum_<Form>(module, "ResultForm")
      .value("SINGLE", Form::Single)
      .value("LIST", Form::List)
      .value("OTHER", Form::Other);
  nb::class_<BoundExecutable>(module, "Executable", nb::type_slots(slots))
      .def(
          "__init__",
          [](BoundExecutable* self, Context& context, const ProgramHandle& program, Form form,
             int level, bool fast_math, bool verbose, bool check_nan) {
            const Options options{{level, fast_math, verbose}, check_nan};
            new (self) BoundExecutable(context, program, options, form);
          },
          "context"_a, "program"_a, "form"_a, "optimization_level"_a, "fast_math"_a, "verbose"_a,
          "check_nan"_a)
      .def("_run", &run, "feeds"_a, "outs"_a.none(), "queue"_a.none(), "timeout"_a)
      .def("_start", &start, "feeds"_a, "outs"_a.none(), "queue"_a.none(), "waits"_a, "signals"_a)
      .def("_record", &record, "buffer"_a, "feeds"_a, "outs"_a.none())
      .def("_profile", &profile)
      .def("_prepare",
           [](BoundExecutable& self, const Specs& specs) {
             std::vector<TensorType> types;
             for (const auto& [dtype, shape] : specs) types.push_back({dtype_named(dtype), shape});
             const WithoutGil released;
             self.prepare(types);
           })
      .def("_compile",  // for its own placeholders' types; gives whether a run could fail
           [](BoundExecutable& self) {
             const Graph& graph = self.program->graph;
             std::vector<TensorType> types;
             for (size_t i = 0; i < self.program->feed_count; ++i) {
               types.push_back(graph.type(graph.parameters[i]));
             }
             const WithoutGil released;
             const PlanPtr plan = self.prepare(types);
             return !plan || !plan->faults.empty();
           })
      .def("_compile_for",  // the same for these feeds
           [](Self self, Feeds feeds) { return !Invocation(self, feeds).plan()->faults.empty(); })
      .def(
          "_share_plans",
          [](BoundExecutable& self, BoundExecutable& owner) { self.share_plans(owner); },
          nb::keep_alive<1, 2>())
      .def("_cache_info", [](const BoundExecutable& self) {
        const CacheInfo info = self.cache_info();
        return std::tuple(info.hits, info.compiles, info.plans, info.bytes);
      });
}

}  // namespace mg
