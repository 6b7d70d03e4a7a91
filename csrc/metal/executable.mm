#include "metal/executable.h"

#include <dirent.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "metal/translator.h"

namespace mg::metal {
namespace {

// A larger constant is fed from a buffer that all plans share, not copied into each executable.
constexpr size_t kLargestEmbeddedBytes = 4096;

// For each of the executable's tensors, its position among ours (B70).
Ints positions(NSArray<MPSGraphTensor*>* theirs, NSArray<MPSGraphTensor*>* ours) {
  std::unordered_map<const void*, int64_t> position_of;
  for (size_t i = 0; i < ours.count; ++i) position_of[(__bridge const void*)ours[i]] = i;
  Ints found;
  for (MPSGraphTensor* tensor in theirs) {
    const auto match = position_of.find((__bridge const void*)tensor);
    if (match == position_of.end()) fail(ErrorKind::Device, "MPSGraph lists an unknown tensor");
    found.push_back(match->second);
  }
  return found;
}

class Compiled {
 public:
  Compiled(id<MTLDevice> device, const Translated& translated, const CompileOptions& options)
      : graph_(translated.graph) {
    NSMutableDictionary<MPSGraphTensor*, MPSGraphShapedType*>* types =
        [NSMutableDictionary dictionary];
    NSMutableArray<MPSGraphTensor*>* feeds = [NSMutableArray array];
    for (const Feed& feed : translated.feeds) {
      [feeds addObject:feed.placeholder];
      types[feed.placeholder] =
          [[MPSGraphShapedType alloc] initWithShape:feed.placeholder.shape
                                           dataType:feed.placeholder.dataType];
    }
    if (options.verbose) translated.graph.options = MPSGraphOptionsVerbose;
    executable.object =
        [translated.graph compileWithDevice:[MPSGraphDevice deviceWithMTLDevice:device]
                                      feeds:types
                              targetTensors:translated.targets
                           targetOperations:nil
                      compilationDescriptor:compilation_descriptor(options)];
    if (!executable.object) fail(ErrorKind::Device, "MPSGraph could not compile the graph");
    feed_order = positions(executable.object.feedTensors, feeds);
    target_order = positions(executable.object.targetTensors, translated.targets);
    if (target_order.size() != translated.targets.count) {
      fail(ErrorKind::Device, "MPSGraph dropped a result while compiling");
    }
  }

 private:
  Held<MPSGraph*> graph_;  // the executable needs it, and must go first (B75)

 public:
  Held<MPSGraphExecutable*> executable;
  Ints feed_order;
  Ints target_order;
};

// One input or result of an executable.
struct Slot {
  Slot(size_t binding, const TensorType& type)
      : binding(binding),
        nbytes(type.nbytes()),
        dtype(mps_type(type.dtype)),
        shape(mps_shape(type.shape)) {}  // exactly the compiled shape (B13, B32)

