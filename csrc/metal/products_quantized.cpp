// MPSGraph's own `dequantize` of blocks has no reported run (B136), so this is our own source.
#include "metal/products_quantized.h"

#include "graph/rounding.h"
#include "ops/products_quantized.h"

namespace mg::metal {
namespace {

constexpr int64_t kMostRowsAtOnce = 4;
constexpr size_t kThreads = 256;

// A threadgroup takes a panel of 16 columns, and ROWS rows. Its threads read 16 neighbouring lines
// of the panel at a time, and add up their sums at the end.
constexpr const char* kSource = R"(
    uint2 group [[threadgroup_position_in_grid]], uint own [[thread_index_in_threadgroup]]) {
  threadgroup float partial[ROWS * 256];
  const uint rows = uint(table[0]), columns = uint(table[1]), groups = uint(table[2]);
  const uint per_word = 32 / BITS, mask = (1u << BITS) - 1, lines = groups * LINES_IN_GROUP;
  const uint lane = own % 16, panel = group.x, first_row = group.y * ROWS;
  float sums[ROWS];
  for (uint r = 0; r < ROWS; ++r) sums[r] = 0.0f;
  for (uint line = own / 16; line < lines; line += 16) {
    const uint g = line / LINES_IN_GROUP;
    const uint word = levels[(panel * lines + line) * 16 + lane] ^ FLIP;
    const float scale = scales[(panel * groups + g) * 16 + lane];
#if HAS_ZERO_POINTS
    const uint zero_lines = (groups + per_word - 1) / per_word;
    const uint zeros = zero_points[(panel * zero_lines + g / per_word) * 16 + lane] ^ FLIP;
    const float zero = float((zeros >> (g % per_word * BITS)) & mask);
#else
    const float zero = float(1u << (BITS - 1));
#endif
    for (uint field = 0; field < per_word; ++field) {
      const float weight = (float((word >> (field * BITS)) & mask) - zero) * scale;
      for (uint r = 0; r < ROWS; ++r) {
        const uint row = min(first_row + r, rows - 1);
        sums[r] = fma(x[(row * lines + line) * per_word + field], weight, sums[r]);
      }
    }
  }
  for (uint r = 0; r < ROWS; ++r) partial[r * 256 + own] = sums[r];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const uint r = own / 16, column = panel * 16 + lane;
  if (r >= ROWS || first_row + r >= rows || column >= columns) return;
  float total = 0.0f;
  for (uint part = 0; part < 16; ++part) total += partial[r * 256 + part * 16 + lane];
  result[(first_row + r) * columns + column] = total;
}
)";

}  // namespace

KernelLaunch quantized_matmul_launch(const Graph& graph) {
  const Node& node = graph.producer(graph.results[0]);
  const int64_t rows = node.outputs[0].shape[0], columns = node.outputs[0].shape[1];
  const int64_t bits = node.attrs.integer("bits"), at_once = rows == 1 ? 1 : kMostRowsAtOnce;
  const bool has_zero_points = node.inputs.size() > 3;
  const uint32_t flip = is_signed(graph.type(node.inputs[1]).dtype) ? sign_bits(bits) : 0;

  std::string source =
      text("#include <metal_stdlib>\nusing namespace metal;\n#define BITS ", bits,
           "\n#define ROWS ", at_once, "\n#define FLIP ", flip, "u\n#define LINES_IN_GROUP ",
           node.attrs.integer("group_size") * bits / kWordBits, "\n#define HAS_ZERO_POINTS ",
           int{has_zero_points}, "\nkernel void quantized_matmul(");
  std::vector<const char*> buffers = {"const device float* x", "const device uint* levels",
                                      "const device float* scales"};
  if (has_zero_points) buffers.push_back("const device uint* zero_points");
  buffers.insert(buffers.end(), {"device float* result", "constant long* table"});
  for (size_t i = 0; i < buffers.size(); ++i) source += text(buffers[i], " [[buffer(", i, ")]], ");
  const Shape& scales = graph.type(node.inputs[2]).shape;
  return {.source = source + kSource,
          .entry = "quantized_matmul",
          .table = {rows, columns, scales[1]},
          .grid = {size_t(scales[0]) * kThreads, size_t(divide_up(rows, at_once)), 1},
          .threadgroup = {kThreads, 1, 1}};
}

}  // namespace mg::metal
