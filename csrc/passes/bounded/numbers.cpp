// Follows small arithmetic on shapes as formulas, so that the host can do it for each run.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/expr.h"
#include "graph/folding.h"
#include "passes/bounded/padder.h"

namespace mg::bounded {
namespace {

using Kind = Formulas::Kind;

bool is_followed(const TensorType& type) {
  return type.is_concrete() && type.size() > 0 && type.size() <= kAlwaysFolded &&
         !is_half(type.dtype) && !is_complex(type.dtype);
}

Size truncated(Size x) { return pick(x < 0, ceiled(x), floored(x)); }

// The true result of an op, as the type holds it. There is none if it would wrap or overflow.
std::optional<Size> in_type(Size x, DType dtype) {
  if (dtype == DType::Bool) return 1 - equals(x, 0);
  if (dtype == DType::Float32) x = Formulas::apply(Kind::Single, x);
  if (is_integer(dtype)) x = x + 0;  // not -0
  const double most =
      is_float(dtype)
          ? largest_finite(dtype)
          : std::min(std::ldexp(1, 8 * itemsize(dtype) - is_signed(dtype)) - 1, kLargestExact);
  const Size fits = equals(x, x) * ((is_unsigned(dtype) ? 0 : -most) <= x) * (x <= most);
  if (fits.now != 1 || fits.capacity != 1) return {};
  require(fits);
  return x;
}

std::optional<Size> computed(std::string_view op, const Sizes& x, DType from, DType to) {
  const auto is_huge = [&](Size n) { return is_integer(from) && std::abs(n.now) > kLargestExact; };
  const int64_t huge = std::ranges::count_if(x, is_huge);
  if (op == "where") return pick(x[0], x[1], x[2]);
  if (huge > 1) return {};
  if (op == "minimum") return smaller(x[0], x[1]);
  if (op == "maximum") return larger(x[0], x[1]);
  if (op == "clip") return smaller(larger(x[0], x[1]), x[2]);
  if (op == "less") return x[0] < x[1];
  if (op == "less_equal") return x[0] <= x[1];
  if (op == "equal") return equals(x[0], x[1]);
  if (op == "not_equal") return 1 - equals(x[0], x[1]);
  if (huge) return {};
  if (op == "cast") return in_type(is_float(from) && is_integer(to) ? truncated(x[0]) : x[0], to);
  if (op == "add") return in_type(x[0] + x[1], to);
  if (op == "subtract") return in_type(x[0] - x[1], to);
  if (op == "multiply") return in_type(x[0] * x[1], to);
  if (op == "square") return in_type(x[0] * x[0], to);
  if (op == "divide") return in_type(x[0] / x[1], to);
  if (op == "sqrt") return in_type(Formulas::apply(Kind::Root, x[0]), to);
  if (op == "negative") return in_type(x[0] * -1, to);
  if (op == "floor") return floored(x[0]);
  if (op == "ceil") return ceiled(x[0]);
  if (op == "trunc") return truncated(x[0]);
  if (is_float(from)) return {};
  if (op == "abs") return in_type(larger(x[0], 0 - x[0]), to);
  if (op == "sign") return (0 < x[0]) - (x[0] < 0);
  if (op == "floor_divide") return in_type(floored(x[0] / x[1]), to);
  if (op == "remainder" || op == "fmod") {
    const auto whole =
        in_type((op == "fmod" ? truncated : floored)(x[0] / x[1]) * x[1], DType::Int64);
    return whole ? in_type(x[0] - *whole, to) : whole;
  }
  if (from != DType::Bool) return {};
  if (op == "bitwise_and") return x[0] * x[1];
  if (op == "bitwise_or") return larger(x[0], x[1]);
  if (op == "bitwise_xor") return 1 - equals(x[0], x[1]);
  if (op == "invert") return 1 - x[0];
  return {};
}

std::optional<Sizes> elementwise(Site& s) {
  const TensorType& type = s.outputs[0];
  Sizes results;
  for (int64_t i = 0; i < type.size(); ++i) {
    Sizes operands;
    for (const Padded& x : s.inputs) {
      const int64_t count = std::ssize(*x.numbers);
      if (count != 1 && count != type.size()) return {};
      operands.push_back((*x.numbers)[i % count]);
    }
    const auto result = computed(s.node.name(), operands, s[0].dtype, type.dtype);
    if (!result) return {};
    results.push_back(*result);
  }
  return results;
}

std::optional<Sizes> reduced(Site& s, std::string_view op) {
  if (s.outputs[0].size() != 1 || is_float(s[0].dtype)) return {};
  std::optional<Size> total = s[0].numbers->front();
  for (size_t i = 1; total && i < s[0].numbers->size(); ++i) {
    total = computed(op, {*total, (*s[0].numbers)[i]}, s[0].dtype, s[0].dtype);
  }
  return total ? std::optional(Sizes{*total}) : std::nullopt;
}

// The op is run on the places of the elements. `is_index` marks the inputs that it does not move.
std::optional<Sizes> moved(Site& s, const std::function<bool(size_t)>& is_index) {
  std::string key = text(s.node.name(), s.attrs.key());
  Sizes all;
  std::vector<std::vector<double>> tables;
  for (size_t i = 0; i < s.inputs.size(); ++i) {
    if (is_index(i) && !s[i].has_fixed_numbers()) return {};
    key += text(s[i].capacity());
    std::vector<double>& table = tables.emplace_back();
    for (const Size number : *s[i].numbers) {
      if (is_index(i) && std::abs(number.now) > kLargestExact) return {};
      table.push_back(is_index(i) ? number.now : double(all.size()));
      is_index(i) ? void(key += text(int64_t(number.now), " ")) : all.push_back(number);
    }
  }
  Ints& places = s.p.moves[key];
  if (places.empty()) {
    Builder builder;
    Exprs inputs;
    for (size_t i = 0; i < tables.size(); ++i) {
      inputs.push_back(table(builder, s[i].capacity(), tables[i], DType::Int64));
    }
    const Graph graph = builder.finish(builder.add(*s.node.op, inputs, s.attrs));
    const Bytes bytes = evaluate(graph);
    const auto* first = reinterpret_cast<const int64_t*>(bytes.get());
    places.assign(first, first + s.outputs[0].size());
  }
  Sizes results;
  for (const int64_t place : places) results.push_back(all.at(place));
  return results;
}

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op) != names.end();
}

}  // namespace

