// What Executable.check and Executable.export need.
#include "metal/export.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/bindings.h"
#include "bindings/executable.h"
#include "bindings/gil.h"
#include "runtime/host.h"
#include "runtime/interruptible.h"
#include "runtime/transfer.h"

namespace mg {
namespace {

using Spec = std::tuple<std::string_view, Shape>;
using Shapes = std::vector<std::optional<Shape>>;

// Per feed: its name, its type, its shape unless the rank is unknown, and whether it is used.
auto describe_feeds(const ProgramHandle& handle) {
  const Program& program = *handle.program;
  std::vector<std::tuple<std::string, std::string_view, std::optional<Shape>, bool>> feeds;
  for (size_t i = 0; i < program.feed_count; ++i) {
    const Node& node = program.graph.producer(program.graph.parameters[i]);
    const TensorType& type = node.outputs[0];
    feeds.emplace_back(node.origin ? node.origin->name : "", name_of(type.dtype),
                       type.ranked ? std::optional(type.shape) : std::nullopt, program.is_used[i]);
  }
  return feeds;
}

std::vector<Argument> feed_arguments(const Program& program, const Shapes& shapes) {
  if (shapes.size() != program.feed_count) fail(ErrorKind::Value, "each feed needs one shape");
  std::vector<Argument> arguments;
  for (const std::optional<Shape>& shape : shapes) {
    const DType dtype = program.graph.type(program.graph.parameters[arguments.size()]).dtype;
    arguments.push_back({{dtype, shape.value_or(Shape{}), shape.has_value()}});
  }
  return arguments;
}

// The feeds with these shapes, then the variables as they are now.
std::vector<Argument> arguments_of(const Program& program, const Shapes& shapes,
                                   bool reads_every_variable) {
  std::vector<Argument> arguments = feed_arguments(program, shapes);
  std::vector<const Array*> wanted;
  std::vector<size_t> places;
  for (const auto& payload : program.variables) {
    const auto& variable = dynamic_cast<const VariableState&>(*payload);
    if (reads_every_variable || program.is_size[arguments.size()]) {
      wanted.push_back(&variable.current);
      places.push_back(arguments.size());
    }
    arguments.push_back({variable.type});
  }
  hold_arrays(wanted, false, [&](const std::vector<Array>& held) {
    for (size_t i = 0; i < held.size(); ++i) {
      const Array copy = Array::allocate(cpu_context(), held[i].type);
      transfer(copy, held[i]);
      arguments[places[i]].value = Constant::copy_of(copy.type, copy.host());
    }
  });
  return arguments;
}

std::vector<std::string> find_obstacles(const ProgramHandle& handle, const Shapes& shapes) {
  const WithoutGil released;
  return compute_interruptibly([program = handle.program, shapes] {
    return metal::obstacles(*program, arguments_of(*program, shapes, false));
  });
}

// The parameter that each input takes, the outputs' types, and what each status stands for.
using Written = std::tuple<Ints, std::vector<Spec>, std::vector<std::string>>;

Written write_package(const Lowered& lowered, Context& context, const CompileOptions& options,
                      const PackageOptions& package) {
  const Ints inputs = context.device.export_package(lowered.graph, options, package);
  std::vector<Spec> outputs;
  for (const Value result : lowered.graph.results) {
    outputs.emplace_back(name_of(lowered.graph.type(result).dtype),
                         lowered.graph.type(result).shape);
  }
  std::vector<std::string> faults;
  for (const Fault& fault : lowered.faults) faults.push_back(fault.message);
  return {inputs, outputs, faults};
}

// A package for each set of shapes, all from one reading of the variables. Also gives the index
// and the value of each variable that is assigned.
auto write_packages(const BoundExecutable& executable, Context& context,
                    const std::vector<Shapes>& sets, const std::vector<std::string>& paths,
                    const std::string& platform, const std::string& minimum_os) {
  const auto program = executable.program;
  std::vector<Argument> arguments;
  std::vector<Written> written;
  {
    const WithoutGil released;
    context.check_usable();
    arguments = compute_interruptibly(
        [program, shapes = sets.at(0)] { return arguments_of(*program, shapes, true); });
    for (const Shapes& shapes : sets) {
      const std::vector<Argument> feeds = feed_arguments(*program, shapes);
      std::copy(feeds.begin(), feeds.end(), arguments.begin());
      const Lowered lowered = compute_interruptibly(
          [program, arguments] { return metal::lower_for_package(*program, arguments); });
      written.push_back(write_package(lowered, context, executable.options.compile,
                                      {paths.at(written.size()), platform, minimum_os}));
    }
  }
  std::vector<std::tuple<size_t, nb::bytes>> state;
  for (const size_t index : program->assigned) {
    const Constant& value = *arguments[program->feed_count + index].value;
    state.emplace_back(index, nb::bytes(value.bytes().get(), value.type().nbytes()));
  }
  return std::tuple(written, state);
}

}  // namespace

void bind_export(nb::module_& module) {
  module.def("describe_feeds", &describe_feeds);
  module.def("metal_obstacles", &find_obstacles);
  module.def("write_packages", &write_packages);
}

}  // namespace mg
