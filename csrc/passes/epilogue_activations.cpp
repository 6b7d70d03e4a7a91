#include "passes/epilogue_activations.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/constant.h"
#include "graph/op.h"

namespace mg {
namespace {

// Each reader walks from a value towards the operand, and lists the nodes that it passes.
class Finder {
 public:
  Finder(const Graph& graph, uint32_t end, const std::vector<uint32_t>& uses,
         const std::function<bool(Value)>& is_operand)
      : graph_(graph), end_{end, 0}, uses_(uses), is_operand_(is_operand) {}

  std::optional<FoundActivation> find() {
    for (const auto read : {&Finder::function, &Finder::gated, &Finder::ramp, &Finder::leaky,
                            &Finder::scaled_columns}) {
      found_ = {};
      passed_.clear();
      if ((this->*read)() && is_operand_(found_.operand) && is_closed()) return found_;
    }
    return {};
  }

 private:
  // The node that makes `x`, if it is that op and comes after the operand.
  const Node* made_by(Value x, std::string_view op) const {
    const Node& node = graph_.producer(x);
    const bool fits = node.is(op) && node.outputs[0].shape == graph_.type(end_).shape;
    return fits && (x == end_ || !is_operand_(x)) ? &node : nullptr;
  }

  void pass(Value x) {
    if (std::find(passed_.begin(), passed_.end(), x) == passed_.end()) passed_.push_back(x);
  }

  bool is_closed() {
    if (graph_.type(found_.operand) != graph_.type(end_)) return false;
    const auto is_private = [&](Value x) {
      uint32_t count = 0;
      for (Value user : passed_) {
        const Values& inputs = graph_.producer(user).inputs;
        count += std::count(inputs.begin(), inputs.end(), x);
      }
      return x == end_ || count == uses_[x.node];
    };
    found_.shares_operand = !is_private(found_.operand);
    return std::all_of(passed_.begin(), passed_.end(), is_private);
  }

  // The elements of a constant of float32 or float64, or else none.
  std::vector<double> numbers(Value x) const {
    const TensorType& type = graph_.type(x);
    const ConstantPtr constant = constant_of(graph_, x);
    const auto read = [&]<class T>(T) {
      const Bytes bytes = constant->bytes();
      const T* first = reinterpret_cast<const T*>(bytes.get());
      return std::vector<double>(first, first + type.size());
    };
    if (constant && type.dtype == DType::Float32) return read(0.f);
    return constant && type.dtype == DType::Float64 ? read(0.0) : std::vector<double>{};
  }

  // NaN unless `x` is one such number.
  double number(Value x) const {
    const auto values = graph_.type(x).size() == 1 ? numbers(x) : std::vector<double>{};
    return values.empty() ? NAN : values[0];
  }

  bool is_finite(Value x) const {
    const std::vector<double> values = numbers(x);
    return !values.empty() &&
           std::all_of(values.begin(), values.end(), [](double v) { return std::isfinite(v); });
  }

  // If `x` is `op` of something and a number, moves to that something.
  bool peel(Value& x, std::string_view op, double& value) {
    const Node* node = made_by(x, op);
    const bool commutes = op != "divide";
    for (size_t i = commutes ? 0 : 1; node && i < 2; ++i) {
      if (std::isnan(number(node->inputs[i]))) continue;
      value = number(node->inputs[i]);
      pass(std::exchange(x, node->inputs[1 - i]));
      return true;
    }
    return false;
  }

  // A divisor's reciprocal must be a normal float32.
  bool peel_factor(Value& x, double& factor) {
    if (peel(x, "multiply", factor)) return true;
    const Node* node = made_by(x, "divide");
    const double size = node ? std::abs(number(node->inputs[1])) : 0;
    if (!(size > 0x1p-100 && size < 0x1p100) || !peel(x, "divide", factor)) return false;
    factor = 1 / factor;
    return true;
  }

  // The two sides of a < b or a <= b.
  const Values* ordered(Value condition) {
    const Node* node = made_by(condition, "less");
    if (!node) node = made_by(condition, "less_equal");
    if (node) pass(condition);
    return node ? &node->inputs : nullptr;
  }

  // where(a <= low, low, where(high <= a, high, a))
  bool peel_choices(Value& x, Ramp& ramp) {
    const Node* outer = made_by(x, "where");
    const Node* inner = outer ? made_by(outer->inputs[2], "where") : nullptr;
    if (!inner) return false;
    const Values *below = ordered(outer->inputs[0]), *above = ordered(inner->inputs[0]);
    const Value a = inner->inputs[2];
    if (!below || !above || (*below)[0] != a || (*above)[1] != a) return false;
    ramp.low = number(outer->inputs[1]);
    ramp.high = number(inner->inputs[1]);
    pass(outer->inputs[2]);
    pass(std::exchange(x, a));
    return number((*below)[1]) == ramp.low && number((*above)[0]) == ramp.high;
  }

