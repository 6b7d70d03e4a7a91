// The part of CUDA's driver API that the backend uses, and one GPU's context and memory.
#pragma once

#include <array>

#include "cuda/library.h"
#include "runtime/backend.h"

namespace mg::cuda {

using Address = uint64_t;
using Context = struct ContextObject*;
using StreamHandle = struct StreamObject*;
using EventHandle = struct EventObject*;
using ModuleHandle = struct ModuleObject*;
using Function = struct FunctionObject*;
using GraphHandle = struct GraphObject*;
using GraphExec = struct GraphExecObject*;

constexpr int kOutOfMemory = 2;              // CUDA_ERROR_OUT_OF_MEMORY
constexpr int kNotReady = 600;               // CUDA_ERROR_NOT_READY
constexpr unsigned kStreamNonBlocking = 1;   // CU_STREAM_NON_BLOCKING
constexpr unsigned kEventWithoutTiming = 2;  // CU_EVENT_DISABLE_TIMING
constexpr unsigned kPortableMapped = 3;      // CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP
constexpr int kCaptureRelaxed = 2;           // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr int kMostSharedBytes = 8;          // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
constexpr uintptr_t kThreadStream = 2;       // CU_STREAM_PER_THREAD

constexpr int kStartsEarly = 6;  // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION

struct LaunchAttribute {  // CUlaunchAttribute
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {  // CUlaunchConfig
  std::array<unsigned, 3> blocks, threads;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct alignas(64) TensorMap {  // CUtensorMap
  uint64_t opaque[16];
};

[[noreturn]] void raise_driver_error(const char* function, int status);

struct Driver {
  Library library{"libcuda.so.1", "", raise_driver_error};

  Entry<unsigned> init{library, "cuInit"};
  Entry<int*> version{library, "cuDriverGetVersion"};
  Entry<int, const char**> error_text{library, "cuGetErrorString"};

  Entry<int*> device_count{library, "cuDeviceGetCount"};
  Entry<int*, int> device{library, "cuDeviceGet"};
  Entry<char*, int, int> device_name{library, "cuDeviceGetName"};
  Entry<size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};
  Entry<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  Entry<Context*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Entry<Context*> current_context{library, "cuCtxGetCurrent"};
  Entry<Context> set_context{library, "cuCtxSetCurrent"};

  Entry<Address*, size_t> allocate{library, "cuMemAlloc_v2"};
  Entry<Address> free{library, "cuMemFree_v2"};
  Entry<void*, int, Address> pointer_attribute{library, "cuPointerGetAttribute"};
  Entry<void**, size_t, unsigned> allocate_host{library, "cuMemHostAlloc"};
  Entry<Address*, void*, unsigned> map_host{library, "cuMemHostGetDevicePointer_v2"};
  Entry<Address, const void*, size_t, StreamHandle> upload{library, "cuMemcpyHtoDAsync_v2"};
  Entry<void*, Address, size_t, StreamHandle> download{library, "cuMemcpyDtoHAsync_v2"};
  Entry<Address, Address, size_t, StreamHandle> copy{library, "cuMemcpyDtoDAsync_v2"};
  Entry<Address, unsigned char, size_t, StreamHandle> fill{library, "cuMemsetD8Async"};

  Entry<StreamHandle*, unsigned> create_stream{library, "cuStreamCreate"};
  Entry<StreamHandle> destroy_stream{library, "cuStreamDestroy_v2"};
  Entry<StreamHandle, int*> stream_device{library, "cuStreamGetDevice"};
  Entry<StreamHandle> finish_stream{library, "cuStreamSynchronize"};
  Entry<StreamHandle> query_stream{library, "cuStreamQuery"};
  Entry<StreamHandle, Address, uint32_t, unsigned> write_word{library, "cuStreamWriteValue32_v2"};

  Entry<EventHandle*, unsigned> create_event{library, "cuEventCreate"};
  Entry<EventHandle> destroy_event{library, "cuEventDestroy_v2"};
  Entry<EventHandle, StreamHandle> record_event{library, "cuEventRecord"};
  Entry<StreamHandle, EventHandle, unsigned> wait_for_event{library, "cuStreamWaitEvent"};
  Entry<float*, EventHandle, EventHandle> milliseconds_between{library, "cuEventElapsedTime_v2"};

  Entry<ModuleHandle*, const void*> load_module{library, "cuModuleLoadData"};
  Entry<ModuleHandle> unload_module{library, "cuModuleUnload"};
  Entry<Function*, ModuleHandle, const char*> module_function{library, "cuModuleGetFunction"};
  Entry<Function, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Entry<const LaunchConfig*, Function, void**, void**> launch{library, "cuLaunchKernelEx"};

  Entry<TensorMap*, int, uint32_t, Address, const uint64_t*, const uint64_t*, const uint32_t*,
        const uint32_t*, int, int, int, int>
      map_tiles{library, "cuTensorMapEncodeTiled"};
  Entry<TensorMap*, int, uint32_t, Address, const uint64_t*, const uint64_t*, const int*,
        const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int>
      map_windows{library, "cuTensorMapEncodeIm2col"};

  Entry<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Entry<StreamHandle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Entry<StreamHandle, GraphHandle*> end_capture{library, "cuStreamEndCapture"};
  Entry<GraphHandle> destroy_graph{library, "cuGraphDestroy"};
  Entry<GraphExec*, GraphHandle, unsigned long long> instantiate{library,
                                                                 "cuGraphInstantiateWithFlags"};
  Entry<GraphExec, StreamHandle> launch_graph{library, "cuGraphLaunch"};
  Entry<GraphExec> destroy_exec{library, "cuGraphExecDestroy"};
};

const Driver& driver();

// Whether this is a fork of the process that opened the driver. It must not call NVIDIA's
// libraries.
bool is_forked();

// Calls a function that frees something, where that is allowed. Its failure is of no use to anyone.
template <class Handle>
auto deleter(const Entry<Handle>& destroy) {
  return [function = destroy.attempt](Handle handle) {
    if (!is_forked()) function(handle);
  };
}

// 90 for sm_90.
int architecture_of(int index);

// Never destroyed. Its context is the primary one, which other libraries in the process share.
struct Gpu {
  explicit Gpu(int index);