  size_t binding;
  size_t nbytes;
  MPSDataType dtype;
  MPSShape* shape;
  std::shared_ptr<Memory> constant;
  MPSGraphTensorData* constant_data = nil;
};

// Nil where this system cannot start a tensor at an offset (B88, B90).
MPSGraphTensorData* tensor_data(const Slot& slot, Address address) {
  if (address.offset == 0) {
    return [[MPSGraphTensorData alloc] initWithMTLBuffer:address.buffer
                                                   shape:slot.shape
                                                dataType:slot.dtype];
  }
  if (@available(macOS 15.0, *)) {
    MPSNDArrayDescriptor* descriptor = [MPSNDArrayDescriptor descriptorWithDataType:slot.dtype
                                                                              shape:slot.shape];
    descriptor.preferPackedRows = YES;  // B89
    MPSNDArray* array = [[MPSNDArray alloc] initWithBuffer:address.buffer
                                                    offset:address.offset
                                                descriptor:descriptor];
    return [[MPSGraphTensorData alloc] initWithMPSNDArray:array];
  }
  return nil;
}

std::shared_ptr<Memory> device_copy(id<MTLDevice> device, const Constant& constant) {
  return constant.derived<Memory>(text("metal ", device.registryID), [&] {
    const size_t nbytes = constant.type().nbytes();
    const auto memory = buffer_memory(new_buffer(device, nbytes), nbytes);
    std::memcpy(memory->host, constant.bytes().get(), nbytes);
    return memory;
  });
}

// Whether two of these lie in one buffer, given that outputs overlap nothing.
bool may_share_buffers(Bindings inputs, Bindings outputs) {
  const auto is_view = [](const Binding& binding) { return binding.offset != 0; };
  return std::any_of(inputs.begin(), inputs.end(), is_view) ||
         std::any_of(outputs.begin(), outputs.end(), is_view);
}

bool is_bound_in(id<MTLBuffer> buffer, Bindings bindings) {
  return std::any_of(bindings.begin(), bindings.end(), [&](const Binding& binding) {
    return binding.memory && binding.memory->handle == (__bridge void*)buffer;
  });
}

class GraphStep final : public Step {
 public:
  GraphStep(id<MTLDevice> device, const Graph& graph, const Translated& translated,
            const CompileOptions& options)
      : compiled_(device, translated, options), embedded_bytes_(translated.embedded_bytes) {
    for (int64_t position : compiled_.feed_order) {  // whatever it lists (B71)
      const Feed& feed = translated.feeds[position];
      if (!feed.constant) {
        inputs_.emplace_back(feed.parameter, graph.type(graph.parameters[feed.parameter]));
        continue;
      }
      Slot& slot = inputs_.emplace_back(0, feed.constant->type());
      slot.constant = device_copy(device, *feed.constant);
      slot.constant_data = tensor_data(slot, address_of({slot.constant.get()}, slot.nbytes));
    }
    for (int64_t position : compiled_.target_order) {
      results_.emplace_back(position, graph.type(graph.results[position]));
    }
    embedded_bytes_ += kBytesPerNode * graph.nodes.size();
  }

  ~GraphStep() override {
    @autoreleasepool {
      inputs_.clear();
      results_.clear();
    }
  }

  void encode(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    guarded([&] { run(static_cast<CommandEncoder&>(encoder), inputs, outputs); });
  }

  size_t resident_bytes() const override { return embedded_bytes_; }

 private:
  struct CopyBack {
    Address to, from;
    size_t nbytes;
  };

  NSArray<MPSGraphTensorData*>* bind_inputs(CommandEncoder& encoder, Bindings inputs) const {
    NSMutableArray<MPSGraphTensorData*>* bound = [NSMutableArray arrayWithCapacity:inputs_.size()];
    for (const Slot& slot : inputs_) {
      if (slot.constant) {
        [bound addObject:slot.constant_data];
        continue;
      }
      const Address address = address_of(inputs[slot.binding], slot.nbytes);
      MPSGraphTensorData* data = tensor_data(slot, address);
      if (!data) {
        const Address staged = {new_buffer(encoder.device(), slot.nbytes)};
        encoder.copy(staged, address, slot.nbytes);
        data = tensor_data(slot, staged);
      }
      [bound addObject:data];
    }
    return bound;
  }

  // Results always go to buffers of ours (B73, B87), and never to one that is bound twice (B74).
  void run(CommandEncoder& encoder, Bindings inputs, Bindings outputs) {
    NSMutableArray<MPSGraphTensorData*>* results =
        [NSMutableArray arrayWithCapacity:results_.size()];
    std::vector<CopyBack> copies;
    const bool may_share = may_share_buffers(inputs, outputs);
    for (const Slot& slot : results_) {
      const Address address = address_of(outputs[slot.binding], slot.nbytes);
      const bool is_shared =
          may_share && (is_bound_in(address.buffer, inputs) ||
                        is_bound_in(address.buffer, outputs.first(slot.binding)));
      MPSGraphTensorData* data = is_shared ? nil : tensor_data(slot, address);
      if (!data) {
        copies.push_back({address, {new_buffer(encoder.device(), slot.nbytes)}, slot.nbytes});
        data = tensor_data(slot, copies.back().from);
      }
      [results addObject:data];
    }
    NSArray<MPSGraphTensorData*>* feeds = bind_inputs(encoder, inputs);
    encoder.commands();  // this may wait for room in the queue, so it comes before the lock
    {
      const std::lock_guard lock(mutex_);  // B81
      encoder.run(compiled_.executable.object, feeds, results);
    }
    for (const CopyBack& copy : copies) encoder.copy(copy.to, copy.from, copy.nbytes);
  }

