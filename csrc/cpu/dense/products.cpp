// Batched matrix products: by plain loops, on our own tiles, or by the BLAS.
#include <algorithm>
#include <complex>

#include "cpu/dense/blas.h"
#include "cpu/dense/dense_kernel.h"
#include "cpu/dense/products_symmetric.h"
#include "cpu/dense/products_unpacked.h"
#include "cpu/dense/products_vector.h"
#include "cpu/pool.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

// In multiply-adds for one matrix.
constexpr int64_t kMostPlainWork = 128;
constexpr int64_t kLeastComplexWork = 512;  // smaller products are quicker as real ones
constexpr int64_t kLeastAccelerateWork = 1 << 15;
// Narrower results would waste most of a panel.
constexpr int64_t kLeastTileColumns = 3;
// An operand that changes from run to run is packed if it is small, or meets enough rows.
constexpr int64_t kSmallOperand = 1 << 12;
constexpr int64_t kLeastRowsToPack = 16;
// Past this many bytes of packed operands a thread's block outgrows its cache.
constexpr int64_t kMostPackedBytes = 1 << 20;
// Tiles add up their strips one by one, which would drift in deeper products.
constexpr int64_t kDeepestTiled = 1 << 15;
// Threads cut a result for the BLAS between its register tiles.
constexpr int64_t kBlasColumnBytes = 128;
constexpr int64_t kBlockColumns = 384;
// The panels that a thread packs at once should leave half of its cache free.
constexpr int64_t kOwnPanelsDepth = 512, kOwnPanelsRowBytes = 1024;
constexpr int64_t kMostDeepResult = 1 << 14, kLeastDeepPiece = 1 << 13;

template <class T>
class PlainMatmul : public ProductKernel {
 public:
  PlainMatmul(const KernelRequest& request, Problem problem)
      : ProductKernel(request), problem_(std::move(problem)) {}

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Problem& p = problem_;
    parallel_ranges(
        p.batches() * p.rows, p.columns * p.depth, [&](int64_t begin, int64_t end, int) {
          for (int64_t row = begin, batch = begin / p.rows; row < end; row = ++batch * p.rows) {
            multiply_rows(buffers, batch, row, std::min(end, (batch + 1) * p.rows) - row);
          }
          if constexpr (std::is_floating_point_v<T>) {
            const int64_t offset = begin * p.columns;
            matrix_routines<T>().finish(
                {buffers.result + offset, end - begin, p.columns, p.columns},
                finish(buffers).from(0, offset));
          }
        });
  }

 private:
  // `row` counts across the batch.
  void multiply_rows(const Buffers<T>& buffers, int64_t batch, int64_t row, int64_t count) const {
    const Problem& p = problem_;
    const int64_t a_offset = p.offset(p.a_strides, batch) + (row - batch * p.rows) * p.a.row;
    MG_FOR_ACTIVE_ISA(multiply_plainly<T>)(
        {{buffers.input(0) + a_offset, p.a.row, p.a.column},
         {buffers.input(1) + p.offset(p.b_strides, batch), p.b.row, p.b.column},
         buffers.result + row * p.columns,
         count,
         p.columns,
         p.depth});
  }

  Problem problem_;
};

template <class T>
class BlasMatmul : public ProductKernel {
 public:
  BlasMatmul(const KernelRequest& request, Problem problem)
      : ProductKernel(request),
        problem_(std::move(problem)),
        partition_(problem_.batches(), problem_.rows, problem_.columns, problem_.depth,
                   problem_.rows, problem_.columns, kBlasColumnBytes / sizeof(T)),
        blas_(problem_.rows, problem_.columns, problem_.depth),
        is_whole_(kBlasIsAccelerate && problem_.batches() == 1),
        spare_(is_whole_ ? reserve(blas_.spare_blocks() * problem_.rows * problem_.columns)
                         : reserve(blas_.spare_blocks() * partition_.most_rows() *
                                       partition_.most_columns(),
                                   partition_.workers())) {
    describe(request, "matmul", "BLAS");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Problem& p = problem_;
    const auto compute_piece = [&](const Partition::Piece& piece, int worker) {
      const Block<T> result = p.result(buffers.result, piece);
      blas_.multiply(p.left(buffers.input(0), piece), p.right(buffers.input(1), piece), p.depth,
                     result, spare_.in(buffers, worker));
      if constexpr (std::is_floating_point_v<T>) {
        matrix_routines<T>().finish(
            result, finish(buffers).from(piece.columns.begin, p.result_offset(piece)));
      }
    };
    if (is_whole_) return compute_piece({0, {0, p.rows}, {0, p.columns}}, 0);
    partition_.run(compute_piece);
  }

 private:
  Problem problem_;
  Partition partition_;
  Blas<T> blas_;
  bool is_whole_;  // left to the library's own threads
  ScratchPart spare_;
};