std::optional<Sizes> numbers_in(const Constant& constant) {
  const TensorType& type = constant.type();
  if (!is_followed(type)) return {};
  const Bytes bytes = constant.bytes();
  Sizes numbers;
  for (int64_t i = 0; i < type.size(); ++i) {
    numbers.push_back(element_value(bytes.get() + i * itemsize(type.dtype), type.dtype));
    if (!std::isfinite(numbers.back().now)) return {};
  }
  return numbers;
}

std::optional<Sizes> numbers_of(Site& s) {
  const std::string_view op = s.node.name();
  if (s.outputs.size() != 1 || !is_followed(s.outputs[0])) return {};
  if (op == "constant") return numbers_in(*s.attrs.object<Constant>("value"));
  if (op == "shape") return s[0].extents;
  if (op == "extent") return Sizes{s[0].extent(s.attrs.integer("axis"))};
  if (op == "range_length") {
    const Size span = s.sizes("span")[0] + s.attrs.real("offset");
    return Sizes{larger(ceiled(span / s.attrs.real("step")) + 0, 0)};
  }
  if (op == "scaled_extent") return Sizes{floored(s.sizes("extent")[0] * s.attrs.real("factor"))};
  for (const auto& [name, sizes] : s.deferred) {
    if (!std::ranges::all_of(sizes, [](Size n) { return n.now == n.capacity; })) return {};
  }
  if (op == "iota" && s.outputs[0].rank() == 1) {
    Ints counted(s.outputs[0].size());
    std::iota(counted.begin(), counted.end(), 0);
    return Sizes(counted.begin(), counted.end());
  }
  if (s.inputs.empty() || !std::ranges::all_of(s.inputs, [](auto& x) { return !!x.numbers; })) {
    return {};
  }
  if (s.node.op->traits & kElementwise) return elementwise(s);
  if (is_one_of(op, {"reshape", "expand_dims", "squeeze", "stop_gradient"})) return s[0].numbers;
  if (op == "check") {
    if (std::ranges::any_of(*s[1].numbers, &Size::now)) return {};
    for (const Size bad : *s[1].numbers) require(1 - bad);
    return s[0].numbers;
  }
  if (op == "sum") return reduced(s, "add");
  if (op == "prod") return reduced(s, "multiply");
  if (op == "max" || op == "any") return reduced(s, "maximum");
  if (op == "min" || op == "all") return reduced(s, "minimum");
  if (is_one_of(op, {"select", "index", "slice", "index_update", "concatenate", "stack", "flip",
                     "tile", "transpose", "move_axes", "broadcast_to", "broadcast_like"})) {
    return moved(s, [](size_t) { return false; });
  }
  if (is_one_of(op, {"take", "take_along_axis", "gather_nd", "dynamic_slice"})) {
    return moved(s, [](size_t input) { return input > 0; });
  }
  return {};
}

}  // namespace mg::bounded
