// Products with matrices of 4 or 8 bits, which stay packed.
#include "ops/products_quantized.h"

#include <algorithm>
#include <numeric>

#include "cuda/loops/loop_shapes.h"
#include "cuda/ops/products_vector.h"

namespace mg::cuda {
namespace {

// With more rows, it is quicker to unpack the matrix for the tensor cores.
constexpr int64_t kMostPackedRows = 16;
constexpr int64_t kMostUnpackedBytes = 32 << 20;  // at a time

struct Quantized {
  explicit Quantized(const Job& given) : job(given) {
    for (size_t i = 1; i <= 3; ++i) {
      const bool is_aligned =
          i >= job.inputs.size() || job.inputs[i].start.alignment() == kVectorBytes;
      parts.push_back(i >= job.inputs.size() ? Ref{}
                      : is_aligned           ? job.inputs[i].start
                                             : contiguous_copy(job.planner, job.inputs[i]).start);
    }
  }

  void define(Source& source) const {
    source.number("kBits", bits).number("kGroupSize", group_size).number("kWords", words);
    source.number("kSignBits", is_signed(job.inputs[1].type.dtype) ? sign_bits(bits) : 0);
    source.number("kHasZeroPoints", job.inputs.size() > 3).include("products_quantized");
  }

  const Job& job;
  const int64_t rows = job.inputs[0].type.shape[0], depth = job.inputs[0].type.shape[1];
  const int64_t columns = job.outputs[0].type.shape[1];
  const int64_t bits = job.node.attrs.integer("bits"),
                group_size = job.node.attrs.integer("group_size");
  const int64_t words = std::gcd<int64_t>(group_size * bits / kWordBits, 4);  // in an item
  const int64_t items = depth * bits / kWordBits / words;
  std::vector<Ref> parts;
};

// A block for each panel.
void add_packed(const Quantized& matrix, Ref x) {
  const int64_t held = matrix.rows > 2 ? 1 : 2;
  const int64_t panels = divide_up(matrix.columns, kQuantizedPanel);
  const int64_t most =
      matrix.rows == 1 && panels < 2 * matrix.job.planner.gpu.processor_count ? 128 : 64;
  const int64_t down = std::clamp<int64_t>(power_of_two(divide_up(matrix.items, held)), 8, most);
  add_vector_product(matrix.job, x, matrix.depth, matrix.parts,
                     {4, kQuantizedPanel / 4, down, held},
                     [&](Source& source) { matrix.define(source); });
}

void add_unpacked(const Quantized& matrix, Ref x) {
  const Job& job = matrix.job;
  const DType dtype = job.outputs[0].type.dtype;
  const int64_t column_bytes = matrix.depth * itemsize(dtype);
  const int64_t pieces = divide_up(matrix.columns * column_bytes, kMostUnpackedBytes);
  const int64_t piece =
      round_up(divide_up(matrix.columns, pieces), pieces > 1 ? 256 : kQuantizedPanel);
  const Ref weights = job.planner.workspace(piece * column_bytes);
  Source source;
  source.type("X", dtype)
      .number("kDepth", matrix.depth)

      .include("streaming");
  matrix.define(source);
  source.include("products_unpack");
  for (int64_t first = 0; first < matrix.columns; first += piece) {
    const int64_t count = std::min(piece, matrix.columns - first);
    std::vector<Ref> arguments = {weights, Ref::number(first), Ref::number(count)};
    arguments.insert(arguments.end(), matrix.parts.begin(), matrix.parts.end());
    job.planner.add_kernel(
        source, "unpack",
        Grid::covering(round_up(count, kQuantizedPanel) / 4 * matrix.items).early(),
        std::move(arguments));
    add_plain_gemm(job, {.dtype = dtype,
                         .batch = 1,
                         .m = matrix.rows,
                         .n = count,
                         .k = matrix.depth,
                         .a = {x, false, matrix.depth},
                         .b = {weights, true, matrix.depth},
                         .out = job.outputs[0].start + first * itemsize(dtype),
                         .out_leading = matrix.columns});
  }
}

}  // namespace

void add_quantized_matmul(const Job& job) {
  const Quantized matrix(job);
  const Operand& x = job.inputs[0];
  const Ref start =
      x.start.alignment() == kVectorBytes ? x.start : contiguous_copy(job.planner, x).start;
  matrix.rows <= kMostPackedRows ? add_packed(matrix, start) : add_unpacked(matrix, start);
}

void add_byte_matmul(const Job& job) {
  const Operand &a = job.inputs[0], &b = job.inputs[1];
  const int64_t rows = a.type.shape[0], depth = a.type.shape[1], columns = b.type.shape[1];
  const Ref out = job.outputs[0].start;
  if (add_dense_vector_product(job, {b.type.dtype,
                                     1,
                                     rows,
                                     columns,
                                     depth,
                                     {a.start, false, depth},
                                     {b.start, false, columns},
                                     out}))
    return;
  const auto blocks = [&](int64_t side) {
    return divide_up(rows, side) * divide_up(columns, side);
  };
  const int64_t side = blocks(128) >= job.planner.gpu.processor_count ? 128 : 64;
  const auto is_aligned = [](const Operand& x) {
    return std::gcd(x.start.alignment(), x.type.shape[1]) == kVectorBytes;
  };
  Source source;
  source.number("kRows", rows)
      .number("kDepth", depth)
      .number("kColumns", columns)
      .number("kSide", side);
  source.number("kIsLeftAligned", is_aligned(a)).number("kIsRightAligned", is_aligned(b));
  source.include_tensor_cores(DType::Float16).include("products_bytes");
  job.planner.add_kernel(source, "byte_product", Grid::of_blocks(blocks(side), 128).early(),
                         {out, a.start, b.start});
}

}  // namespace mg::cuda
