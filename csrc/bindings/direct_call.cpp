// Calls of tiny CPU plans, whose cost is all overhead. With no work pending there is nothing to
// order them against, so they skip the queue.
#include <utility>

#include "bindings/arrays.h"
#include "bindings/executable.h"

namespace nb = nanobind;

namespace mg {
namespace {

constexpr size_t kMaxFeeds = 7;
constexpr size_t kMaxResults = 4;
constexpr size_t kMaxValueBytes = 64 << 10;

// `view` is where an ndarray's memory is described.
bool bind_argument(PyObject* argument, const TensorType& type, Memory& view, Binding& binding) {
  if (Py_TYPE(argument) == array_types.ndarray) {
    constexpr int kNeeded = NumpyArray::kContiguous | NumpyArray::kAligned;
    const auto& array = *reinterpret_cast<NumpyArray*>(argument);
    if (array.descr != array_types.descrs[static_cast<int>(type.dtype)] ||
        (array.flags & kNeeded) != kNeeded || static_cast<size_t>(array.rank) != type.rank()) {
      return false;
    }
    view.handle = view.host = array.data;
    view.nbytes = itemsize(type.dtype);
    for (int axis = 0; axis < array.rank; ++axis) {
      if (array.shape[axis] != type.shape[axis]) return false;
      view.nbytes *= type.shape[axis];
    }
    binding = {view.nbytes ? &view : nullptr};
    return true;
  }
  if (Py_TYPE(argument) != array_types.tensor_data || !nb::inst_ready(argument)) return false;
  const Array& array = *nb::inst_ptr<Array>(argument);
  binding = array.binding();
  return array.type == type && !array.packing && array.context().is_cpu &&
         !array.buffer->may_have_producer();
}

// `outputs` has room for the status word after the results.
void execute(BoundExecutable& executable, const Plan& plan, Bindings inputs, Binding* outputs) {
  int32_t status = 0;
  Memory word;
  word.nbytes = sizeof status;
  word.handle = word.host = reinterpret_cast<std::byte*>(&status);
  const size_t count = plan.results.size();
  outputs[count] = {&word};

  std::vector<BufferPtr> leases;
  Execution execution{executable.context, *executable.direct_encoder, leases};
  plan.region.encode(execution, inputs, {outputs, count + !plan.faults.empty()});
  executable.count_hit();
  if (status != 0) plan.check_status(status);
}

nb::object execute_into_new(BoundExecutable& executable, Bindings inputs) {
  // Making a Python object can run other code, which may replace the direct plan.
  const PlanPtr plan = executable.direct_plan;
  BufferPtr buffers[kMaxResults];
  Binding outputs[kMaxResults + 1];
  for (size_t i = 0; i < plan->results.size(); ++i) {
    buffers[i] = Buffer::allocate(executable.context, plan->results[i].nbytes());
    outputs[i] = {buffers[i]->memory()};
  }
  execute(executable, *plan, inputs, outputs);

  const auto result = [&](size_t i) {
    return make_tensor_data({std::move(buffers[i]), 0, plan->results[i]});
  };
  if (executable.form == BoundExecutable::Form::Single) return result(0);
  nb::list list;
  for (size_t i = 0; i < plan->results.size(); ++i) list.append(result(i));
  return list;
}

}  // namespace

void offer_direct_plan(BoundExecutable& executable, const PlanPtr& plan) {
  const Region& region = plan->region;
  if (executable.context.is_cpu && executable.program->variables.empty() && !plan->bounds &&
      !executable.has_size_parameters() && !region.is_host_driven && !region.has_kernels &&
      region.value_bytes <= kMaxValueBytes && plan->parameters.size() <= kMaxFeeds &&
      plan->results.size() <= kMaxResults) {
    if (!executable.direct_encoder) {
      executable.direct_encoder = executable.context.side_stream->make_encoder();
    }
    executable.direct_plan = plan;
  }
}

nb::object call_directly(BoundExecutable& executable, std::span<PyObject* const> arguments) {
  const Plan* plan = executable.direct_plan.get();
  if (!plan || arguments.size() != plan->parameters.size() || !is_runtime_idle()) return {};
  Memory views[kMaxFeeds];
  Binding inputs[kMaxFeeds];
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!bind_argument(arguments[i], plan->parameters[i], views[i], inputs[i])) return {};
  }
  return execute_into_new(executable, {inputs, arguments.size()});
}

}  // namespace mg
