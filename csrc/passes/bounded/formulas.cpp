#include "passes/bounded/formulas.h"

#include <bit>
#include <cmath>

namespace mg {
namespace {

using Kind = Formulas::Kind;

double compute(Kind kind, double a, double b, double c) {
  switch (kind) {
    case Kind::Add: return a + b;
    case Kind::Multiply: return a * b;
    case Kind::Divide: return a / b;
    case Kind::Floor: return std::floor(a);
    case Kind::Root: return std::sqrt(a);
    case Kind::Single: return float(a);
    case Kind::Less: return a < b;
    case Kind::Equal: return a == b;
    case Kind::Pick: return a != 0 ? b : c;
    case Kind::Symbol:
    case Kind::Number: break;
  }
  return a;
}

}  // namespace

uint32_t Formulas::add(const Step& step) {
  const auto [entry, is_new] = ids_.emplace(
      std::tuple(step.kind, step.operands, std::bit_cast<uint64_t>(step.number)), steps_.size());
  if (is_new) steps_.push_back(step);
  return entry->second;
}

Size Formulas::symbol(size_t index, double now, double capacity) {
  Size made = now;
  made.capacity = capacity;
  made.formulas = this;
  made.id = add({Kind::Symbol, {}, double(index)});
  return made;
}

Size Formulas::apply(Kind kind, Size a, Size b, Size c) {
  Size made = compute(kind, a.now, b.now, c.now);
  made.capacity = compute(kind, a.capacity, b.capacity, c.capacity);
  made.formulas = a.formulas ? a.formulas : b.formulas ? b.formulas : c.formulas;
  if (made.is_fixed()) return made;
  const auto id = [&](Size x) {
    return x.is_fixed() ? made.formulas->add({Kind::Number, {}, x.now}) : x.id;
  };
  made.id = made.formulas->add({kind, {id(a), id(b), id(c)}, 0});
  return made;
}

std::optional<std::vector<double>> Formulas::evaluate(const std::vector<double>& symbols) const {
  std::vector<double> values(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto& [kind, operands, number, is_guard] = steps_[i];
    values[i] = kind == Kind::Symbol ? symbols[size_t(number)]
                : kind == Kind::Number
                    ? number
                    : compute(kind, values[operands[0]], values[operands[1]], values[operands[2]]);
    if (is_guard && values[i] != 1) return {};
  }
  return values;
}

namespace bounded {

Size operator+(Size a, Size b) { return Formulas::apply(Kind::Add, a, b); }
Size operator-(Size a, Size b) { return a + b * -1; }
Size operator*(Size a, Size b) {
  if (a.is_fixed()) std::swap(a, b);
  return b.is_fixed() && b.now == 1 ? a : Formulas::apply(Kind::Multiply, a, b);
}
Size operator/(Size a, Size b) { return Formulas::apply(Kind::Divide, a, b); }
Size operator<(Size a, Size b) { return Formulas::apply(Kind::Less, a, b); }
Size equals(Size a, Size b) { return Formulas::apply(Kind::Equal, a, b); }
Size floored(Size x) { return Formulas::apply(Kind::Floor, x); }

Size pick(Size truth, Size yes, Size no) {
  if (truth.is_fixed()) return truth.now != 0 ? yes : no;
  return Formulas::apply(Kind::Pick, truth, yes, no);
}

Size product(const Sizes& sizes) {
  Size total = 1;
  for (const Size size : sizes) total = total * size;
  return total;
}

void expect(bool holds, std::string_view otherwise) {
  if (!holds) fail(ErrorKind::NotImplemented, otherwise);
}

void require(Size truth) {
  expect(truth.now == 1, "a size is out of the range that it is padded for");
  if (!truth.is_fixed()) truth.formulas->add_guard(truth);
}

Size same(Size a, Size b) {
  expect(a.capacity == b.capacity, "sizes that must be equal have different capacities");
  require(equals(a, b));
  return b.is_fixed() || (!a.is_fixed() && b.id < a.id) ? b : a;
}

int64_t fixed(Size x) {
  expect(x.now == x.capacity, "it cannot be padded along that axis");
  require(equals(x, x.now));
  return std::abs(x.now) <= kLargestExact ? int64_t(x.now) : x.now < 0 ? -INT64_MAX : INT64_MAX;
}

Size fixed_if_steady(Size x) { return x.now == x.capacity ? Size(fixed(x)) : x; }

Size settled(Size extent) {
  extent = fixed_if_steady(extent);
  if (extent.is_fixed()) return extent;
  require(1 < extent);
  require(extent <= extent.capacity);
  return extent;
}

}  // namespace bounded
}  // namespace mg
