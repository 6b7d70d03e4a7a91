// What the cache of programs needs: see python/mpsgraph/_staging/programs.py.
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/executable.h"
#include "passes/structure.h"
#include "runtime/context.h"

namespace mg {
namespace {

nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// A program's feeds that come from the graph itself: the constants and the slots that it feeds.
nb::typed<nb::list, nb::any> own_feeds(const Structure& structure, const Specialisation& form,
                                       Context& context) {
  nb::list feeds;
  for (const ConstantPtr& constant : structure.fed_constants(form)) {
    const Bytes bytes = context.is_cpu ? constant->bytes() : nullptr;
    const BufferPtr buffer = bytes ? Buffer::borrow(const_cast<std::byte*>(bytes.get()),
                                                    constant->type().nbytes(), bytes)
                                   : device_copy(context, *constant);
    feeds.append(make_tensor_data({.buffer = buffer, .type = constant->type(), .readonly = true}));
  }
  for (const auto& [dtype, bytes] : structure.packs(form)) {
    const auto count = static_cast<int64_t>(bytes.size() / itemsize(dtype));
    Array pack = Array::allocate(cpu_context(), {dtype, {count}});
    std::memcpy(pack.host(), bytes.data(), bytes.size());
    feeds.append(make_tensor_data(std::move(pack)));
  }
  return feeds;
}

}  // namespace

void bind_staging(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Specialisation>(module, "Specialisation")
      .def_ro("has_fed_sizes", &Specialisation::has_fed_sizes);
  nb::class_<Structure>(module, "Structure")
      .def(
          "__init__",
          [](Structure* self, const Graph& graph, const std::vector<uint64_t>& keys) {
            Values targets;
            for (const uint64_t key : keys) targets.push_back(Value::from_key(key));
            new (self) Structure(graph, std::move(targets));
          },
          nb::keep_alive<1, 2>())
      .def_prop_ro("key", [](const Structure& s) { return as_bytes(s.key); })
      .def_prop_ro("values", [](const Structure& s) { return as_bytes(s.values); })
      .def_prop_ro("origins", [](const Structure& s) { return as_bytes(s.origins()); })
      .def_prop_ro("placeholders",
                   [](const Structure& s) {
                     std::vector<uint64_t> keys;
                     for (const Value value : s.placeholders) keys.push_back(value.key());
                     return keys;
                   })
      .def("suits", &Structure::suits)
      .def("generalised", &Structure::generalised, "earlier"_a.none())
      .def("own_feeds", &own_feeds)
      .def("program", [](const Structure& s, const Specialisation& form) {
        return ProgramHandle{std::make_shared<Program>(s.program(form))};
      });
}

}  // namespace mg