  bool peel_lower_bound(Value& x, Ramp& ramp) {
    const Node* relu = made_by(x, "relu");
    if (!relu) return peel(x, "maximum", ramp.low);
    ramp.low = 0;
    pass(std::exchange(x, relu->inputs[0]));
    return true;
  }

  bool peel_ramp(Value& x, Ramp& ramp) {
    peel_factor(x, ramp.scale);
    peel(x, "add", ramp.shift);
    if (made_by(x, "where")) {
      if (!peel_choices(x, ramp)) return false;
    } else {
      const bool has_lower = peel_lower_bound(x, ramp);
      peel(x, "minimum", ramp.high);
      if (!has_lower) peel_lower_bound(x, ramp);
    }
    peel(x, "add", ramp.offset);
    peel_factor(x, ramp.slope);
    return ramp.low <= ramp.high;
  }

  bool function() {
    const Node& node = graph_.producer(end_);
    if (node.inputs.size() != 1 || !node.attrs.all().empty()) return false;
    pass(end_);
    found_ = {std::string(node.name()), node.inputs[0]};
    return true;
  }

  bool ramp() {
    Ramp& ramp = found_.ramp;
    if (!peel_ramp(found_.operand = end_, ramp) || passed_.empty()) return false;
    const bool only_bounds = std::none_of(passed_.begin(), passed_.end(), [&](Value x) {
      const Node& node = graph_.producer(x);
      return node.is("add") || node.is("multiply") || node.is("divide");
    });
    found_.name = only_bounds ? "clip" : "ramp";
    return true;
  }

  // x * sigmoid(x * slope), or x * ramp(x), which may be scaled afterwards instead.
  bool gated() {
    Value x = end_;
    double factor = 1;
    const bool is_scaled = peel_factor(x, factor);
    const Node* product = made_by(x, "multiply");
    if (!product) return false;
    pass(x);
    const size_t side = is_operand_(product->inputs[0]) ? 0 : 1;
    found_.operand = product->inputs[side];
    Value gate = product->inputs[1 - side];
    if (const Node* sigmoid = made_by(gate, "sigmoid")) {
      pass(gate);
      gate = sigmoid->inputs[0];
      found_.name = peel(gate, "multiply", found_.ramp.slope) ? "quick_gelu" : "silu";
      return !is_scaled && gate == found_.operand;
    }
    Ramp& ramp = found_.ramp;
    if (!peel_ramp(gate, ramp) || gate != found_.operand) return false;
    if (is_scaled && (ramp.scale != 1 || !(std::abs(factor) > 0x1p-8 && std::abs(factor) <= 1)))
      return false;
    ramp.scale *= factor;
    found_.name = "gated_ramp";
    return std::isfinite(ramp.low) && std::isfinite(ramp.high);
  }

  // If `x` is the operand times something, sets both.
  bool read_product(Value x, Value& factor) {
    const Node* product = made_by(x, "multiply");
    if (!product) return false;
    pass(x);
    const size_t side = is_operand_(product->inputs[0]) ? 0 : 1;
    found_.operand = product->inputs[side];
    factor = product->inputs[1 - side];
    return factor != found_.operand;
  }

  // where(0 < x, x, x * slope) or where(x < 0, x * slope, x)
  bool leaky() {
    const Node* choice = made_by(end_, "where");
    const Values* sides = choice ? ordered(choice->inputs[0]) : nullptr;
    if (!sides) return false;
    pass(end_);
    const size_t zero = number((*sides)[0]) == 0 ? 0 : 1;
    Value slope;
    if (number((*sides)[zero]) != 0 || !read_product(choice->inputs[2 - zero], slope)) return false;
    if ((*sides)[1 - zero] != found_.operand || choice->inputs[1 + zero] != found_.operand)
      return false;
    found_.ramp.slope = number(slope);
    found_.name = std::isnan(found_.ramp.slope) ? "prelu" : "leaky_relu";
    // The forms differ at 0, where a slope that is not finite would make a NaN.
    const bool keeps_zero = graph_.producer(choice->inputs[0]).is("less") == (zero == 1);
    if (found_.name == "prelu") return takes_factors(slope) && (keeps_zero || is_finite(slope));
    return std::isfinite(found_.ramp.slope);
  }

  bool scaled_columns() {
    Value factors;
    found_.name = "scale";
    return read_product(end_, factors) && takes_factors(factors);
  }

  bool takes_factors(Value factors) {
    found_.factors = factors;
    return is_row_of(graph_.type(factors), graph_.type(end_));
  }

  const Graph& graph_;
  const Value end_;
  const std::vector<uint32_t>& uses_;
  const std::function<bool(Value)>& is_operand_;
  FoundActivation found_;
  Values passed_;
};

}  // namespace

bool is_row_of(const TensorType& type, const TensorType& result) {
  return type.rank() > 0 && type.size() == type.shape.back() && type.size() == result.shape.back();
}

std::optional<FoundActivation> find_activation(const Graph& graph, uint32_t node,
                                               const std::vector<uint32_t>& uses,
                                               const std::function<bool(Value)>& is_operand) {
  return Finder(graph, node, uses, is_operand).find();
}

}  // namespace mg
