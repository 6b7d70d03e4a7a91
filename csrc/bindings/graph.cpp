// The recorded graph. Python names a value by Value::key().
#include "graph/graph.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "graph/constant.h"
#include "graph/gradient.h"
#include "graph/region.h"
#include "graph/rule.h"
#include "passes/program.h"

namespace mg {
namespace {

using Keys = std::vector<uint64_t>;
// A dtype's name, and the shape unless the rank is unknown.
using PythonType = std::pair<std::string_view, std::optional<Shape>>;
using PythonSize = std::tuple<std::string, size_t, uint64_t>;
using PythonOrigin = std::tuple<std::string, std::string, std::string>;
using ByteArray = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

PythonType to_python(const TensorType& type) {
  return {name_of(type.dtype), type.ranked ? std::optional(type.shape) : std::nullopt};
}

std::vector<PythonType> to_python(const std::vector<TensorType>& types) {
  std::vector<PythonType> result;
  for (const TensorType& type : types) result.push_back(to_python(type));
  return result;
}

TensorType from_python(const PythonType& type) {
  return {dtype_named(type.first), type.second.value_or(Shape{}), type.second.has_value()};
}

Keys keys_of(const Values& values) {
  Keys keys;
  for (Value value : values) keys.push_back(value.key());
  return keys;
}

Value value_in(const Graph& graph, uint64_t key) {
  const Value value = Value::from_key(key);
  if (value.node >= graph.nodes.size() || value.index >= graph.producer(value).outputs.size()) {
    fail(ErrorKind::Value, "the tensor is not in this graph");
  }
  return value;
}

Values values_in(const Graph& graph, const Keys& keys) {
  Values values;
  for (uint64_t key : keys) values.push_back(value_in(graph, key));
  return values;
}

int64_t to_integer(nb::handle value, std::string_view name) {
  int64_t result;
  if (!nb::isinstance<nb::int_>(value)) fail(ErrorKind::Type, "'", name, "' takes integers");
  if (!nb::try_cast(value, result)) fail(ErrorKind::Overflow, "'", name, "' is too large");
  return result;
}

Attr to_attr(std::string_view name, nb::handle value) {
  if (nb::isinstance<nb::int_>(value)) return {name, to_integer(value, name)};
  if (nb::isinstance<nb::float_>(value)) return {name, nb::cast<double>(value)};
  if (nb::isinstance<nb::str>(value)) return {name, nb::cast<std::string_view>(value)};
  if (nb::isinstance<PayloadHandle>(value)) return {name, nb::cast<PayloadHandle&>(value).payload};
  if (!nb::isinstance<nb::list>(value)) {
    fail(ErrorKind::Type, "'", name, "' cannot be a ", nb::inst_name(value).c_str());
  }
  Ints ints;
  for (nb::handle element : value) ints.push_back(to_integer(element, name));
  return {name, std::move(ints)};
}

nb::object to_python(const Attr& attr) {
  switch (attr.kind) {
    case Attr::Kind::Int: return nb::cast(attr.ints[0]);
    case Attr::Kind::Real: return nb::cast(attr.real);
    case Attr::Kind::Ints: return nb::cast(attr.ints);
    case Attr::Kind::Text: return nb::cast(attr.text);
    case Attr::Kind::Object: break;
  }
  return nb::cast(PayloadHandle{attr.object});
}

Node make_node(std::string_view op, const nb::dict& attrs, const PythonOrigin& origin) {
  Node node{.op = &op_named(op)};
  for (auto [name, value] : attrs) node.attrs.set(to_attr(nb::cast<std::string_view>(name), value));
  const auto& [function, name, source] = origin;
  node.origin = std::make_shared<Origin>(Origin{function, name, source});
  return node;
}

std::pair<uint32_t, std::vector<PythonType>> add(Graph& graph, std::string_view op,
                                                 const Keys& inputs, const nb::dict& attrs,
                                                 const std::vector<PythonSize>& sizes,
                                                 const PythonOrigin& origin) {
  Node node = make_node(op, attrs, origin);
  node.inputs = values_in(graph, inputs);
  for (const auto& [attr, position, key] : sizes) {
    bool is_awaited = false;
    for (const Attr& given : node.attrs.all()) {
      is_awaited |= given.name == attr && position < given.ints.size();
    }
    if (!is_awaited) fail(ErrorKind::Value, op, ": '", attr, "' has no element ", position);
    node.sizes.push_back({attr, position, value_in(graph, key)});
  }
  const uint32_t id = graph.add(std::move(node));
  return {id, to_python(graph.nodes[id].outputs)};
}

std::vector<PythonType> infer_types(std::string_view op, const std::vector<PythonType>& inputs,
                                    const nb::dict& attrs, const PythonOrigin& origin) {
  Node node = make_node(op, attrs, origin);
  std::vector<TensorType> types;
  for (const PythonType& input : inputs) types.push_back(from_python(input));
  infer(types, node);
  return to_python(node.outputs);
}

PayloadHandle make_constant(std::string_view dtype, const Shape& shape, const ByteArray& bytes) {
  const TensorType type{dtype_named(dtype), shape};
  check_limits("constant", type);
  if (!type.is_concrete() || type.nbytes() != bytes.size()) {
    fail(ErrorKind::Value, "constant: ", bytes.size(), " bytes do not make ", type);
  }
  return {Constant::copy_of(type, bytes.data())};
}

using ConstantView =
    std::tuple<std::string_view, Shape, nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>>>;

std::optional<ConstantView> as_constant(const PayloadHandle& handle) {
  const auto* constant = dynamic_cast<const Constant*>(handle.payload.get());
  if (!constant) return std::nullopt;
  auto* bytes = new Bytes(constant->bytes());
  const nb::capsule owner(bytes, [](void* held) noexcept { delete static_cast<Bytes*>(held); });
  const TensorType& type = constant->type();
  return ConstantView{name_of(type.dtype), type.shape, {bytes->get(), {type.nbytes()}, owner}};
}

std::pair<std::vector<PayloadHandle>, Keys> regions(const Graph& graph, uint32_t first_node,
                                                    const Keys& parameters,
                                                    const std::vector<Keys>& results) {
  std::vector<Values> roots;
  for (const Keys& keys : results) roots.push_back(values_in(graph, keys));
  const ClosedRegions closed =
      close_regions(graph, first_node, values_in(graph, parameters), roots);
  std::vector<PayloadHandle> handles;
  for (const RegionPtr& region : closed.regions) handles.push_back({region});
  return {handles, keys_of(closed.captures)};
}

// For the types that a closed graph's parameters already have.
Graph specialised(const Graph& graph) {
  std::vector<Argument> arguments;
  for (Value parameter : graph.parameters) arguments.push_back({graph.type(parameter)});
  return specialise(graph, arguments);
}

// Per type: its name, NumPy's kind, its size, its real, complex and compute types, and its digits.
auto describe_dtypes() {
  using Name = std::string_view;
  std::vector<std::tuple<Name, char, size_t, Name, Name, Name, int>> rows;
  for (const DTypeInfo& t : kDTypes) {
    rows.emplace_back(t.name, "biufc"[static_cast<int>(t.kind)], t.size, name_of(t.real),
                      name_of(complex_type(t.dtype)), name_of(t.compute), t.digits);
  }
  return rows;
}

void bind_node(nb::module_& module) {
  nb::class_<Node>(module, "Node", "A copy of one node.")
      .def_prop_ro("op", &Node::name)
      .def_prop_ro("inputs", [](const Node& node) { return keys_of(node.inputs); })
      .def_prop_ro("outputs", [](const Node& node) { return to_python(node.outputs); })
      .def_prop_ro("attrs",
                   [](const Node& node) {
                     nb::typed<nb::dict, nb::str, nb::any> attrs;
                     for (const Attr& attr : node.attrs.all())
                       attrs[attr.name.c_str()] = to_python(attr);
                     return attrs;
                   })
      .def_prop_ro("sizes",
                   [](const Node& node) {
                     std::vector<PythonSize> sizes;
                     for (const SizeInput& size : node.sizes) {
                       sizes.emplace_back(size.attr, size.position, size.value.key());
                     }
                     return sizes;
                   })
      .def_prop_ro("origin", [](const Node& node) {
        const Origin origin = node.origin ? *node.origin : Origin{};
        return PythonOrigin{origin.op, origin.name, origin.source};
      });
}

}  // namespace

void bind_graph(nb::module_& module) {
  using namespace nb::literals;
  using Attributes = nb::typed<nb::dict, nb::str, nb::any>;
  nb::class_<PayloadHandle>(module, "Payload",
                            "A constant, a region, a variable's state or a kernel.")
      .def("as_constant", as_constant)
      .def_prop_ro("nbytes",
                   [](const PayloadHandle& handle) {
                     const auto* constant = dynamic_cast<const Constant*>(handle.payload.get());
                     return constant ? constant->type().nbytes() : 0;
                   })
      .def("as_graph", [](const PayloadHandle& handle) {
        const auto* region = dynamic_cast<const Graph*>(handle.payload.get());
        return region ? std::optional(*region) : std::nullopt;
      });
  bind_node(module);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("__len__", [](const Graph& graph) { return graph.nodes.size(); })
      .def(
          "node", [](const Graph& graph, size_t id) { return graph.nodes.at(id); }, "id"_a)
      .def(
          "add",
          [](Graph& graph, std::string_view op, const Keys& inputs, const Attributes& attrs,
             const std::vector<PythonSize>& sizes,
             const PythonOrigin& origin) { return add(graph, op, inputs, attrs, sizes, origin); },
          "op"_a, "inputs"_a, "attrs"_a, "sizes"_a, "origin"_a)
      .def_prop_ro("results", [](const Graph& graph) { return keys_of(graph.results); })
      .def("close_regions", regions, "first_node"_a, "parameters"_a, "results"_a)
      .def(
          "check_differentiable",
          [](const Graph& graph, uint64_t loss, const Keys& sources) {
            check_differentiable(graph, value_in(graph, loss), values_in(graph, sources));
          },
          "loss"_a, "sources"_a)
      .def("specialised", specialised)
      .def("dump", [](const Graph& graph) { return dump(graph); });

  module.def(
      "infer",
      [](std::string_view op, const std::vector<PythonType>& inputs, const Attributes& attrs,
         const PythonOrigin& origin) { return infer_types(op, inputs, attrs, origin); },
      "op"_a, "inputs"_a, "attrs"_a, "origin"_a);
  module.def("make_constant", make_constant, "dtype"_a, "shape"_a, "data"_a);
  module.def("describe_dtypes", describe_dtypes);
  module.def("op_names", [] {
    std::vector<std::string_view> names;
    for (const Op* op : all_ops()) names.push_back(op->name);
    return names;
  });
}

}  // namespace mg
