#include "cuda/ops/convolutions_cudnn.h"

#include <algorithm>

#include "cuda/data_type.h"
#include "cuda/ops/convolutions_cudnn_api.h"

namespace mg::cuda {
namespace {

using namespace cudnn;
using A = Attribute;

constexpr int64_t kMostConfigurations = 64;
constexpr int64_t kMostWorkspace = int64_t{1} << 30;

struct Direction {
  Kind operation;
  Attribute alpha, beta, convolution, x, w, y;
};

// In the order of Unknown.
constexpr Direction kDirections[] = {
    {Kind::OperationConvolutionForward, A::OperationConvolutionForwardAlpha,
     A::OperationConvolutionForwardBeta, A::OperationConvolutionForwardConvDesc,
     A::OperationConvolutionForwardX, A::OperationConvolutionForwardW,
     A::OperationConvolutionForwardY},
    {Kind::OperationConvolutionBackwardData, A::OperationConvolutionBwdDataAlpha,
     A::OperationConvolutionBwdDataBeta, A::OperationConvolutionBwdDataConvDesc,
     A::OperationConvolutionBwdDataDx, A::OperationConvolutionBwdDataW,
     A::OperationConvolutionBwdDataDy},
    {Kind::OperationConvolutionBackwardFilter, A::OperationConvolutionBwdFilterAlpha,
     A::OperationConvolutionBwdFilterBeta, A::OperationConvolutionBwdFilterConvDesc,
     A::OperationConvolutionBwdFilterX, A::OperationConvolutionBwdFilterDw,
     A::OperationConvolutionBwdFilterDy},
};

// The operations of one convolution. Stored tensors are numbered from 1, in the order of `stored`.
class Operations {
 public:
  explicit Operations(const Convolution& convolution) : of_(convolution) {
    const Descriptor x = tensor(of_.x), w = tensor(of_.w), y = tensor(of_.y);
    if (!of_.finish.bias) {
      convolve(x, w, y);
      return;
    }
    // The precompiled engines know this order only: the residual, the bias, then ReLU.
    Descriptor last = intermediate();
    convolve(x, w, last);
    if (of_.finish.residual) {
      const Descriptor residual = tensor({*of_.finish.residual, of_.y.shape});
      last = pointwise(kPointwiseAdd, last, intermediate(), &residual);
    }
    Shape along_channels(of_.y.shape.size(), 1);
    along_channels.back() = of_.y.shape.back();
    const Descriptor bias = tensor({*of_.finish.bias, along_channels});
    last = pointwise(kPointwiseAdd, last, of_.finish.has_relu ? intermediate() : y, &bias);
    if (of_.finish.has_relu) pointwise(kPointwiseReluFwd, last, y);
  }

  std::vector<Descriptor> all;
  std::vector<Ref> stored;

 private:
  static Descriptor describe(Shape shape, int data_type, int64_t id, int64_t alignment) {
    Ints strides = contiguous_strides(shape);
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
    return Descriptor(Kind::Tensor)
        .set(A::TensorDataType, Type::DataType, data_type)
        .set(A::TensorDimensions, shape)
        .set(A::TensorStrides, strides)
        .set(A::TensorUniqueId, Type::Int64, id)
        .set(A::TensorByteAlignment, Type::Int64, alignment);
  }

  static int data_type(DType dtype) {
    if (is_half(dtype)) return dtype == DType::Float16 ? kDataHalf : kDataBFloat16;
    return is_double(dtype) ? kDataDouble : kDataFloat;
  }

  Descriptor tensor(const ChannelsLast& tensor) {
    stored.push_back(tensor.start);
    return describe(tensor.shape, data_type(of_.dtype), stored.size(), tensor.start.alignment())
        .finalize();
  }

  Descriptor intermediate() {
    return describe(of_.y.shape, kDataFloat, next_intermediate_++, kVectorBytes)
        .set(A::TensorIsVirtual, Type::Boolean, true)
        .finalize();
  }

  void convolve(const Descriptor& x, const Descriptor& w, const Descriptor& y) {
    const Window& window = of_.window;
    Descriptor geometry(Kind::Convolution);
    geometry.set(A::ConvolutionCompType, Type::DataType, data_type(compute_type(of_.dtype)))
        .set(A::ConvolutionConvMode, Type::ConvolutionMode, int{kCrossCorrelation})
        .set(A::ConvolutionSpatialDims, Type::Int64, static_cast<int64_t>(window.stride.size()))
        .set(A::ConvolutionPrePaddings, window.before)
        .set(A::ConvolutionPostPaddings, window.before)
        .set(A::ConvolutionDilations, window.dilation)
        .set(A::ConvolutionFilterStrides, window.stride);
    const Direction& direction = kDirections[static_cast<int>(of_.unknown)];
    const Type factor = is_double(of_.dtype) ? Type::Double : Type::Float;
    all.emplace_back(direction.operation)
        .set(direction.x, x)
        .set(direction.w, w)
        .set(direction.y, y)
        .set(direction.convolution, geometry.finalize())
        .set(direction.alpha, factor, Scalar(1, compute_type(of_.dtype)))
        .set(direction.beta, factor, Scalar(0, compute_type(of_.dtype)));
  }

