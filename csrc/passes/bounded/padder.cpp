#include "passes/bounded/padder.h"

#include <algorithm>
#include <cmath>

#include "graph/cancellation.h"
#include "graph/expr.h"
#include "graph/rule.h"

namespace mg::bounded {
namespace {

constexpr double kMultiplyAddsPerByte = 4;

PaddingRule rule_for(const Op& op) {
  static const auto* rules = [] {
    auto* all = new std::unordered_map<const Op*, PaddingRule>;
    for (const PaddingRules& family :
         {control_rules(), gather_rules(), indexing_rules(), neural_rules(), normalization_rules(),
          reduction_rules(), shapes_rules()}) {
      for (const auto& [name, rule] : family) all->emplace(&op_named(name), rule);
    }
    return all;
  }();
  const auto found = rules->find(&op);
  return found != rules->end()      ? found->second
         : op.traits & kElementwise ? pad_elementwise
                                    : nullptr;
}

Shape truth_of(const Sizes& sizes) {
  Shape shape;
  for (const Size size : sizes) shape.push_back(fixed(size.now));
  return shape;
}

void set_ints(Attrs& attrs, const std::string& name, const Sizes& sizes, double Size::* which) {
  Attr attr = *std::ranges::find(attrs.all(), name, &Attr::name);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (attr.ints[i] == kDeferred) attr.ints[i] = fixed(sizes[i].*which);
  }
  attrs.set(std::move(attr));
}

// Runs the op's own rule on the true shapes, so a rule of padding meets only nodes that are right.
void check_truth(Site& site) {
  Node checked{.op = site.node.op, .attrs = site.attrs};
  for (const auto& [name, sizes] : site.deferred) {
    set_ints(checked.attrs, name, sizes, &Size::now);
    set_ints(site.attrs, name, sizes, &Size::capacity);
  }
  std::vector<TensorType> types;
  for (const Padded& x : site.inputs) types.push_back({x.dtype, truth_of(x.extents)});
  infer(types, checked);
  site.outputs = std::move(checked.outputs);
  for (const Attr& attr : checked.attrs.all()) {
    const bool is_axes = attr.name == "axis" || attr.name == "axes" || attr.name == "source" ||
                         attr.name == "destination";
    if (is_axes) site.attrs.set(attr);  // now counted from the front
  }
}

// A rough measure, which decides only how much padding is worth a compile.
void add_cost(const Site& site, const Paddeds& results) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, site.node.name()) > 0;
  };
  if (is_among({"reshape", "expand_dims", "squeeze", "shape", "extent"})) return;
  Size elements = 0;
  for (const Paddeds* tensors : {&site.inputs, &results}) {
    for (const Padded& x : *tensors) {
      if (x.is_padded() && product(x.extents).now > elements.now) elements = product(x.extents);
    }
  }
  if (elements.is_fixed()) return;
  const double bytes = double(itemsize(results[0].dtype));
  double each = bytes;
  if (is_among({"matmul", "quantized_matmul", "byte_matmul", "conv", "conv_transpose",
                "batched_attention", "recurrent"})) {
    // The sizes of a product's three matrices multiply to the square of its multiply-adds.
    const double square = product(site[0].extents).now * product(site[1].extents).now *
                          product(results[0].extents).now;
    const double at_once = site.node.is("byte_matmul") ? 4 : 1;
    each += std::sqrt(square) / elements.now / kMultiplyAddsPerByte / at_once;
  }
  Bounds& bounds = site.p.bounds;
  bounds.costs.try_emplace(elements.id, elements, 0).first->second.second += each;
  bounds.padding_bytes += bytes * (elements.capacity - elements.now);
}

Paddeds pad_node(Site& site) {
  check_truth(site);
  const auto is_varying = [](const auto& entry) {
    return !std::ranges::all_of(entry.second, &Size::is_fixed);
  };
  const bool is_padded = std::ranges::any_of(site.inputs, [](auto& x) { return x.is_padded(); }) ||
                         std::ranges::any_of(site.deferred, is_varying);
  const TensorType& first = site.outputs[0];
  const bool is_differentiable = site.varies && is_inexact(first.dtype);
  const std::optional<Sizes> numbers = is_differentiable ? std::nullopt : numbers_of(site);
  Paddeds results;
  if (numbers) {
    results = {{first.dtype, Sizes(first.shape.begin(), first.shape.end())}};
    // Arithmetic on constants is still folded as it would be, and `lengths` has no float64.
    const bool is_plain =
        !is_padded && !site.node.is("shape") && !site.node.is("extent") &&
        (is_double(first.dtype) || std::ranges::all_of(site.inputs, &Padded::has_fixed_numbers));
    if (is_plain) results = site.apply_along({});
    results[0].numbers = numbers;
  } else if (const PaddingRule rule = rule_for(*site.node.op);
             rule && (is_padded || (site.node.op->traits & kOpaque))) {
    results = rule(site);
  } else {
    results = site.apply_along({});
  }
  for (const auto& [name, sizes] : site.deferred) std::ranges::for_each(sizes, fixed);
  for (size_t i = 0; i < site.outputs.size(); ++i) {
    Padded& x = results.at(i);
    x.varies = site.varies;
    expect(site.outputs[i].is_compatible({x.dtype, truth_of(x.extents)}), "it lost its shape");
  }
  if (is_padded && !numbers) add_cost(site, results);
  return results;
}

}  // namespace

