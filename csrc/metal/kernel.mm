#include "metal/kernel.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "graph/constant.h"
#include "metal/support.h"
#include "passes/in_place.h"

namespace mg::metal {
namespace {

constexpr size_t kMaxInlineBytes = 4096;  // B98
constexpr size_t kMaxTextures = 128;
constexpr size_t kUsualThreadgroup = 256;
constexpr size_t kMaxGridSide = UINT32_MAX;

using Extents = std::array<size_t, 3>;
using Pipeline = Held<id<MTLComputePipelineState>>;

constexpr const char* kCopySource = R"(#include <metal_stdlib>
using namespace metal;
kernel void copy_bytes(device uchar* to [[buffer(0)]], const device uchar* from [[buffer(1)]],
                       constant uint* count [[buffer(2)]], uint gid [[thread_position_in_grid]]) {
  if (gid < count[0]) to[gid] = from[gid];
}
)";

// It follows definitions of `word`, WRITES and SAVES, and the start of a signature, whose last
// buffer is a table with the fields of a PutLayout.
constexpr const char* kPutSource = R"(
                uint gid [[thread_position_in_grid]]) {
  const uint outer = uint(table[0]), length = uint(table[1]);
  const uint count = uint(table[2]), inner = uint(table[3]);
  const uint row = gid / inner;
  if (row >= outer * count) return;
  const uint index = indices[row % count];
#if SAVES
  if (row < count && gid % inner == 0) ((device uint*)saved)[row] = index;
#endif
  if (index >= length) return;
  const ulong at = (ulong(row / count) * length + index) * inner + gid % inner;
#if SAVES
  saved[table[4] + gid] = x[at];
#endif
  if (WRITES) x[at] = updates[gid];
}
)";

MTLCompileOptions* compile_options(bool fast_math) {
  MTLCompileOptions* options = [MTLCompileOptions new];
  // The default follows the SDK that Python was built with, which may predate bfloat.
  options.languageVersion = MTLLanguageVersion3_1;
  if (@available(macOS 15.0, *)) {  // fast math is on unless it is refused (B100)
    options.mathMode = fast_math ? MTLMathModeFast : MTLMathModeSafe;
    options.mathFloatingPointFunctions =
        fast_math ? MTLMathFloatingPointFunctionsFast : MTLMathFloatingPointFunctionsPrecise;
  } else {
    options.fastMathEnabled = fast_math;
  }
  return options;
}

std::shared_ptr<Pipeline> compile_pipeline(id<MTLDevice> device, const std::string& source,
                                           const std::string& entry, bool fast_math) {
  NSError* error = nil;
  id<MTLLibrary> library = [device newLibraryWithSource:to_string_object(source)
                                                options:compile_options(fast_math)
                                                  error:&error];
  if (!library) fail(ErrorKind::Value, to_text(error.localizedDescription));
  id<MTLFunction> function = [library newFunctionWithName:to_string_object(entry)];
  if (!function) fail(ErrorKind::Value, "the Metal source has no kernel named '", entry, "'");
  id<MTLComputePipelineState> state = [device newComputePipelineStateWithFunction:function
                                                                            error:&error];
  if (!state) fail(ErrorKind::Value, to_text(error.localizedDescription));
  return std::make_shared<Pipeline>(state);
}

id<MTLComputePipelineState> copy_pipeline(id<MTLDevice> device) {
  struct Cache {
    std::mutex mutex;
    std::map<uint64_t, std::shared_ptr<Pipeline>> by_device;
  };
  static Cache& cache = *new Cache;  // like the devices, it outlives every thread
  const std::lock_guard lock(cache.mutex);
  auto& pipeline = cache.by_device[device.registryID];
  if (!pipeline) pipeline = compile_pipeline(device, kCopySource, "copy_bytes", false);
  return pipeline->object;
}

// Fills a threadgroup from the first axis on.
Extents usual_threadgroup(id<MTLComputePipelineState> pipeline, const Extents& grid) {
  size_t room = std::min<size_t>(kUsualThreadgroup, pipeline.maxTotalThreadsPerThreadgroup);
  Extents group;
  for (size_t axis = 0; axis < 3; ++axis) {
    group[axis] = std::clamp<size_t>(grid[axis], 1, room);
    room /= group[axis];
  }
  return group;
}

id<MTLComputeCommandEncoder> begin_compute(CommandEncoder& encoder,
                                           id<MTLComputePipelineState> pipeline) {
  id<MTLComputeCommandEncoder> compute = [encoder.commands() computeCommandEncoder];
  if (!compute) fail(ErrorKind::Device, "Metal could not make a compute encoder");
  [compute setComputePipelineState:pipeline];
  return compute;
}

// Ends the encoder. Not every GPU can cut the last threadgroups short (B97).
void dispatch(id<MTLComputeCommandEncoder> compute, id<MTLDevice> device, const Extents& grid,
              const Extents& group) {
  const MTLSize threads = MTLSizeMake(group[0], group[1], group[2]);
  if ([device supportsFamily:MTLGPUFamilyApple4] || [device supportsFamily:MTLGPUFamilyMac2]) {
    [compute dispatchThreads:MTLSizeMake(grid[0], grid[1], grid[2]) threadsPerThreadgroup:threads];
  } else {
    const auto count = [&](size_t axis) { return size_t(divide_up(grid[axis], group[axis])); };
    [compute dispatchThreadgroups:MTLSizeMake(count(0), count(1), count(2))
            threadsPerThreadgroup:threads];
  }
  [compute endEncoding];
}