  Descriptor pointwise(int mode, const Descriptor& x, const Descriptor& y,
                       const Descriptor* addend = nullptr) {
    Descriptor function(Kind::Pointwise);
    function.set(A::PointwiseMode, Type::PointwiseMode, mode)
        .set(A::PointwiseMathPrec, Type::DataType, int{kDataFloat});
    if (mode == kPointwiseReluFwd) {
      function.set(A::PointwiseNanPropagation, Type::NanPropogation, int{kPropagateNan});
    }
    Descriptor& operation = all.emplace_back(Kind::OperationPointwise);
    operation.set(A::OperationPointwisePwDescriptor, function.finalize())
        .set(A::OperationPointwiseXDesc, x)
        .set(A::OperationPointwiseYDesc, y)
        .set(A::OperationPointwiseAlpha1, Type::Float, 1.0f)
        .set(A::OperationPointwiseAlpha2, Type::Float, 1.0f);
    if (addend) operation.set(A::OperationPointwiseBDesc, *addend);
    return y;
  }

  const Convolution& of_;
  int64_t next_intermediate_ = 100;
};

enum class TensorCores { Refused, Allowed, Required };

// Transforms would spread one infinite input over its whole tile, and an engine that compiles
// would slow the first call.
bool is_acceptable(const Descriptor& engine, TensorCores tensor_cores) {
  bool narrows = false;
  for (int note : engine.notes(A::EngineNumericalNote, Type::NumericalNote)) {
    narrows |= note == kNumericalNoteTensorCore || note == kNumericalNoteDownConvertInputs;
    if (note == kNumericalNoteNondeterministic || note == kNumericalNoteReducedPrecisionReduction ||
        note == kNumericalNoteFft || note == kNumericalNoteWinograd) {
      return false;
    }
  }
  if (tensor_cores == (narrows ? TensorCores::Refused : TensorCores::Required)) return false;
  const std::vector<int> behaviour = engine.notes(A::EngineBehaviorNote, Type::BehaviorNote);
  return std::count(behaviour.begin(), behaviour.end(), kBehaviorNoteRuntimeCompilation) == 0;
}

struct Choice {
  Descriptor plan;
  int64_t engine_index;
  int64_t workspace_bytes;
};

void execute(Session& session, const Descriptor& plan, StreamHandle stream, const Address* at,
             size_t count) {
  constexpr int64_t kIds[] = {1, 2, 3, 4, 5};
  Descriptor pack(Kind::VariantPack);
  pack.set(A::VariantPackUniqueIds, Type::Int64, count, kIds)
      .set(A::VariantPackDataPointers, Type::VoidPtr, count, at)
      .set(A::VariantPackWorkspace, Type::VoidPtr, at[count])
      .finalize();
  plan.execute(session, stream, pack);
}

// The first that cuDNN's heuristics suggest. Timing them would make results differ between runs.
std::optional<Choice> choose(Session& session, const Descriptor& graph, int mode,
                             TensorCores tensor_cores) {
  Descriptor heuristics(Kind::EngineHeur);
  heuristics.set(A::EngineHeurOperationGraph, graph).set(A::EngineHeurMode, Type::HeurMode, mode);
  if (!heuristics.try_finalize()) return std::nullopt;
  for (const Descriptor& configuration :
       heuristics.parts(A::EngineHeurResults, Kind::EngineCfg, kMostConfigurations)) {
    const std::vector<Descriptor> engine = configuration.parts(A::EngineCfgEngine, Kind::Engine, 1);
    if (engine.empty() || !is_acceptable(engine[0], tensor_cores)) continue;
    Descriptor plan(Kind::ExecutionPlan);
    plan.set(A::ExecutionPlanHandle, Type::Handle, session.handle)
        .set(A::ExecutionPlanEngineConfig, configuration);
    if (!plan.try_finalize()) continue;
    const Choice choice{plan, engine[0].integer(A::EngineGlobalIndex),
                        plan.integer(A::ExecutionPlanWorkspaceSize)};
    if (choice.workspace_bytes <= kMostWorkspace) return choice;
  }
  return std::nullopt;
}

std::optional<Choice> choose(Session& session, Operations& operations, TensorCores wanted) {
  const std::lock_guard lock(session.mutex);
  for (Descriptor& operation : operations.all) {
    if (!operation.try_finalize()) return std::nullopt;
  }
  Descriptor graph(Kind::OperationGraph);
  graph.set(A::OperationGraphOps, operations.all)
      .set(A::OperationGraphHandle, Type::Handle, session.handle);
  if (!graph.try_finalize()) return std::nullopt;
  std::optional<Choice> choice = choose(session, graph, kHeurModeA, wanted);
  if (!choice && wanted == TensorCores::Required) {
    choice = choose(session, graph, kHeurModeA, wanted = TensorCores::Allowed);
  }
  return choice ? choice : choose(session, graph, kHeurModeFallback, wanted);
}

// Where the channels suit tensor cores, the heuristics sometimes put a far slower engine first.
TensorCores tensor_cores_for(const Convolution& convolution, const CompileOptions& options) {
  if (is_double(convolution.dtype)) return TensorCores::Allowed;  // they lose no digits of these
  if (!is_half(convolution.dtype) && !options.fast_math) return TensorCores::Refused;
  const Shape& w = convolution.w.shape;
  return w.front() % 8 == 0 && w.back() % 8 == 0 ? TensorCores::Required : TensorCores::Allowed;
}

}  // namespace

bool add_cudnn_convolution(Planner& planner, const Convolution& convolution) {
  Session& session = session_of(planner.gpu);
  Operations operations(convolution);
  const std::optional<Choice> choice =
      choose(session, operations, tensor_cores_for(convolution, planner.options));
  if (!choice) return false;
  const size_t count = operations.stored.size();
  operations.stored.push_back(planner.workspace(choice->workspace_bytes));
  planner.add(
      std::move(operations.stored),
      [&session, plan = choice->plan, count](StreamHandle stream, Address* at) {
        const std::lock_guard lock(session.mutex);
        execute(session, plan, stream, at, count);
      },
      text("cuDNN engine ", choice->engine_index));
  return true;
}

}  // namespace mg::cuda