Shape capacity_of(const Sizes& sizes) {
  Shape shape;
  for (const Size size : sizes) shape.push_back(fixed(size.capacity));
  return shape;
}

bool Padded::is_padded() const { return !std::ranges::all_of(extents, &Size::is_fixed); }
Shape Padded::capacity() const { return capacity_of(extents); }
bool Padded::has_fixed_numbers() const {
  return numbers && std::ranges::all_of(*numbers, &Size::is_fixed);
}

Sizes Site::sizes(const std::string& attr) {
  if (auto found = deferred.extract(attr)) return std::move(found.mapped());
  const auto given = std::ranges::find(attrs.all(), attr, &Attr::name);
  return {given->ints.begin(), given->ints.end()};
}

Paddeds Site::apply(const Sizes& extents) {
  Paddeds results;
  Values values;
  for (const Padded& x : inputs) values.push_back(p.value(x));
  const uint32_t id = p.add(node.name(), values, attrs).node;
  for (uint32_t i = 0; i < outputs.size(); ++i) results.push_back(p.of({id, i}, extents));
  return results;
}

Paddeds Site::apply_along(const Ints& axes) {
  Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int64_t axis = 0; axis < inputs[i].rank(); ++axis) {
      if (i > 0 || !std::ranges::count(axes, axis)) fixed(inputs[i].extent(axis));
    }
    values.push_back(p.value(varies ? p.masked(inputs[i]) : inputs[i]));
  }
  const uint32_t id = p.add(node.name(), values, attrs).node;
  Paddeds results;
  for (uint32_t i = 0; i < outputs.size(); ++i) {
    const TensorType& type = p.type({id, i});
    expect(type.is_concrete(), "its shape is not known");
    Sizes extents(type.shape.begin(), type.shape.end());
    for (const int64_t axis : axes) extents.at(axis) = inputs[0].extent(axis);
    const Padded result = p.of({id, i}, extents);
    results.push_back(varies ? p.masked(result) : result);
  }
  return results;
}

Padded Site::compose(std::string_view op, Paddeds operands, Attrs given) {
  const Node part{.op = &op_named(op), .attrs = std::move(given)};
  Site site{p, part, std::move(operands), part.attrs, {}, {}, {true}, varies};
  return pad_node(site)[0];
}

void Padder::declare_lengths() { lengths_ = graph.add_parameter({DType::Int32, {kMaxLengths}}); }

Paddeds Padder::walk(const Graph& source, Paddeds parameters, bool varies) {
  const std::vector<bool> is_differentiated = differentiated_nodes(source);
  std::set<uint64_t> used;
  for (const Value result : source.results) used.insert(result.key());
  for (const Node& node : source.nodes) {
    for (const Value input : node.inputs) used.insert(input.key());
  }
  std::vector<Paddeds> found(source.nodes.size());
  // A gradient is taken with respect to one value, so each use of a source must have the same.
  const auto note = [&](uint32_t id, Paddeds outputs) {
    for (Padded& x : outputs) {
      x.varies = x.varies || is_differentiated[id];
      if (!x.varies || !is_inexact(x.dtype)) continue;
      x = of(add("after", {value(x)}), x.extents);
      x.varies = true;
    }
    found[id] = std::move(outputs);
  };
  for (size_t i = 0; i < parameters.size(); ++i) {
    note(source.parameters[i].node, {std::move(parameters[i])});
  }
  for (uint32_t id = 0; id < source.nodes.size(); ++id) {
    const Node& node = source.nodes[id];
    if (!found[id].empty()) continue;
    check_cancelled();
    origin = node.origin;
    Site site{*this, node, {}, node.attrs, {}, {}, {}, is_differentiated[id]};
    for (const Value input : node.inputs) site.inputs.push_back(found[input.node][input.index]);
    site.varies |= varies && std::ranges::any_of(site.inputs, &Padded::varies);
    for (uint32_t i = 0; i < node.outputs.size(); ++i) {
      site.is_used.push_back(used.contains(Value{id, i}.key()));
    }
    try {
      for (const SizeInput& size : node.sizes) {
        const Padded& given = found[size.value.node][size.value.index];
        expect(given.numbers && given.numbers->size() == 1, "a size is not arithmetic on shapes");
        Sizes sizes = site.sizes(size.attr);
        sizes.at(size.position) = given.numbers->front();
        site.deferred[size.attr] = std::move(sizes);
      }
      note(id, pad_node(site));
    } catch (const Error& error) {
      check_cancelled();
      fail(ErrorKind::NotImplemented, node.origin ? text(*node.origin) : text(node.name()), ": ",
           error.what());
    }
  }
  Paddeds results;
  for (const Value result : source.results) results.push_back(found[result.node][result.index]);
  return results;
}