  Compiled compiled_;
  size_t embedded_bytes_;
  std::vector<Slot> inputs_;
  std::vector<Slot> results_;
  std::mutex mutex_;
};

MPSGraphDeploymentPlatform deployment_platform(const std::string& name) {
  if (name == "macos") return MPSGraphDeploymentPlatformMacOS;
  if (name == "ios") return MPSGraphDeploymentPlatformIOS;
  if (name == "tvos") return MPSGraphDeploymentPlatformTvOS;
  if (name == "visionos") {
    if (@available(macOS 14.4, *)) return MPSGraphDeploymentPlatformVisionOS;
  }
  fail(ErrorKind::Value, "this version of macOS cannot write a package for '", name, "'");
}

bool has_files(const std::string& folder) {
  DIR* listing = opendir(folder.c_str());
  if (!listing) return false;
  bool found = false;
  while (const dirent* entry = readdir(listing)) found |= entry->d_name[0] != '.';
  closedir(listing);
  return found;
}

}  // namespace

MPSGraphCompilationDescriptor* compilation_descriptor(const CompileOptions& options) {
  MPSGraphCompilationDescriptor* descriptor = [MPSGraphCompilationDescriptor new];
  descriptor.optimizationLevel =  // level 1, the default, may leave the GPU (B44)
      options.optimization_level > 0 ? MPSGraphOptimizationLevel1 : MPSGraphOptimizationLevel0;
  descriptor.waitForCompilationCompletion = YES;  // B80
#if __MAC_OS_X_VERSION_MAX_ALLOWED >= 260000
  if (@available(macOS 26.0, *)) {
    if (options.fast_math) {  // B46
      descriptor.reducedPrecisionFastMath = MPSGraphReducedPrecisionFastMathAllowFP16Intermediates;
    }
  }
#endif
  return descriptor;
}

std::unique_ptr<Step> graph_step(id<MTLDevice> device, const Graph& graph,
                                 const CompileOptions& options, MacOS macos) {
  const Target target = {.macos = macos, .fast_math = options.fast_math};
  const Translated translated = translate(graph, target, kLargestEmbeddedBytes);
  return std::make_unique<GraphStep>(device, graph, translated, options);
}

Ints write_package(id<MTLDevice> device, const Graph& graph, const CompileOptions& options,
                   const PackageOptions& package) {
  MPSGraphExecutableSerializationDescriptor* descriptor =
      [MPSGraphExecutableSerializationDescriptor new];
  descriptor.append = NO;
  descriptor.deploymentPlatform = deployment_platform(package.platform);
  if (!package.minimum_os.empty()) {
    // MPSGraph's own minimum has three parts, and "14.0" may count as less than "14.0.0".
    std::string version = package.minimum_os;
    while (std::count(version.begin(), version.end(), '.') < 2) version += ".0";
    descriptor.minimumDeploymentTarget = to_string_object(version);
  }
  NSURL* url = [NSURL fileURLWithPath:to_string_object(package.path)];

  Target target = kPackage;
  target.fast_math = options.fast_math;
  const Translated translated = translate(graph, target, SIZE_MAX);  // it holds all its constants
  const Compiled compiled(device, translated, options);
  if (!std::is_sorted(compiled.target_order.begin(), compiled.target_order.end())) {
    fail(ErrorKind::Device, "MPSGraph reordered the results of the package");
  }
  [compiled.executable.object serializeToMPSGraphPackageAtURL:url descriptor:descriptor];
  if (!has_files(package.path)) {  // it reports no error of its own (B86)
    fail(ErrorKind::Device, "MPSGraph wrote no package at ", package.path);
  }
  Ints parameters;
  for (int64_t position : compiled.feed_order) {
    parameters.push_back(translated.feeds[position].parameter);
  }
  return parameters;
}

}  // namespace mg::metal