class KernelStep final : public Step {
 public:
  KernelStep(id<MTLDevice> device, std::shared_ptr<Pipeline> pipeline, const KernelLaunch& launch)
      : pipeline_(std::move(pipeline)), table_(launch.table), grid_(launch.grid) {
    if (*std::max_element(grid_.begin(), grid_.end()) > kMaxGridSide) {
      fail(ErrorKind::Value, "a side of a Metal kernel's grid is at most ", kMaxGridSide);
    }
    group_ = launch.threadgroup[0] ? checked_threadgroup(launch.threadgroup)
                                   : usual_threadgroup(pipeline_->object, grid_);
    if (table_.empty()) table_ = {0};
    if (table_bytes() > kMaxInlineBytes) {
      large_table_.object = new_buffer(device, table_bytes());
      std::copy(table_.begin(), table_.end(), static_cast<int64_t*>(large_table_.object.contents));
    }
  }

  void encode(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    if (grid_[0] == 0 || grid_[1] == 0 || grid_[2] == 0) return;
    guarded([&] { launch(static_cast<CommandEncoder&>(encoder), inputs, outputs); });
  }

 private:
  size_t table_bytes() const { return table_.size() * sizeof(int64_t); }

  Extents checked_threadgroup(const Extents& group) const {
    const size_t most = pipeline_->object.maxTotalThreadsPerThreadgroup;
    const auto fits = [&](size_t threads) { return threads >= 1 && threads <= most; };
    if (!std::all_of(group.begin(), group.end(), fits) || !fits(group[0] * group[1] * group[2])) {
      fail(ErrorKind::Value, "a threadgroup of this kernel has 1 to ", most, " threads, not ",
           group[0], " x ", group[1], " x ", group[2]);
    }
    return group;
  }

  // All that can raise comes first: Metal ends the process over an encoder that is left open.
  void launch(CommandEncoder& encoder, Bindings inputs, Bindings outputs) {
    std::vector<Address> buffers;
    std::vector<const Texture*> textures;
    for (Bindings bindings : {inputs, outputs}) {
      for (const Binding& binding : bindings) {
        if (const auto* texture = dynamic_cast<const Texture*>(binding.memory)) {
          textures.push_back(texture);
        } else {  // an empty tensor has no memory (B5), but its index must be bound
          buffers.push_back(binding.memory ? address_of(binding, 0)
                                           : Address{new_buffer(encoder.device(), 1)});
        }
      }
    }
    if (buffers.size() > kMaxKernelBuffers || textures.size() > kMaxTextures) {
      fail(ErrorKind::Value, "a Metal kernel takes at most ", kMaxKernelBuffers, " buffers and ",
           kMaxTextures, " textures, not ", buffers.size(), " and ", textures.size());
    }

    id<MTLComputeCommandEncoder> compute = begin_compute(encoder, pipeline_->object);
    for (size_t i = 0; i < buffers.size(); ++i) {
      [compute setBuffer:buffers[i].buffer offset:buffers[i].offset atIndex:i];
    }
    for (size_t i = 0; i < textures.size(); ++i) {
      [compute setTexture:textures[i]->texture.object atIndex:i];
    }
    if (large_table_.object) {
      [compute setBuffer:large_table_.object offset:0 atIndex:buffers.size()];  // B99
    } else {
      [compute setBytes:table_.data() length:table_bytes() atIndex:buffers.size()];
    }
    dispatch(compute, encoder.device(), grid_, group_);
  }

  std::shared_ptr<Pipeline> pipeline_;
  Ints table_;
  Held<id<MTLBuffer>> large_table_;
  Extents grid_;
  Extents group_;
};

}  // namespace

std::unique_ptr<Step> kernel_step(id<MTLDevice> device, const KernelLaunch& launch,
                                  const CompileOptions& options) {
  const std::string key = text("metal kernel ", device.registryID, " ", int{options.fast_math}, " ",
                               launch.entry, " ", launch.source);
  const auto pipeline = shared_object(key, [&] {
    return compile_pipeline(device, launch.source, launch.entry, options.fast_math);
  });
  return std::make_unique<KernelStep>(device, std::static_pointer_cast<Pipeline>(pipeline), launch);
}

std::unique_ptr<Step> put_step(id<MTLDevice> device, const Graph& graph) {
  const PutLayout at(graph);
  const char* word = at.word_bytes == 4 ? "uint" : at.word_bytes == 2 ? "ushort" : "uchar";
  const KernelLaunch launch = {
      .source = text("#include <metal_stdlib>\nusing namespace metal;\ntypedef ", word,
                     " word;\n#define WRITES ", int{at.writes}, "\n#define SAVES ", int{at.saves},
                     "\nkernel void put(const device uint* indices [[buffer(0)]], "
                     "const device word* updates [[buffer(1)]], device word* x [[buffer(2)]], ",
                     at.saves ? "device word* saved [[buffer(3)]], " : "",
                     "constant long* table [[buffer(", 3 + at.saves, ")]],", kPutSource),
      .entry = "put",
      .table = {at.outer, at.length, at.count, at.inner, at.saved_rows / at.word_bytes},
      .grid = {size_t(at.words()), 1, 1}};
  return kernel_step(device, launch, {});
}

void copy_bytes(CommandEncoder& encoder, Address to, Address from, size_t nbytes) {
  id<MTLComputePipelineState> pipeline = copy_pipeline(encoder.device());
  const auto count = static_cast<uint32_t>(nbytes);
  const Extents grid = {nbytes, 1, 1};
  id<MTLComputeCommandEncoder> compute = begin_compute(encoder, pipeline);
  [compute setBuffer:to.buffer offset:to.offset atIndex:0];
  [compute setBuffer:from.buffer offset:from.offset atIndex:1];
  [compute setBytes:&count length:sizeof count atIndex:2];
  dispatch(compute, encoder.device(), grid, usual_threadgroup(pipeline, grid));
}

}  // namespace mg::metal
