// Batched matrix products: by plain loops, on our own tiles, or by the BLAS.
#include <algorithm>

#include "cpu/dense/blas.h"
#include "cpu/dense/dense_kernel.h"
#include "cpu/dense/products_vector.h"
#include "cpu/pool.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

// In multiply-adds for one matrix.
constexpr int64_t kMostPlainWork = 128;
constexpr int64_t kLeastAccelerateWork = 1 << 15;
// Narrower results would waste most of a panel.
constexpr int64_t kLeastTileColumns = 3;
// An operand that changes from run to run is packed if it is small, or meets enough rows.
constexpr int64_t kSmallOperand = 1 << 12;
constexpr int64_t kLeastRowsToPack = 16;
// Past this many floats of packed operands a thread's block outgrows its cache.
constexpr int64_t kMostPackedFloats = 1 << 18;
constexpr int64_t kBlockColumns = 384;
constexpr int64_t kMostDeepResult = 1 << 14, kLeastDeepPiece = 1 << 13;

bool matmul_reads(const Shape& shape, const Ints& strides) {
  const size_t last = shape.size() - 1;
  // Along one axis the elements are neighbours, and along the other the lines do not overlap.
  const auto is_stored_along = [&](size_t inner, size_t outer) {
    return (shape[inner] == 1 || strides[inner] == 1) &&
           (shape[outer] == 1 || strides[outer] >= shape[inner]);
  };
  return is_stored_along(last, last - 1) || is_stored_along(last - 1, last);
}

// The shapes and strides of a matmul node.
struct Problem {
  explicit Problem(const KernelRequest& request) {
    batch = request.node.outputs[0].shape;
    depth = request.input_type(0).shape.back();
    a_strides = broadcast_strides(request.input_type(0).shape, request.inputs[0].strides);
    b_strides = broadcast_strides(request.input_type(1).shape, request.inputs[1].strides);
    columns = batch.back();
    rows = batch[batch.size() - 2];
    batch.resize(batch.size() - 2);
    a = split_matrix(a_strides, depth);
    b = split_matrix(b_strides, columns);
    merge_batch_into_rows();
  }

  int64_t batches() const { return element_count(batch); }
  int64_t work() const { return rows * columns * depth; }
  bool shares_b() const {
    return std::all_of(b_strides.begin(), b_strides.end(), [](int64_t s) { return s == 0; });
  }

  int64_t offset(const Ints& strides, int64_t index) const {
    int64_t offset = 0;
    for (size_t axis = batch.size(); axis-- > 1; index /= batch[axis]) {
      offset += index % batch[axis] * strides[axis];
    }
    return batch.empty() ? 0 : offset + index * strides[0];
  }

  // The operands and the result of a piece.
  Matrix left(const float* data, const Partition::Piece& piece) const {
    return Matrix{data + offset(a_strides, piece.batch), a.row, a.column}.from(piece.rows.begin, 0);
  }
  Matrix right(const float* data, const Partition::Piece& piece) const {
    return Matrix{data + offset(b_strides, piece.batch), b.row, b.column}.from(0,
                                                                               piece.columns.begin);
  }
  int64_t result_offset(const Partition::Piece& piece) const {
    return (piece.batch * rows + piece.rows.begin) * columns + piece.columns.begin;
  }
  Block result(float* data, const Partition::Piece& piece) const {
    return {data + result_offset(piece), piece.rows.size, piece.columns.size, columns};
  }

  struct Strides {
    int64_t row, column;
  };
  int64_t rows, columns, depth;
  Shape batch;
  Ints a_strides, b_strides;  // along the batch axes
  Strides a, b;

 private:
  static Strides split_matrix(Ints& strides, int64_t columns) {
    const Strides matrix{strides[strides.size() - 2], columns == 1 ? 1 : strides.back()};
    strides.resize(strides.size() - 2);
    return matrix;
  }

  // Evenly spaced matrices that meet the same right operand are one tall matrix.
  void merge_batch_into_rows() {
    while (!batch.empty() && b_strides.back() == 0) {
      if (batch.back() > 1) {
        const int64_t row_stride = rows == 1 ? a_strides.back() : a.row;
        if (a_strides.back() != rows * row_stride ||
            !matmul_reads({rows * batch.back(), depth}, {row_stride, a.column})) {
          return;
        }
        rows *= batch.back();
        a.row = row_stride;
      }
      batch.pop_back();
      a_strides.pop_back();
      b_strides.pop_back();
    }
  }
};

class PlainMatmul : public ProductKernel {
 public:
  PlainMatmul(const KernelRequest& request, Problem problem)
      : ProductKernel(request), problem_(std::move(problem)), dtype_(request.input_type(0).dtype) {}