Value Padder::add(std::string_view op, Values inputs, Attrs attrs) {
  return {graph.add({&op_named(op), std::move(inputs), std::move(attrs), {}, {}, origin})};
}

Value Padder::value(const Padded& x) {
  if (x.is_flat) {
    const Padded whole = of(spread(*this, *x.value, x.extents, x.capacity()), x.extents);
    return *(x.varies ? masked(whole) : whole).value;
  }
  if (x.value) return *x.value;
  Values elements;
  for (const Size number : *x.numbers) elements.push_back(scalar(number, x.dtype));
  expect(!elements.empty(), "an empty tensor has no formulas");
  return reshape(x.rank() ? add("stack", elements, {{"axis", 0}}) : elements[0], x.capacity());
}

Value Padder::scalar(Size number, DType dtype) {
  if (number.is_fixed()) {
    expect(is_inexact(dtype) || std::abs(number.now) <= kLargestExact, "an integer is too large");
    std::byte element[kMaxItemsize];
    store_bits(element, element_bits(number.now, dtype), dtype);
    return add("constant", {}, {{"value", Constant::copy_of({dtype}, element)}});
  }
  if (const auto made = scalars_.find({number.id, dtype}); made != scalars_.end()) {
    return made->second;
  }
  const DType sent = dtype == DType::Float32 ? dtype : DType::Int32;
  if (sent != DType::Float32) {
    require(equals(number, floored(number)) * (INT32_MIN <= number) * (number <= INT32_MAX));
  }
  auto& lengths = bounds.lengths;
  const size_t index =
      std::ranges::find_if(lengths,
                           [&](const auto& length) {
                             return length.first.id == number.id && length.second == sent;
                           }) -
      lengths.begin();
  if (index == lengths.size()) lengths.emplace_back(number, sent);
  expect(index < kMaxLengths, "too many sizes vary");
  const Value bits = add("select", {lengths_}, {{"axis", 0}, {"index", index}});
  return scalars_[{number.id, dtype}] =
             sent == DType::Float32 ? add("bitcast", {bits}, {{"dtype", sent}}) : cast(bits, dtype);
}

Value Padder::cast(Value x, DType dtype) {
  return type(x).dtype == dtype ? x : add("cast", {x}, {{"dtype", dtype}});
}

Value Padder::reshape(Value x, Shape shape) {
  return type(x).shape == shape ? x : add("reshape", {x}, {{"shape", std::move(shape)}});
}

Value Padder::positions(int64_t count, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return add("iota", {}, {{"shape", shape}, {"axis", axis}, {"dtype", DType::Int32}});
}

Value Padder::take(Value x, Value at, int64_t axis) {
  return add("take", {x, at}, {{"axis", axis}, {"mode", "clip"}});
}

Padded Padder::of(Value x, Sizes extents) const {
  expect(type(x).ranked && type(x).shape == capacity_of(extents), "its capacity is not as derived");
  return {.dtype = type(x).dtype, .extents = std::move(extents), .value = x};
}

Padded Padder::masked(Padded x, const Ints& axes, double fill) {
  for (const int64_t axis : axes) {
    if (!x.is_padded(axis)) continue;
    const Attrs attrs = {{"axis", axis}, {"value", fill}};
    x = of(add("mask_padding", {value(x), scalar(x.extent(axis))}, attrs), x.extents);
  }
  return x;
}

Padded Padder::masked(const Padded& x) { return masked(x, all_axes(x.rank())); }

Padded Padder::with_edge(Padded x, int64_t axis) {
  if (!x.is_padded(axis)) return x;
  const Value at = with("minimum", positions(x.capacity()[axis]), x.extent(axis) - 1);
  return of(take(value(x), at, axis), x.extents);
}

Padded Padder::broadcast(const Padded& x, const Sizes& extents) {
  const Shape shape = capacity_of(extents);
  const Value given = value(x);
  if (x.capacity() == shape) return of(given, extents);
  const Padded wide = of(add("broadcast_to", {given}, {{"shape", shape}}), extents);
  return x.varies ? masked(wide) : wide;
}

}  // namespace mg::bounded
