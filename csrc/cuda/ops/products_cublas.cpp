// cuBLASLt's matrices are in column order, so it is asked for the transpose: b' a'.
#include "cuda/ops/products_cublas.h"

#include <algorithm>
#include <map>

#include "cuda/data_type.h"
#include "cuda/ops/ops.h"

namespace mg::cuda {
namespace {

using Handle = struct LtContext*;
using Description = struct LtMatmul*;
using MatrixLayout = struct LtLayout*;
using Preference = struct LtPreference*;

struct Algorithm {
  uint64_t data[8];
};

struct Heuristic {  // cublasLtMatmulHeuristicResult_t
  Algorithm algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

constexpr int kCompute32 = 68;        // CUBLAS_COMPUTE_32F
constexpr int kCompute64 = 70;        // CUBLAS_COMPUTE_64F
constexpr int kComputeTf32 = 77;      // CUBLAS_COMPUTE_32F_FAST_TF32
constexpr int kAllocationFailed = 3;  // CUBLAS_STATUS_ALLOC_FAILED
constexpr int kTransposeA = 3;        // CUBLASLT_MATMUL_DESC_TRANSA
constexpr int kTransposeB = 4;        // CUBLASLT_MATMUL_DESC_TRANSB
constexpr int kEpilogue = 7;          // CUBLASLT_MATMUL_DESC_EPILOGUE
constexpr int kBiasPointer = 8;       // CUBLASLT_MATMUL_DESC_BIAS_POINTER
constexpr int kBatchCount = 5;        // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
constexpr int kBatchStride = 6;       // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
constexpr int kMostWorkspace = 1;     // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
constexpr int kReductionSchemes = 3;  // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
constexpr int kAlignmentA = 5;        // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
constexpr int kAlignmentB = 6;        // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
constexpr int kAlignmentC = 7;        // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES
constexpr int kAlignmentD = 8;        // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
constexpr uint32_t kPlain = 1;        // CUBLASLT_EPILOGUE_DEFAULT
constexpr uint32_t kRelu = 2;         // CUBLASLT_EPILOGUE_RELU
constexpr uint32_t kBias = 4;         // CUBLASLT_EPILOGUE_BIAS
// The parts of a split sum stay float32.
constexpr uint32_t kWideReduction = 2;  // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
constexpr uint64_t kWorkspaceBytes = 32 << 20;

void raise_cublas_error(const char* function, int status);

struct Cublas {
  Library library{"libcublasLt.so.13", kToolkitFolder, raise_cublas_error};

  template <class Object>
  using Setter = Entry<Object, int, const void*, size_t>;

