#include "cuda/ops/linalg_stacks.h"

#include <cmath>

namespace mg::cuda::linalg {
namespace {

void add_conversion(Planner& planner, const char* entry, const Stack& to, const Stack& from,
                    std::string_view value, const Scaling& scaling, Ref notes = {}) {
  Source source = source_for(to.dtype);
  source.type("To", to.dtype).type("From", from.dtype).line("#define VALUE ", value);
  source.number("kCount", to.count).number("kRows", to.rows).number("kColumns", to.columns);
  source.number("kRowStep", to.is_in_column_order ? 1 : to.columns);
  source.number("kColumnStep", to.is_in_column_order ? to.rows : 1);
  source.number("kFromSize", from.rows * from.columns).number("kFromColumns", from.columns);
  source.number("kFromRowStep", from.is_in_column_order ? 1 : from.columns);
  source.number("kFromColumnStep", from.is_in_column_order ? from.rows : 1);
  source.number("kScalesColumns", scaling.by_column).number("kSlack", scaling.slack);
  source.number("kDropsInfinite", scaling.drops_infinite);
  planner.add_kernel(source.include("reduction").include("linalg_convert"), entry,
                     Grid::covering(to.size()), {to.start, from.start, scaling.exponents, notes});
}

}  // namespace

Stack Stack::of_matrices(const Operand& operand) {
  const TensorType& type = operand.type;
  const int64_t rows = type.shape[type.rank() - 2], columns = type.shape.back();
  return {operand.start, type.dtype, type.size() / rows / columns, rows, columns};
}

Stack Stack::of_vectors(const Operand& operand) {
  const TensorType& type = operand.type;
  return {operand.start, type.dtype, type.size() / type.shape.back(), type.shape.back(), 1};
}

Stack Stack::make(Planner& planner, DType dtype, int64_t count, int64_t rows, int64_t columns) {
  return {planner.workspace(count * rows * columns * itemsize(dtype)),
          dtype,
          count,
          rows,
          columns,
          true};
}

bool suits_batches(const Stack& a) {
  constexpr double kOrderPerMatrix = 32;
  return a.count > 1 && a.count * kOrderPerMatrix >= std::cbrt(a.work());
}

Source source_for(DType dtype) {
  Source source;
  source.type("Real", DType::Float64).include("complex").type("Part", real_type(dtype));
  return source.type("Number", is_complex(dtype) ? DType::Complex128 : DType::Float64)
      .include("linalg");
}

Batched addresses_of(Planner& planner, const Stack& stack) {
  const Ref list = planner.workspace(stack.count * sizeof(Address));
  planner.add_kernel(
      source_for(DType::Float64), "list_addresses", Grid::covering(stack.count),
      {list, stack.start, Ref::number(stack.matrix_bytes()), Ref::number(stack.count)});
  return {list, sizeof(Address)};
}

void convert(Planner& planner, const Stack& to, const Stack& from, std::string_view value,
             Ref notes) {
  add_conversion(planner, "convert", to, from, value, {}, notes);
}

Stack in_column_order(Planner& planner, const Stack& from, std::string_view value) {
  const Stack copy = Stack::make(planner, from.dtype, from.count, from.rows, from.columns);
  convert(planner, copy, from, value);
  return copy;
}

void Scaling::normalise(Planner& planner, const Stack& to, const Stack& from,
                        std::string_view value) {
  const size_t nbytes = to.count * (by_column ? to.columns : 1) * sizeof(int32_t);
  exponents = planner.workspace(nbytes);
  planner.add_clear(exponents, nbytes);
  for (const char* entry : {"measure", "normalise"})
    add_conversion(planner, entry, to, from, value, *this);
}

void Scaling::restore(Planner& planner, const Stack& to, const Stack& from,
                      std::string_view value) const {
  add_conversion(planner, "convert", to, from, value, *this);
}

}  // namespace mg::cuda::linalg
