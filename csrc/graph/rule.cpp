#include "graph/rule.h"

#include <algorithm>

namespace mg {
namespace {

struct RankIsUnknown {};

// An error that already names its op.
struct Refusal : Error {
  using Error::Error;
};

std::string describe(unsigned allowed) {
  constexpr std::pair<DTypeSet, std::string_view> kNames[] = {
      {kBool, "bool"}, {kIntegers, "integer"}, {kFloats, "float"}, {kComplex, "complex"}};
  std::string out;
  for (const auto& [set, name] : kNames) {
    if (allowed & set) out += text(out.empty() ? "" : " or ", name);
  }
  return out;
}

std::string subject(const Node& node) {
  return node.origin ? text(*node.origin) : text(node.name());
}

size_t wrap_axis(const Rule& rule, int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  rule.require(axis != kDeferred, "an axis must be known when the op is recorded");
  if (axis < -count || axis >= count) {
    rule.refuse(ErrorKind::Axis, text("axis ", axis, " is out of range for rank ", rank));
  }
  return axis < 0 ? axis + count : axis;
}

int64_t checked_extent(const Rule& rule, int64_t extent, std::string_view attr) {
  if (extent == kDeferred) return kUnknown;
  rule.require(extent >= 0, "'", attr, "' must not be negative, but has ", extent);
  return extent;
}

}  // namespace

DTypeSet set_of(DType dtype) {
  if (is_integer(dtype)) return kIntegers;
  if (is_float(dtype)) return is_half(dtype) ? kHalves : is_double(dtype) ? kDouble : kSingle;
  if (is_complex(dtype)) return is_double(dtype) ? kComplexDouble : kComplexSingle;
  return kBool;
}

Rule::Rule(const std::vector<TensorType>& inputs, Node& node)
    : attrs(node.attrs), inputs_(inputs), node_(node) {}

void Rule::refuse(ErrorKind kind, const std::string& reason) const {
  constexpr size_t kShown = 8;
  std::string message = text(subject(node_), ": ", reason);
  for (size_t i = 0; i < std::min(inputs_.size(), kShown); ++i) {
    message += text(i == 0 ? "; got " : ", ", inputs_[i]);
  }
  throw Refusal(kind, inputs_.size() > kShown ? message + ", ..." : message);
}

void Rule::expect_inputs(size_t least, size_t most) const {
  require(inputs_.size() >= least, "needs at least ", least, least == 1 ? " input" : " inputs");
  require(inputs_.size() <= most, "takes at most ", most, " inputs");
}

const TensorType& Rule::type(size_t input) const {
  expect_inputs(input + 1, SIZE_MAX);
  return inputs_[input];
}

const Shape& Rule::shape(size_t input) const {
  if (!type(input).ranked) throw RankIsUnknown{};
  return inputs_[input].shape;
}

Shape Rule::shape_of_rank(size_t input, size_t expected) const {
  if (!type(input).ranked) return Shape(expected, kUnknown);
  require(rank(input) == expected, "input ", input, " must have rank ", expected);
  return shape(input);
}

void Rule::expect_dtype(size_t input, unsigned allowed) const {
  if (set_of(dtype(input)) & allowed) return;
  refuse(ErrorKind::Type, text("input ", input, " must be of ", describe(allowed), " type"));
}

DType Rule::common_dtype(unsigned allowed, size_t first, size_t last) const {
  expect_dtype(first, allowed);
  for (size_t i = first + 1; i <= last && i < inputs_.size(); ++i) {
    if (dtype(i) != dtype(first)) {
      refuse(ErrorKind::Type, text("inputs ", first, " and ", i, " must have one type"));
    }
  }
  return dtype(first);
}

const std::string& Rule::choice(std::string_view attr,
                                std::initializer_list<std::string_view> choices) const {
  const std::string& value = attrs.text(attr);
  if (std::find(choices.begin(), choices.end(), value) != choices.end()) return value;
  std::string listed;
  for (std::string_view choice : choices) listed += text(listed.empty() ? "'" : ", '", choice, "'");
  refuse(ErrorKind::Value, text(attr, " must be one of ", listed, ", not '", value, "'"));
}

size_t Rule::axis(size_t rank, std::string_view attr) {
  const size_t wrapped = wrap_axis(*this, attrs.integer(attr), rank);
  attrs.set({attr, wrapped});
  return wrapped;
}

Ints Rule::axes(size_t rank, std::string_view attr) {
  Ints wrapped;
  for (int64_t given : attrs.ints(attr)) {
    const auto axis = static_cast<int64_t>(wrap_axis(*this, given, rank));
    require(std::find(wrapped.begin(), wrapped.end(), axis) == wrapped.end(), "axis ", given,
            " is repeated");
    wrapped.push_back(axis);
  }
  attrs.set({attr, wrapped});
  return wrapped;
}

int64_t Rule::extent(std::string_view attr) const {
  return checked_extent(*this, attrs.integer(attr), attr);
}

Shape Rule::extents(std::string_view attr) const {
  Shape shape = attrs.ints(attr);
  for (int64_t& extent : shape) extent = checked_extent(*this, extent, attr);
  return shape;
}

Shape Rule::broadcast(const Shape& a, const Shape& b) const {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& extent = result[result.size() - shorter.size() + i];
    const int64_t other = shorter[i];
    if (other == 1 || other == extent) continue;
    if (extent == 1 || !is_known(extent)) {
      extent = other;
    } else {
      require(!is_known(other), "shapes ", a, " and ", b,
              " do not broadcast: extents must be equal or 1, counting from the last");
    }
  }
  return result;
}

int64_t Rule::same_extent(int64_t a, int64_t b, std::string_view what) const {
  if (!is_known(a)) return is_known(b) ? b : kUnknown;
  require(a == b || !is_known(b), what, " must be equal, but are ", a, " and ", b);
  return a;
}

void Rule::output(DType dtype) { node_.outputs.push_back({dtype, {}, false}); }

void Rule::set_shape(Shape shape, size_t output) {
  node_.outputs.at(output).shape = std::move(shape);
  node_.outputs[output].ranked = true;
}

void infer(const std::vector<TensorType>& inputs, Node& node) {
  node.outputs.clear();
  Rule rule(inputs, node);
  for (const Attr& attr : node.attrs.all()) {
    const auto& known = node.op->attributes;
    rule.require(std::find(known.begin(), known.end(), attr.name) != known.end(), "op '",
                 node.name(), "' has no attribute '", attr.name, "'");
  }
  try {
    node.op->rule(rule);
  } catch (const RankIsUnknown&) {
    rule.require(!node.outputs.empty(), "needs inputs of known rank");
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    rule.refuse(error.kind, error.what());
  }
  for (const TensorType& output : node.outputs) {
    check_limits(node.origin ? node.origin->op : node.name(), output);
  }
}

int64_t add_extents(int64_t a, int64_t b) {
  if (!is_known(a) || !is_known(b)) return kUnknown;
  return a > INT64_MAX - b ? INT64_MAX : a + b;
}

int64_t multiply_extents(int64_t a, int64_t b) { return element_count({a, b}); }

}  // namespace mg
