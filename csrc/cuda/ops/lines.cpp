#include "cuda/ops/lines.h"

namespace mg::cuda {

Lines lines_of(const Job& job, size_t input) {
  const Shape& shape = job.inputs[input].type.shape;
  const auto axis = shape.begin() + job.node.attrs.integer("axis");
  return {element_count({shape.begin(), axis}), *axis, element_count({axis + 1, shape.end()})};
}

std::string_view reduction_for(std::string_view combine) {
  if (combine == "add") return "reduce_sum";
  return combine == "multiply" ? "reduce_prod" : combine == "minimum" ? "reduce_min" : "reduce_max";
}

}  // namespace mg::cuda