// A small result of long sums, as in x.T @ x. Threads share the depth, so each reads only a part.
template <class T>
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
        blas_(problem_.rows, problem_.columns, problem_.depth),
        spare_(reserve(blas_.spare_blocks() * problem_.rows * problem_.columns, pieces_)) {
    describe(request, "matmul", "BLAS, in pieces of the depth");
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Problem& p = problem_;
    const Partition::Piece all{0, {0, p.rows}, {0, p.columns}};
    const auto sums_of = [&](int64_t piece) {
      return piece == 0 ? buffers.result : sums_.in(buffers, piece - 1);
    };
    parallel_for(pieces_, [&](int64_t piece, int) {
      const auto [first, depth] = part_of(p.depth, piece, pieces_);
      blas_.multiply(p.left(buffers.input(0), all).from(0, first),
                     p.right(buffers.input(1), all).from(first, 0), depth,
                     p.result(sums_of(piece), all), spare_.in(buffers, piece));
    });
    add_up<T>(pieces_, p.rows * p.columns, sums_of);
    matrix_routines<T>().finish(p.result(buffers.result, all), finish(buffers));
  }

 private:
  Problem problem_;
  int64_t pieces_;
  ScratchPart sums_;
  Blas<T> blas_;
  ScratchPart spare_;
};

// One matrix times one vector, in either order.
std::optional<MatrixTimesVector> as_matrix_times_vector(const Problem& p) {
  if (kBlasIsAccelerate || p.batches() > 1) return {};
  if (p.columns == 1) return MatrixTimesVector{0, p.rows, p.depth, p.a.row, p.a.column, p.b.row};
  if (p.rows == 1) return MatrixTimesVector{1, p.columns, p.depth, p.b.column, p.b.row, p.a.column};
  return {};
}

template <class T>
class TiledMatmul : public ProductKernel {
 public:
  // `packs_once`: all pieces share one packed right operand. Otherwise each packs its own part.
  TiledMatmul(const KernelRequest& request, Problem problem, bool packs_once)
      : ProductKernel(request),
        problem_(std::move(problem)),
        packs_once_(packs_once),
        partition_(partition_of(problem_, packs_once)),
        stretches_(packs_once ? 1 : divide_up(problem_.depth, kOwnPanelsDepth)) {
    const Problem& p = problem_;
    const int64_t depth = round_up(divide_up(p.depth, stretches_), kCacheLine);
    if (packs_once) {
      pack_weights(
          request, "panels", packed_size<T>(p.depth, p.columns),
          [&p](const std::byte* weights, std::byte* packed) {
            pack_in_parallel({as<T>(weights), p.b.row, p.b.column}, p.depth, p.columns,
                             as<T>(packed));
          },
          unpacker(request));
    } else {
      own_panels_ = reserve(depth * partition_.most_columns(), partition_.workers());
    }
    if (p.a.column != 1) {
      own_rows_ = reserve(depth * std::min(kBlockRows, p.rows), partition_.workers());
    }
  }

  void run(Inputs inputs, Outputs outputs, std::byte* scratch) const override {
    const Buffers<T> buffers(inputs, outputs, scratch);
    const Problem& p = problem_;
    const T* shared = packs_once_ ? packed_weights(buffers) : nullptr;
    partition_.run([&](const Partition::Piece& piece, int worker) {
      if (shared) {
        return compute_piece(buffers, piece, {0, p.depth}, shared + piece.columns.begin * p.depth,
                             worker);
      }
      T* panels = own_panels_.in(buffers, worker);
      for (int64_t i = 0; i < stretches_; ++i) {
        const Range depth = part_of(p.depth, i, stretches_, kCacheLine);
        pack(p.right(buffers.input(1), piece).from(depth.begin, 0), depth.size, piece.columns.size,
             panels);
        compute_piece(buffers, piece, depth, panels, worker);
      }
    });
  }

 private:
  static Partition partition_of(const Problem& p, bool packs_once) {
    const int64_t width = matrix_routines<T>().panel_width;
    if (packs_once) {
      return Partition::for_packed(p.batches(), p.rows, p.columns, p.depth, kBlockRows,
                                   kBlockColumns, width);
    }
    return {p.batches(), p.rows, p.columns,
            p.depth,     p.rows, kOwnPanelsRowBytes / int64_t{sizeof(T)},
            width};
  }

  // None unless the panels hold all of the stored value, in about as much space.
  Packer unpacker(const KernelRequest& request) const {
    const auto [row, column] = problem_.b;
    const int64_t depth = problem_.depth, columns = problem_.columns;
    const int64_t size = request.graph.type(request.inputs[1].value).size();
    const bool is_dense = (column == 1 && row == columns) || (row == 1 && column == depth);
    if (!is_dense || size != depth * columns || packed_size<T>(depth, columns) > size + size / 4)
      return nullptr;
    return [=, b = problem_.b](const std::byte* packed, std::byte* weights) {
      unpack(as<T>(packed), depth, columns, as<T>(weights), b.row, b.column);
    };
  }

