#include "passes/bounded.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/bounded/padder.h"

namespace mg {

std::vector<double> symbols_of(const Program& program, const std::vector<Argument>& arguments) {
  std::vector<double> symbols;
  for (size_t i = 0; i < program.feed_count; ++i) {
    const auto& [type, value] = arguments[i];
    symbols.push_back(double(type.rank()));
    symbols.insert(symbols.end(), type.shape.begin(), type.shape.end());
    if (!value) continue;
    const auto numbers = bounded::numbers_in(*value);
    if (!numbers) return {};
    for (const Size number : *numbers) {
      if (!(std::abs(number.now) <= bounded::kLargestExact)) return {};
      symbols.push_back(number.now);
    }
  }
  return symbols;
}

std::optional<Fit> Bounds::fit(const std::vector<double>& symbols) const {
  if (symbols.size() != ranges.size()) return {};
  for (size_t i = 0; i < symbols.size(); ++i) {
    const Range& range = ranges[i];
    const double least = range.now == range.capacity ? range.now : 0;
    if (symbols[i] < least || symbols[i] > range.capacity || symbols[i] != symbols[range.same_as] ||
        std::signbit(symbols[i]) != std::signbit(range.now)) {
      return {};
    }
  }
  const auto values = formulas.evaluate(symbols);
  if (!values) return {};
  Fit fit{std::vector<int32_t>(bounded::kMaxLengths), {}};
  for (size_t i = 0; i < lengths.size(); ++i) {
    const double value = lengths[i].first.in(*values);
    fit.lengths[i] =
        is_float(lengths[i].second) ? std::bit_cast<int32_t>(float(value)) : int32_t(value);
  }
  for (const std::vector<Size>& extents : targets) {
    Shape& shape = fit.targets.emplace_back();
    for (const Size extent : extents) shape.push_back(int64_t(extent.in(*values)));
  }
  for (const auto& [id, cost] : costs) {
    const auto& [elements, each] = cost;
    fit.work += each * elements.in(*values);
    fit.waste += each * (elements.capacity - elements.in(*values));
  }
  return fit;
}

PaddedProgram pad_program(const Program& program, const std::vector<Argument>& arguments,
                          std::vector<Range> ranges) {
  using namespace bounded;
  PaddedProgram padded{
      {Graph(), program.feed_count + 1, program.target_count, program.variables, program.assigned,
       program.is_used, std::vector<bool>(program.is_size.size() + 1)},
      {std::move(ranges), {}, {}, {}}};
  Bounds& bounds = padded.bounds;
  padded.program.is_used.insert(padded.program.is_used.begin() + program.feed_count, true);

  size_t next = 0;
  const auto symbol = [&] {
    const Range& range = bounds.ranges.at(next++);
    return range.capacity == range.now
               ? Size(range.now)
               : bounds.formulas.symbol(range.same_as, range.now, range.capacity);
  };
  Padder p(bounds, padded.program.graph);
  std::vector<Padded> parameters;
  for (size_t i = 0; i <= arguments.size(); ++i) {
    if (i == program.feed_count) p.declare_lengths();
    if (i == arguments.size()) break;
    const TensorType& type = arguments[i].type;
    Padded x{type.dtype, Sizes(type.shape.begin(), type.shape.end())};
    if (i < program.feed_count) {
      symbol();
      for (Size& extent : x.extents) extent = settled(symbol());
    }
    if (arguments[i].value) {
      expect(!x.is_padded(), "a size depends on a feed whose own shape varies");
      x.numbers.emplace();
      for (int64_t n = 0; n < type.size(); ++n) x.numbers->push_back(symbol());
    }
    x.is_flat = x.is_padded();
    const Shape shape = x.is_flat ? Shape{element_count(x.capacity())} : type.shape;
    check_limits("a padded feed", {type.dtype, shape});
    const OriginPtr origin = program.graph.producer(program.graph.parameters[i]).origin;
    x.value = p.graph.add_parameter({type.dtype, shape}, origin);
    if (x.has_fixed_numbers()) x.value.reset();
    parameters.push_back(std::move(x));
  }

  const std::vector<Padded> results = p.walk(program.graph, parameters, false);
  for (size_t i = 0; i < results.size(); ++i) {
    const Padded& x = results[i];
    p.graph.results.push_back(x.is_padded() ? compacted(p, x) : p.value(x));
    if (i < program.target_count) bounds.targets.push_back(x.extents);
  }
  p.graph = p.graph.pruned();
  return padded;
}

}  // namespace mg