  Entry<Handle*> create{library, "cublasLtCreate"};
  Entry<Description*, int, int> create_description{library, "cublasLtMatmulDescCreate"};
  Entry<Description> destroy_description{library, "cublasLtMatmulDescDestroy"};
  Setter<Description> set_description{library, "cublasLtMatmulDescSetAttribute"};
  Entry<MatrixLayout*, int, uint64_t, uint64_t, int64_t> create_layout{
      library, "cublasLtMatrixLayoutCreate"};
  Entry<MatrixLayout> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  Setter<MatrixLayout> set_layout{library, "cublasLtMatrixLayoutSetAttribute"};
  Entry<Preference*> create_preference{library, "cublasLtMatmulPreferenceCreate"};
  Entry<Preference> destroy_preference{library, "cublasLtMatmulPreferenceDestroy"};
  Setter<Preference> set_preference{library, "cublasLtMatmulPreferenceSetAttribute"};
  Entry<Handle, Description, MatrixLayout, MatrixLayout, MatrixLayout, MatrixLayout, Preference,
        int, Heuristic*, int*>
      suggest{library, "cublasLtMatmulAlgoGetHeuristic"};
  Entry<Handle, Description, const Scalar*, Address, MatrixLayout, Address, MatrixLayout,
        const Scalar*, Address, MatrixLayout, Address, MatrixLayout, const Algorithm*, Address,
        size_t, StreamHandle>
      multiply{library, "cublasLtMatmul"};
};

const Cublas& cublas() {
  static const Cublas* opened = new Cublas;
  return *opened;
}

void raise_cublas_error(const char* function, int status) {
  fail(status == kAllocationFailed ? ErrorKind::Memory : ErrorKind::Device, function,
       " failed: ", status_text(cublas().library, "cublasLtGetStatusString", status));
}

Handle handle_of(const Gpu& gpu) {
  static std::mutex mutex;
  static auto* handles = new std::map<int, Handle>;
  const std::lock_guard lock(mutex);
  Handle& handle = (*handles)[gpu.index];
  if (!handle) cublas().create(&handle);
  return handle;
}

template <class Object, class Setting>
void set(const Cublas::Setter<Object*>& setter, const std::shared_ptr<Object>& object,
         int attribute, Setting setting) {
  setter(object.get(), attribute, &setting, sizeof setting);
}

// Of the transposes of (rows, columns) matrices.
std::shared_ptr<LtLayout> layout_of(const Gemm& gemm, const Matrices& matrices, int64_t rows,
                                    int64_t columns) {
  if (!matrices.is_transposed) std::swap(rows, columns);
  MatrixLayout created = nullptr;
  cublas().create_layout(&created, data_type(gemm.dtype), rows, columns, matrices.leading);
  const std::shared_ptr<LtLayout> layout(created, deleter(cublas().destroy_layout));
  if (gemm.batch > 1) {
    set(cublas().set_layout, layout, kBatchCount, static_cast<int32_t>(gemm.batch));
    set(cublas().set_layout, layout, kBatchStride, matrices.batch_stride);
  }
  return layout;
}

class Product {
 public:
  Product(const Planner& planner, const Gemm& gemm)
      : handle_(handle_of(planner.gpu)),
        a_(layout_of(gemm, gemm.a, gemm.m, gemm.k)),
        b_(layout_of(gemm, gemm.b, gemm.k, gemm.n)),
        out_(layout_of(gemm, {gemm.out, false, gemm.out_leading, gemm.out_stride}, gemm.m, gemm.n)),
        one_(1, compute_type(gemm.dtype)),
        residual_scale_(gemm.finish.residual ? 1 : 0, compute_type(gemm.dtype)),
        has_bias_(gemm.finish.bias) {
    const bool is_tf32 = planner.options.fast_math && gemm.dtype == DType::Float32;
    Description created = nullptr;
    const int arithmetic = is_double(gemm.dtype) ? kCompute64 : is_tf32 ? kComputeTf32 : kCompute32;
    cublas().create_description(&created, arithmetic, data_type(compute_type(gemm.dtype)));
    description_.reset(created, deleter(cublas().destroy_description));
    describe(kTransposeA, int32_t{gemm.b.is_transposed});
    describe(kTransposeB, int32_t{gemm.a.is_transposed});
    const uint32_t epilogue = (gemm.finish.bias ? kBias : 0) | (gemm.finish.has_relu ? kRelu : 0);
    describe(kEpilogue, epilogue ? epilogue : kPlain);
    // Only the alignment of this address matters to the choice.
    if (gemm.finish.bias)
      describe(kBiasPointer, static_cast<Address>(gemm.finish.bias->alignment()));
  }

  bool choose_algorithm(const Gemm& gemm) {
    Preference created = nullptr;
    cublas().create_preference(&created);
    const std::shared_ptr<LtPreference> preference(created, cublas().destroy_preference.attempt);
    const auto prefer = [&](int attribute, auto setting) {
      set(cublas().set_preference, preference, attribute, setting);
    };
    prefer(kMostWorkspace, kWorkspaceBytes);
    if (is_half(gemm.dtype)) prefer(kReductionSchemes, kWideReduction);
    prefer(kAlignmentA, static_cast<uint32_t>(gemm.b.start.alignment()));
    prefer(kAlignmentB, static_cast<uint32_t>(gemm.a.start.alignment()));
    prefer(kAlignmentC, static_cast<uint32_t>(gemm.finish.residual.value_or(gemm.out).alignment()));
    prefer(kAlignmentD, static_cast<uint32_t>(gemm.out.alignment()));
    int count = 0;
    return cublas().suggest.attempt(handle_, description_.get(), b_.get(), a_.get(), out_.get(),
                                    out_.get(), preference.get(), 1, &choice_, &count) == 0 &&
           count > 0;
  }

  size_t workspace_bytes() const { return choice_.workspace_bytes; }

  // The arguments are a, b, the result, the residual, the bias and the workspace.
  void run(StreamHandle stream, const Address* at) {
    const std::lock_guard lock(mutex_);
    if (has_bias_) describe(kBiasPointer, at[4]);
    cublas().multiply(handle_, description_.get(), &one_, at[1], b_.get(), at[0], a_.get(),
                      &residual_scale_, at[3], out_.get(), at[2], out_.get(), &choice_.algorithm,
                      at[5], workspace_bytes(), stream);
  }

