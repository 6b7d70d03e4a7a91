// The part of cuDNN's backend API that convolutions use.
#pragma once

#include <mutex>
#include <span>

#include "cuda/driver.h"

namespace mg::cuda::cudnn {

// The names are cuDNN's own, less their prefixes.
enum class Kind : int {  // CUDNN_BACKEND_*_DESCRIPTOR
  Pointwise = 0,
  Convolution = 1,
  Engine = 2,
  EngineCfg = 3,
  EngineHeur = 4,
  ExecutionPlan = 5,
  OperationConvolutionForward = 10,
  OperationConvolutionBackwardFilter = 11,
  OperationConvolutionBackwardData = 12,
  OperationPointwise = 13,
  OperationGraph = 15,
  VariantPack = 16,
  Tensor = 17,
};

enum class Attribute : int {  // CUDNN_ATTR_*
  PointwiseMode = 0,
  PointwiseMathPrec = 1,
  PointwiseNanPropagation = 2,
  ConvolutionCompType = 100,
  ConvolutionConvMode = 101,
  ConvolutionDilations = 102,
  ConvolutionFilterStrides = 103,
  ConvolutionPostPaddings = 104,
  ConvolutionPrePaddings = 105,
  ConvolutionSpatialDims = 106,
  EngineHeurMode = 200,
  EngineHeurOperationGraph = 201,
  EngineHeurResults = 202,
  EngineCfgEngine = 300,
  ExecutionPlanHandle = 400,
  ExecutionPlanEngineConfig = 401,
  ExecutionPlanWorkspaceSize = 402,
  OperationConvolutionForwardAlpha = 700,
  OperationConvolutionForwardBeta = 701,
  OperationConvolutionForwardConvDesc = 702,
  OperationConvolutionForwardW = 703,
  OperationConvolutionForwardX = 704,
  OperationConvolutionForwardY = 705,
  OperationConvolutionBwdDataAlpha = 706,
  OperationConvolutionBwdDataBeta = 707,
  OperationConvolutionBwdDataConvDesc = 708,
  OperationConvolutionBwdDataW = 709,
  OperationConvolutionBwdDataDx = 710,
  OperationConvolutionBwdDataDy = 711,
  OperationConvolutionBwdFilterAlpha = 712,
  OperationConvolutionBwdFilterBeta = 713,
  OperationConvolutionBwdFilterConvDesc = 714,
  OperationConvolutionBwdFilterDw = 715,
  OperationConvolutionBwdFilterX = 716,
  OperationConvolutionBwdFilterDy = 717,
  OperationPointwisePwDescriptor = 750,
  OperationPointwiseXDesc = 751,
  OperationPointwiseBDesc = 752,
  OperationPointwiseYDesc = 753,
  OperationPointwiseAlpha1 = 754,
  OperationPointwiseAlpha2 = 755,
  OperationGraphHandle = 800,
  OperationGraphOps = 801,
  TensorByteAlignment = 900,
  TensorDataType = 901,
  TensorDimensions = 902,
  TensorStrides = 903,
  TensorUniqueId = 906,
  TensorIsVirtual = 907,
  VariantPackUniqueIds = 1000,
  VariantPackDataPointers = 1001,
  VariantPackWorkspace = 1003,
  EngineGlobalIndex = 1301,
  EngineNumericalNote = 1303,
  EngineBehaviorNote = 1305,
};

enum class Type : int {  // CUDNN_TYPE_*
  Handle = 0,
  DataType = 1,
  Boolean = 2,
  Int64 = 3,
  Float = 4,
  Double = 5,
  VoidPtr = 6,
  ConvolutionMode = 7,
  HeurMode = 8,
  NanPropogation = 10,
  NumericalNote = 11,
  PointwiseMode = 14,
  BackendDescriptor = 15,
  BehaviorNote = 19,
};

enum : int {
  kDataFloat = 0,
  kDataDouble = 1,
  kDataHalf = 2,
  kDataBFloat16 = 9,
  kCrossCorrelation = 1,
  kPropagateNan = 1,
  kPointwiseAdd = 0,
  kPointwiseReluFwd = 100,
  kHeurModeFallback = 2,
  kHeurModeA = 3,
  kNumericalNoteTensorCore = 0,
  kNumericalNoteDownConvertInputs = 1,
  kNumericalNoteReducedPrecisionReduction = 2,
  kNumericalNoteFft = 3,
  kNumericalNoteNondeterministic = 4,
  kNumericalNoteWinograd = 5,
  kBehaviorNoteRuntimeCompilation = 0,
};

// One GPU's cuDNN handle, which one thread may use at a time. Never destroyed.
struct Session {
  void* handle = nullptr;
  std::mutex mutex;
};
Session& session_of(const Gpu& gpu);

// It keeps alive the descriptors that it was given.
class Descriptor {
 public:
  explicit Descriptor(Kind kind);

  Descriptor& set(Attribute attribute, Type type, int64_t count, const void* values);
  template <class Setting>
  Descriptor& set(Attribute attribute, Type type, Setting setting) {
    return set(attribute, type, 1, &setting);
  }
  Descriptor& set(Attribute attribute, const Ints& values);
  Descriptor& set(Attribute attribute, const std::vector<Descriptor>& parts);
  Descriptor& set(Attribute attribute, const Descriptor& part);

  Descriptor& finalize();
  // False if cuDNN refuses what it describes.
  bool try_finalize();

  int64_t integer(Attribute attribute) const;
  std::vector<int> notes(Attribute attribute, Type type) const;
  // Up to `most`, and none if cuDNN has no answer.
  std::vector<Descriptor> parts(Attribute attribute, Kind kind, int64_t most) const;

  // Of an execution plan. Hold the session's mutex.
  void execute(Session& session, StreamHandle stream, const Descriptor& variant_pack) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace mg::cuda::cudnn
