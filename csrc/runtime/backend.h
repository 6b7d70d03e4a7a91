// What a backend implements. Ordering, lifetimes, pooling and checks are the runtime's job.
#pragma once

#include <array>
#include <span>

#include "graph/graph.h"

namespace mg {

class Device;

// One allocation or texture. The runtime keeps it alive while work on it is pending.
class Memory {
 public:
  virtual ~Memory() = default;

  size_t nbytes = 0;
  std::byte* host = nullptr;  // null if the host cannot address it
  void* handle = nullptr;  // a host pointer, a CUdeviceptr, an id<MTLBuffer> or an id<MTLTexture>
};

// A tensor in C order. Its address is aligned to its item size only. `memory` is null if empty.
struct Binding {
  Memory* memory = nullptr;
  size_t offset = 0;  // in bytes
};
using Bindings = std::span<const Binding>;

enum class TextureKind { Buffer, Flat, Volume, Array };

// Texels have four channels, or `channels` (1 or 2) where that is set.
struct TextureDescriptor {
  TextureKind kind = TextureKind::Flat;
  DType dtype = DType::Float32;
  size_t width = 1, height = 1, depth = 1;  // depth: slices or layers
  size_t channels = 4;
};

// A counter that the device can signal and wait for (MTLSharedEvent).
class NativeEvent {
 public:
  virtual ~NativeEvent() = default;
  virtual uint64_t value() const = 0;
  virtual void signal(uint64_t value) = 0;
  virtual void* handle() const = 0;
};

// The end of some committed work.
class Fence {
 public:
  virtual ~Fence() = default;
  // False after about `seconds`. Raises DeviceError if the device failed the work (B79).
  virtual bool wait(double seconds) = 0;
};

// Records work, in order, for one stream. It may start the work at once (CPU, CUDA) or at commit
// (Metal). One thread uses it at a time, though not always the same thread.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // The ranges do not overlap.
  virtual void copy(Binding to, Binding from, size_t nbytes) = 0;
  // Submits what was recorded; the encoder can then be used again. Null if all has finished.
  virtual std::unique_ptr<Fence> commit() = 0;
  // The native command buffer being recorded, or the stream.
  virtual void* handle() { return nullptr; }

  // These are called only on a device that made the texture or the event. Texels are packed.
  virtual void copy_to_texture(Memory& /*texture*/, Binding /*from*/) {}
  virtual void copy_from_texture(Binding /*to*/, Memory& /*texture*/) {}
  virtual void wait_for(NativeEvent&, uint64_t /*value*/) {}
  virtual void signal(NativeEvent&, uint64_t /*value*/) {}
};

// A native queue. What its encoders commit runs in order.
class Stream {
 public:
  virtual ~Stream() = default;
  // `native`: the caller's uncommitted command buffer to record into first, or null.
  virtual std::unique_ptr<Encoder> make_encoder(void* native = nullptr) = 0;
  virtual void* handle() const { return nullptr; }
};

struct StepTime {
  std::string label;
  double seconds;
};

// Compiled work. It holds no binding between runs, and several threads may encode it at once.
class Step {
 public:
  virtual ~Step() = default;
  // Outputs overlap neither the inputs nor each other, and their old contents are arbitrary.
  virtual void encode(Encoder& encoder, Bindings inputs, Bindings outputs) = 0;
  // Runs like encode, waits, and times each part. By default the whole step is one part.
  virtual std::vector<StepTime> profile(Encoder& encoder, Bindings inputs, Bindings outputs);
  // Memory kept for this step alone, which counts against the plan cache's bound.
  virtual size_t resident_bytes() const { return 0; }
};

struct CompileOptions {
  int optimization_level = 0;  // MPSGraph's; 1 may use the Neural Engine (B44)
  bool fast_math = false;      // TF32 on CUDA, reduced precision on Metal (B46, B100)
  bool verbose = false;        // describe the plan on standard error
};