  void compute_piece(const Buffers<T>& buffers, const Partition::Piece& whole, Range depth,
                     const T* panels, int worker) const {
    const Problem& p = problem_;
    const int64_t blocks = divide_up(whole.rows.size, kBlockRows);
    for (int64_t block = 0; block < blocks; ++block) {
      Partition::Piece piece = whole;
      piece.rows = part_of(whole.rows.size, block, blocks);
      piece.rows.begin += whole.rows.begin;
      Matrix<T> a = p.left(buffers.input(0), piece).from(0, depth.begin);
      if (p.a.column != 1) {
        T* copy = own_rows_.in(buffers, worker);
        matrix_routines<T>().copy(a, depth.size, {copy, piece.rows.size, depth.size, depth.size});
        a = {copy, depth.size, 1};
      }
      const T* rows[kBlockRows];
      for (int64_t i = 0; i < piece.rows.size; ++i) rows[i] = a.from(i, 0).data;
      const Run run{0, depth.size};
      Product<T> product{rows, {&run, 1}, panels, depth.size, p.result(buffers.result, piece)};
      product.accumulates = depth.begin > 0;
      if (depth.begin + depth.size == p.depth)
        product.finish = finish(buffers).from(piece.columns.begin, p.result_offset(piece));
      multiply(product);
    }
  }

  Problem problem_;
  bool packs_once_;
  Partition partition_;
  int64_t stretches_;  // of the depth, each of which is packed by itself
  ScratchPart own_panels_, own_rows_;
};

template <class T>
bool suits_tiles(const Problem& p, bool has_constant_weights) {
  constexpr int64_t kMostPacked = kMostPackedBytes / sizeof(T);
  if (p.columns < kLeastTileColumns || p.depth > kDeepestTiled) return false;
  if (kBlasIsAccelerate && p.work() >= kLeastAccelerateWork) return false;
  if (p.a.column != 1 && p.depth * std::min(kBlockRows, p.rows) > kMostPacked) return false;
  if (has_constant_weights) return true;
  const int64_t size = packed_size<T>(p.depth, p.columns);
  if (p.rows < kLeastRowsToPack) return p.rows > 1 && size <= kSmallOperand;
  return size <= kMostPacked || (p.depth <= kDeepestStretch && DeepMatmul<T>::pieces_of(p) <= 1);
}

template <class T>
std::unique_ptr<Kernel> prepare_for_floats(const KernelRequest& request, Problem problem) {
  if (auto symmetric = prepare_symmetric_product(request)) return symmetric;
  const bool has_constant_weights =
      problem.shares_b() && constant_of(request.graph, request.inputs[1].value);
  if (!has_constant_weights && !kBlasIsAccelerate) {
    if (auto unpacked = prepare_unpacked_product(request, problem)) return unpacked;
  }
  if (!suits_tiles<T>(problem, has_constant_weights)) {
    if (const auto product = as_matrix_times_vector(problem); product && product->is_streamable())
      return prepare_matrix_times_vector(request, *product);
    if (DeepMatmul<T>::pieces_of(problem) > 1)
      return std::make_unique<DeepMatmul<T>>(request, std::move(problem));
    return std::make_unique<BlasMatmul<T>>(request, std::move(problem));
  }
  return std::make_unique<TiledMatmul<T>>(request, std::move(problem), has_constant_weights);
}

}  // namespace

bool supports_matmul(const Node& node, const std::vector<TensorType>& inputs) {
  if (!is_complex(inputs[0].dtype)) return is_plain_number(inputs[0].dtype);
  const Shape& result = node.outputs[0].shape;
  return element_count({result[result.size() - 2], result.back(), inputs[0].shape.back()}) >=
         kLeastComplexWork;
}

bool matmul_reads_strided(const Graph& graph, const Node& node, size_t input,
                          const Access& access) {
  return input < 2 && matmul_reads(graph.type(node.inputs[input]).shape, access.strides);
}

std::unique_ptr<Kernel> prepare_matmul(const KernelRequest& request) {
  Problem problem(request);
  const DType dtype = request.input_type(0).dtype;
  if (is_complex(dtype)) {
    return with_float(real_type(dtype), [&]<class T>(T) -> std::unique_ptr<Kernel> {
      return std::make_unique<BlasMatmul<std::complex<T>>>(request, std::move(problem));
    });
  }
  if (is_integer(dtype) || problem.work() <= kMostPlainWork) {
    return with_arithmetic(dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
      return std::make_unique<PlainMatmul<T>>(request, std::move(problem));
    });
  }
  return with_float(dtype,
                    [&]<class T>(T) { return prepare_for_floats<T>(request, std::move(problem)); });
}

}  // namespace mg::cpu