  // Whether it has the instructions of device/tensor_cores.cu.
  bool has_bfloat16_cores() const { return architecture >= 80; }

  // Whether the driver knows the address as memory that kernels can use.
  bool can_address(Address address) const;

  int index;
  int device = 0;  // a CUdevice
  Context context = nullptr;
  std::string name;
  size_t memory_bytes = 0;
  int processor_count = 0;
  int architecture;
  int shared_bytes;  // the most that a block can ask for
};

// Makes a GPU's context current on this thread, and then puts back the one that was. Meanwhile the
// thread may allocate, free and wait without spoiling a stream capture of another library's.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu) noexcept;
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();

 private:
  Context displaced_ = nullptr;
  bool restores_context_ = false;
  int capture_mode_ = kCaptureRelaxed;
};

// Device memory of our own, aligned to 256 bytes.
class Allocation : public Memory {
 public:
  Allocation(const Gpu& gpu, size_t bytes);
  Allocation(const Allocation&) = delete;
  ~Allocation() override;

  Address address() const { return reinterpret_cast<Address>(handle); }

 private:
  const Gpu& gpu_;
};

inline Address address_of(Binding binding) {
  return binding.memory ? reinterpret_cast<Address>(binding.memory->handle) + binding.offset : 0;
}

// These wait for the copy.
void copy_to_device(const Gpu& gpu, Address to, const void* from, size_t nbytes);
void copy_to_host(const Gpu& gpu, void* to, Address from, size_t nbytes);

}  // namespace mg::cuda