// A custom kernel, prepared for one set of shapes. Its arguments are the inputs, the outputs and
// then `table`. Metal binds buffers and the table (as `constant long*`) to consecutive buffer
// indices, and textures to consecutive texture indices. CUDA passes one pointer for each.
struct KernelLaunch {
  std::string source;  // complete; compiled once per distinct text
  std::string entry;
  Ints table;
  std::array<size_t, 3> grid = {1, 1, 1};         // in threads; the source guards its own bounds
  std::array<size_t, 3> threadgroup = {0, 0, 0};  // zeros: the backend chooses
};

struct PackageOptions {
  std::string path;
  std::string platform;    // "macos", "ios", "tvos" or "visionos"
  std::string minimum_os;  // or empty
};

// Devices are never destroyed. Every method is safe to call from any thread.
class Device {
 public:
  virtual ~Device() = default;

  std::string kind;  // "cpu", "metal" or "cuda"
  int index = 0;
  std::string name;
  size_t memory_bytes = 0;  // what it can hold in all, or 0 if unknown

  // nbytes > 0. The contents are arbitrary. Raises MemoryError.
  virtual std::shared_ptr<Memory> allocate(size_t nbytes) = 0;
  // The host's memory as the device's, without a copy; null if it cannot be (B91).
  virtual std::shared_ptr<Memory> wrap_host(void* data, size_t nbytes) = 0;
  // Another library's buffer, by its Memory::handle.
  virtual std::shared_ptr<Memory> wrap_handle(void* handle, size_t nbytes) = 0;
  // Blocking copies of memory with no work pending. By default they go through Memory::host.
  virtual void upload(Binding to, const void* from, size_t nbytes);
  virtual void download(void* to, Binding from, size_t nbytes);

  // `native`: the caller's queue or stream, or null for a new one.
  virtual std::unique_ptr<Stream> make_stream(void* native = nullptr) = 0;

  // Whether it implements this checked, concrete node whole. See docs/primitives.md.
  virtual bool supports_op(const Node& node, const std::vector<TensorType>& inputs) const = 0;
  // `graph` has only parameters, constants and nodes that it supports. No value is empty, every
  // parameter is used, and the results are distinct and neither parameters nor constants.
  virtual std::unique_ptr<Step> compile(const Graph& graph, const CompileOptions& options) = 0;
  // A compile error raises ValueError with the compiler's message. The CPU has none.
  virtual std::unique_ptr<Step> compile_kernel(const KernelLaunch& launch,
                                               const CompileOptions& options);
  // Writes an .mpsgraphpackage of a closed, lowered graph. Only Metal can. Returns, for each of
  // the package's inputs in its own order, the index of the parameter that it takes (B70).
  virtual Ints export_package(const Graph& graph, const CompileOptions& options,
                              const PackageOptions& package);

  // Null where events live on the host.
  virtual std::unique_ptr<NativeEvent> make_event() { return nullptr; }

  // Without textures, the runtime keeps the same order in plain memory.
  virtual bool has_textures() const { return false; }
  // A texture of its own, or over a buffer if `over.memory` is set. Checks the limits (B95, B96).
  virtual std::shared_ptr<Memory> make_texture(const TextureDescriptor& descriptor, Binding over,
                                               size_t row_bytes);
  // Another library's texture, which must match the descriptor.
  virtual std::shared_ptr<Memory> wrap_texture(void* handle, const TextureDescriptor& descriptor);
  // In bytes, of the offset and the rows of a texture over a buffer.
  virtual size_t texture_alignment(const TextureDescriptor& descriptor) const;
  virtual std::string_view fastest_storage() const { return "buffer"; }
};

// Each backend defines `Backend backend()` in its own backend.h. Nothing is opened before these
// functions are called.
struct Backend {
  std::string_view kind;
  // 0 if there is none; `why` may then say what is missing.
  int (*device_count)(std::string& why);
  std::unique_ptr<Device> (*open)(int index);
};

}  // namespace mg
