// Arithmetic on the extents of feeds, which the host does again for each run.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "graph/types.h"

namespace mg {

class Formulas;

// A number, or a formula of symbols. A truth is 0 or 1.
struct Size {
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Size(Number fixed) : now(double(fixed)), capacity(now) {}

  bool is_fixed() const { return !formulas; }
  double in(const std::vector<double>& values) const { return is_fixed() ? now : values[id]; }

  // Its value for the feeds that are being planned for, and with every symbol at its capacity.
  double now, capacity;
  Formulas* formulas = nullptr;  // only while they are being written
  uint32_t id = 0;
};
using Sizes = std::vector<Size>;

// Nothing is simplified. What a plan takes for granted is a guard, which each run checks.
class Formulas {
 public:
  enum class Kind { Symbol, Number, Add, Multiply, Divide, Floor, Root, Single, Less, Equal, Pick };

  Size symbol(size_t index, double now, double capacity);
  static Size apply(Kind kind, Size a, Size b = 0, Size c = 0);
  void add_guard(Size truth) { steps_[truth.id].is_guard = true; }
  // The value of every formula, unless a guard fails.
  std::optional<std::vector<double>> evaluate(const std::vector<double>& symbols) const;

 private:
  struct Step {
    Kind kind;
    std::array<uint32_t, 3> operands;
    double number;
    bool is_guard = false;
  };
  uint32_t add(const Step& step);

  std::vector<Step> steps_;
  std::map<std::tuple<Kind, std::array<uint32_t, 3>, uint64_t>, uint32_t> ids_;
};

namespace bounded {

constexpr double kLargestExact = 0x1p53 - 1;

Size operator+(Size a, Size b);
Size operator-(Size a, Size b);
Size operator*(Size a, Size b);
Size operator/(Size a, Size b);
Size operator<(Size a, Size b);
inline Size operator<=(Size a, Size b) { return 1 - (b < a); }
Size equals(Size a, Size b);
Size pick(Size truth, Size yes, Size no);
Size floored(Size x);
inline Size ceiled(Size x) { return floored(x * -1) * -1; }
inline Size smaller(Size a, Size b) { return pick(b < a, b, a); }
inline Size larger(Size a, Size b) { return pick(a < b, b, a); }
Size product(const Sizes& sizes);

// These give up on padding unless it is so now, and guard that it stays so.
void expect(bool holds, std::string_view otherwise);
void require(Size truth);
Size same(Size a, Size b);
int64_t fixed(Size x);

// x, as a plain number if its capacity is its value.
Size fixed_if_steady(Size x);
// The same for an extent. One that varies is never 0 or 1, which ops treat apart.
Size settled(Size extent);

}  // namespace bounded
}  // namespace mg