  void compute(const Buffers& buffers) const override {
    const Problem& p = problem_;
    parallel_ranges(
        p.batches() * p.rows, p.columns * p.depth, [&](int64_t begin, int64_t end, int) {
          for (int64_t row = begin, batch = begin / p.rows; row < end; row = ++batch * p.rows) {
            multiply_rows(buffers, batch, row, std::min(end, (batch + 1) * p.rows) - row);
          }
          if (dtype_ != DType::Float32) return;
          const int64_t offset = begin * p.columns;
          matrix_routines().finish({buffers.result + offset, end - begin, p.columns, p.columns},
                                   finish(buffers).from(0, offset));
        });
  }

 private:
  // `row` counts across the batch.
  void multiply_rows(const Buffers& buffers, int64_t batch, int64_t row, int64_t count) const {
    const Problem& p = problem_;
    const int64_t size = itemsize(dtype_);
    const int64_t a_offset = p.offset(p.a_strides, batch) + (row - batch * p.rows) * p.a.row;
    const PlainProduct product{
        {buffers.inputs[0] + a_offset * size, p.a.row, p.a.column},
        {buffers.inputs[1] + p.offset(p.b_strides, batch) * size, p.b.row, p.b.column},
        reinterpret_cast<std::byte*>(buffers.result) + row * p.columns * size,
        count,
        p.columns,
        p.depth};
    if (dtype_ == DType::Float32) return matrix_routines().multiply_floats(product);
    matrix_routines().multiply_integers(product, size);
  }

  Problem problem_;
  DType dtype_;
};

class BlasMatmul : public ProductKernel {
 public:
  BlasMatmul(const KernelRequest& request, Problem problem)
      : ProductKernel(request),
        problem_(std::move(problem)),
        partition_(problem_.batches(), problem_.rows, problem_.columns, problem_.depth,
                   problem_.rows, problem_.columns),
        blas_(Blas::get()) {
    describe(request, "matmul", "BLAS");
  }

  void compute(const Buffers& buffers) const override {
    const Problem& p = problem_;
    const auto compute_piece = [&](const Partition::Piece& piece) {
      const Block result = p.result(buffers.result, piece);
      blas_.multiply(p.left(buffers.input(0), piece), p.right(buffers.input(1), piece), p.depth,
                     result);
      matrix_routines().finish(result,
                               finish(buffers).from(piece.columns.begin, p.result_offset(piece)));
    };
    if (kBlasIsAccelerate && p.batches() == 1)
      return compute_piece({0, {0, p.rows}, {0, p.columns}});
    partition_.run([&](const Partition::Piece& piece, int) { compute_piece(piece); });
  }

 private:
  Problem problem_;
  Partition partition_;
  const Blas& blas_;
};

// A small result of long sums, as in x.T @ x. Threads share the depth, so each reads only a part.
class DeepMatmul : public ProductKernel {
 public:
  static int64_t pieces_of(const Problem& p) {
    if (kBlasIsAccelerate || p.batches() > 1 || p.rows * p.columns > kMostDeepResult) return 1;
    return std::min<int64_t>(thread_count(), p.depth / kLeastDeepPiece);
  }

  DeepMatmul(const KernelRequest& request, Problem problem)
      : ProductKernel(request),
        problem_(std::move(problem)),
        pieces_(pieces_of(problem_)),
        sums_(reserve(problem_.rows * problem_.columns, pieces_ - 1)),
        blas_(Blas::get()) {
    describe(request, "matmul", "BLAS, in pieces of the depth");
  }

  void compute(const Buffers& buffers) const override {
    const Problem& p = problem_;
    const Partition::Piece all{0, {0, p.rows}, {0, p.columns}};
    const Block result = p.result(buffers.result, all);
    parallel_for(pieces_, [&](int64_t piece, int) {
      const auto [first, depth] = part_of(p.depth, piece, pieces_);
      blas_.multiply(p.left(buffers.input(0), all).from(0, first),
                     p.right(buffers.input(1), all).from(first, 0), depth,
                     piece == 0 ? result : p.result(sums_.in(buffers, piece - 1), all));
    });
    for (int64_t i = 0; i < pieces_ - 1; ++i)
      matrix_routines().finish(result, {.residual = sums_.in(buffers, i)});
    matrix_routines().finish(result, finish(buffers));
  }

 private:
  Problem problem_;
  int64_t pieces_;
  ScratchPart sums_;
  const Blas& blas_;
};

// One matrix times one vector, in either order.
std::optional<MatrixTimesVector> as_matrix_times_vector(const Problem& p) {
  if (kBlasIsAccelerate || p.batches() > 1) return {};
  if (p.columns == 1) return MatrixTimesVector{0, p.rows, p.depth, p.a.row, p.a.column, p.b.row};
  if (p.rows == 1) return MatrixTimesVector{1, p.columns, p.depth, p.b.column, p.b.row, p.a.column};
  return {};
}