 private:
  template <class Setting>
  void describe(int attribute, Setting setting) {
    set(cublas().set_description, description_, attribute, setting);
  }

  const Handle handle_;
  const std::shared_ptr<LtLayout> a_, b_, out_;
  const Scalar one_, residual_scale_;
  const bool has_bias_;
  std::shared_ptr<LtMatmul> description_;
  Heuristic choice_ = {};
  std::mutex mutex_;
};

// False if cuBLASLt has no algorithm for it.
bool add_gemm(Planner& planner, const Gemm& gemm) {
  const auto product = std::make_shared<Product>(planner, gemm);
  if (!product->choose_algorithm(gemm)) return false;
  planner.add(
      {gemm.a.start, gemm.b.start, gemm.out, gemm.finish.residual.value_or(gemm.out),
       gemm.finish.bias.value_or(Ref{}), planner.workspace(product->workspace_bytes())},
      [product](StreamHandle stream, Address* at) { product->run(stream, at); }, "cuBLASLt");
  return true;
}

// How many of a product's terms to add in one part.
int64_t part_depth(const Gemm& gemm) {
  constexpr int64_t kLeastDepth = 1024, kMostBytes = 64 << 20;
  constexpr int64_t kMostParts = 1 << 14;
  const int64_t most_parts = std::min<int64_t>(
      kMostParts, kMostBytes / (gemm.batch * gemm.m * gemm.n * itemsize(gemm.dtype)));
  if (gemm.k < kDeepProduct || is_half(gemm.dtype) || most_parts < 2) return gemm.k;
  return round_up(divide_up(gemm.k, std::min(most_parts, gemm.k / kLeastDepth)), kLeastDepth);
}

// The parts are a batch of their own, unless there are fewer of them than of matrices.
void add_in_parts(const Job& job, const Gemm& whole, int64_t depth) {
  const int64_t item = itemsize(whole.dtype), size = whole.batch * whole.m * whole.n;
  const int64_t parts = divide_up(whole.k, depth);
  const int64_t a_step = depth * (whole.a.is_transposed ? whole.a.leading : 1);
  const int64_t b_step = depth * (whole.b.is_transposed ? 1 : whole.b.leading);
  const Ref sums = job.planner.workspace(parts * size * item);
  const auto starting_at = [&](int64_t part, int64_t matrix) {
    Gemm gemm = whole;
    gemm.k = std::min(depth, whole.k - part * depth);
    gemm.a.start = whole.a.start + (part * a_step + matrix * whole.a.batch_stride) * item;
    gemm.b.start = whole.b.start + (part * b_step + matrix * whole.b.batch_stride) * item;
    gemm.out = sums + (part * size + matrix * whole.out_stride) * item;
    return gemm;
  };
  const int64_t batched_parts = whole.batch < parts ? whole.k / depth : 0;
  for (int64_t matrix = 0; batched_parts > 0 && matrix < whole.batch; ++matrix) {
    Gemm gemm = starting_at(0, matrix);
    gemm.batch = batched_parts;
    gemm.a.batch_stride = a_step, gemm.b.batch_stride = b_step, gemm.out_stride = size;
    add_plain_gemm(job, gemm);
  }
  for (int64_t part = batched_parts; part < parts; ++part)
    add_plain_gemm(job, starting_at(part, 0));
  add_sum_of_parts(job.planner, whole.dtype, parts, size, whole.out, sums);
}

}  // namespace

void add_plain_gemm(const Job& job, const Gemm& gemm) {
  if (add_gemm(job.planner, gemm)) return;
  fail(ErrorKind::Device, "cuBLASLt has no algorithm for the product of ", job.inputs[0].type,
       " and ", job.inputs[1].type);
}

void add_product(const Job& job, const Gemm& plain) {
  if (const int64_t depth = part_depth(plain); depth < plain.k) {
    add_in_parts(job, plain, depth);
  } else {
    Gemm fused = plain;
    fused.finish = finish_of(job);
    if (fused.finish.alignment() == kVectorBytes && add_gemm(job.planner, fused)) return;
    add_plain_gemm(job, plain);
  }
  add_epilogue(job);
}

}  // namespace mg::cuda
