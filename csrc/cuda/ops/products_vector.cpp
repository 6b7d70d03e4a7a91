#include "cuda/ops/products_vector.h"

#include <algorithm>

#include "cuda/loops/loop_shapes.h"

namespace mg::cuda {
namespace {

constexpr int64_t kVectorsInFlight = 8;    // in each thread
constexpr int64_t kResidentThreads = 512;  // which bounds the registers of each
constexpr int64_t kShallowest = 128;

// Neighbouring threads read neighbouring vectors of one column.
VectorShare share_of_columns(int64_t vectors) {
  const int64_t own = 2, held = kVectorsInFlight / own;
  const int64_t down =
      std::clamp<int64_t>(power_of_two(divide_up(vectors, held)), 32, kBlockThreads);
  return {own, kBlockThreads / down, down, std::min(held, divide_up(vectors, down)), true};
}

// A block takes the widest strip that leaves most multiprocessors one, and at least a sector.
VectorShare share_of_rows(const Gpu& gpu, const Gemm& gemm, int64_t in_vector) {
  const int64_t threads = gemm.m * in_vector > 16 ? kBlockThreads : 2 * kBlockThreads;
  int64_t across = gemm.m * in_vector > 32 ? 8 : 32;
  while (across > 2 && 10 * gemm.n < 7 * gpu.processor_count * across * in_vector) across /= 2;
  const int64_t down = std::min(threads / across, power_of_two(gemm.k) / 4);
  // With the registers for twice as many, two blocks cannot crowd one multiprocessor.
  const int64_t held = gemm.m == 1 && in_vector == 8 ? 2 * kVectorsInFlight : kVectorsInFlight;
  return {in_vector, across, down, std::min(held, divide_up(gemm.k, down))};
}

}  // namespace

void add_vector_product(const Job& job, Ref x, int64_t row_stride, const std::vector<Ref>& matrix,
                        VectorShare share, const std::function<void(Source&)>& define_matrix) {
  const TensorType& result = job.outputs[0].type;
  const int64_t columns = result.shape.back(), rows = result.size() / columns;
  const int64_t row_blocks = divide_up(rows, kMostVectorRows);
  const bool is_constant =
      std::all_of(matrix.begin(), matrix.end(), std::mem_fn(&Ref::is_constant));
  std::vector<Ref> arguments = {x};
  arguments.insert(arguments.end(), matrix.begin(), matrix.end());
  Source source = begin_with_epilogue(job, {1, 1}, arguments);
  source.type("X", job.inputs[0].type.dtype).number("kDepth", job.inputs[0].type.shape.back());
  source.number("kAllRows", rows).number("kRows", divide_up(rows, row_blocks));
  source.number("kRowStride", row_stride).number("kAllColumns", columns).number("kOwn", share.own);
  source.number("kAcross", share.across).number("kDown", share.down).number("kHeld", share.held);
  source.number("kIsDownFirst", share.is_down_first).number("kIsConstant", is_constant);
  source.number("kResident", std::max<int64_t>(1, kResidentThreads / (share.across * share.down)));
  define_matrix(source.include("streaming"));
  const int64_t blocks = divide_up(columns, share.own * share.across) * row_blocks;
  job.planner.add_kernel(source.include("products_vector"), "vector_product",
                         Grid::of_blocks(blocks, share.across * share.down).early(),
                         std::move(arguments));
}

bool add_dense_vector_product(const Job& job, const Gemm& plain) {
  constexpr int64_t kMostBytesAlone = 128 << 10;  // for a block, while multiprocessors idle
  const Gpu& gpu = job.planner.gpu;
  const int64_t item = itemsize(plain.dtype), in_vector = kVectorBytes / item;
  const auto is_in_vectors = [&](const Matrices& matrix, int64_t length) {
    return matrix.start.alignment() == kVectorBytes && matrix.leading % in_vector == 0 &&
           length % in_vector == 0;
  };
  if (job.planner.has_many_kernels()) return false;  // each shape would be one more
  if (plain.batch > 1 || plain.m > kMostVectorRows || plain.k < kShallowest ||
      plain.k >= kDeepProduct || is_complex(plain.dtype) || plain.a.is_transposed ||
      !is_in_vectors(plain.b, plain.b.is_transposed ? plain.k : plain.n) ||
      (plain.b.is_transposed && !is_in_vectors(plain.a, plain.k))) {
    return false;
  }
  const VectorShare share = plain.b.is_transposed ? share_of_columns(plain.k / in_vector)
                                                  : share_of_rows(gpu, plain, in_vector);
  const int64_t strip = share.own * share.across;
  if (2 * plain.n < strip * gpu.processor_count && strip * plain.k * item > kMostBytesAlone)
    return false;
  add_vector_product(
      job, plain.a.start, plain.a.leading, {plain.b.start}, share, [&](Source& source) {
        source.type("E", plain.dtype).number("kLeading", plain.b.leading).include("products_dense");
      });
  return true;
}

}  // namespace mg::cuda