class TiledMatmul : public ProductKernel {
 public:
  // `packs_once`: all pieces share one packed right operand. Otherwise each packs its own part.
  TiledMatmul(const KernelRequest& request, Problem problem, bool packs_once)
      : ProductKernel(request),
        problem_(std::move(problem)),
        packs_once_(packs_once),
        partition_(problem_.batches(), problem_.rows, problem_.columns, problem_.depth,
                   packs_once ? kBlockRows : problem_.rows, kBlockColumns) {
    const Problem& p = problem_;
    if (packs_once) {
      pack_weights(
          request, "panels", packed_size(p.depth, p.columns),
          [&p](const float* weights, float* packed) {
            pack_in_parallel({weights, p.b.row, p.b.column}, p.depth, p.columns, packed);
          },
          unpacker(request));
    } else {
      own_panels_ = reserve(p.depth * partition_.most_columns(), partition_.workers());
    }
    if (p.a.column != 1) {
      own_rows_ = reserve(p.depth * std::min(kBlockRows, p.rows), partition_.workers());
    }
  }

  void compute(const Buffers& buffers) const override {
    const Problem& p = problem_;
    const float* shared = packs_once_ ? packed_weights(buffers) : nullptr;
    partition_.run([&](const Partition::Piece& piece, int worker) {
      if (shared)
        return compute_piece(buffers, piece, shared + piece.columns.begin * p.depth, worker);
      float* panels = own_panels_.in(buffers, worker);
      pack(p.right(buffers.input(1), piece), p.depth, piece.columns.size, panels);
      compute_piece(buffers, piece, panels, worker);
    });
  }

 private:
  // None unless the panels hold all of the stored value, in about as much space.
  Packer unpacker(const KernelRequest& request) const {
    const auto [row, column] = problem_.b;
    const int64_t depth = problem_.depth, columns = problem_.columns;
    const int64_t size = request.graph.type(request.inputs[1].value).size();
    const bool is_dense = (column == 1 && row == columns) || (row == 1 && column == depth);
    if (!is_dense || size != depth * columns || packed_size(depth, columns) > size + size / 4)
      return nullptr;
    return [=, b = problem_.b](const float* packed, float* weights) {
      unpack(packed, depth, columns, weights, b.row, b.column);
    };
  }

  void compute_piece(const Buffers& buffers, const Partition::Piece& whole, const float* panels,
                     int worker) const {
    const Problem& p = problem_;
    const int64_t blocks = divide_up(whole.rows.size, kBlockRows);
    for (int64_t block = 0; block < blocks; ++block) {
      Partition::Piece piece = whole;
      piece.rows = part_of(whole.rows.size, block, blocks);
      piece.rows.begin += whole.rows.begin;
      Matrix a = p.left(buffers.input(0), piece);
      if (p.a.column != 1) {
        float* copy = own_rows_.in(buffers, worker);
        matrix_routines().copy(a, p.depth, {copy, piece.rows.size, p.depth, p.depth});
        a = {copy, p.depth, 1};
      }
      multiply(a, p.depth, panels, p.depth, p.result(buffers.result, piece),
               finish(buffers).from(piece.columns.begin, p.result_offset(piece)));
    }
  }

  Problem problem_;
  bool packs_once_;
  Partition partition_;
  ScratchPart own_panels_, own_rows_;
};

bool suits_tiles(const Problem& p, bool has_constant_weights) {
  if (p.columns < kLeastTileColumns) return false;
  if (kBlasIsAccelerate && p.work() >= kLeastAccelerateWork) return false;
  if (p.a.column != 1 && p.depth * std::min(kBlockRows, p.rows) > kMostPackedFloats) return false;
  if (has_constant_weights) return true;
  const int64_t limit = p.rows >= kLeastRowsToPack ? kMostPackedFloats : kSmallOperand;
  return p.rows > 1 && packed_size(p.depth, p.columns) <= limit;
}

}  // namespace

bool matmul_reads_strided(const Graph& graph, const Node& node, size_t input,
                          const Access& access) {
  return input < 2 && matmul_reads(graph.type(node.inputs[input]).shape, access.strides);
}

std::unique_ptr<Kernel> prepare_matmul(const KernelRequest& request) {
  Problem problem(request);
  if (request.input_type(0).dtype != DType::Float32 || problem.work() <= kMostPlainWork) {
    return std::make_unique<PlainMatmul>(request, std::move(problem));
  }
  const bool has_constant_weights =
      problem.shares_b() && constant_of(request.graph, request.inputs[1].value);
  if (!suits_tiles(problem, has_constant_weights)) {
    if (const auto product = as_matrix_times_vector(problem); product && product->is_streamable())
      return prepare_matrix_times_vector(request, *product);
    if (DeepMatmul::pieces_of(problem) > 1)
      return std::make_unique<DeepMatmul>(request, std::move(problem));
    return std::make_unique<BlasMatmul>(request, std::move(problem));
  }
  return std::make_unique<TiledMatmul>(request, std::move(problem), has_constant_weights);
}

}  // namespace mg::cpu
