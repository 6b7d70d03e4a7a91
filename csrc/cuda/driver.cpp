#include "cuda/driver.h"

#include "runtime/ticket.h"

namespace mg::cuda {
namespace {

constexpr int kMultiprocessorCount = 16;     // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
constexpr int kComputeCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kComputeCapabilityMinor = 76;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr int kSharedMemory = 97;   // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
constexpr int kDevicePointer = 3;   // CU_POINTER_ATTRIBUTE_DEVICE_POINTER
constexpr int kNotInitialized = 3;  // CUDA_ERROR_NOT_INITIALIZED

uint32_t forks_at_opening = 0;

int attribute_of(int index, int attribute) {
  int device = 0, value = 0;
  driver().device(&device, index);
  driver().device_attribute(&value, attribute, device);
  return value;
}

StreamHandle thread_stream() { return reinterpret_cast<StreamHandle>(kThreadStream); }

}  // namespace

void raise_driver_error(const char* function, int status) {
  const char* reason = nullptr;
  driver().error_text.attempt(status, &reason);
  const bool is_inherited = status == kNotInitialized && fork_count() > 0;
  fail(status == kOutOfMemory ? ErrorKind::Memory : ErrorKind::Device,
       "CUDA: ", reason ? reason : "unknown error", " (error ", status, " from ", function, ")",
       is_inherited ? "; if the parent process used CUDA, use the 'spawn' start method" : "");
}

const Driver& driver() {
  static const Driver* opened = [] {
    forks_at_opening = fork_count();
    return new Driver;
  }();
  return *opened;
}

bool is_forked() { return forks_at_opening != fork_count(); }

int architecture_of(int index) {
  return 10 * attribute_of(index, kComputeCapabilityMajor) +
         attribute_of(index, kComputeCapabilityMinor);
}

Gpu::Gpu(int index)
    : index(index),
      processor_count(attribute_of(index, kMultiprocessorCount)),
      architecture(architecture_of(index)),
      shared_bytes(attribute_of(index, kSharedMemory)) {
  driver().device(&device, index);
  char model[256] = {};
  driver().device_name(model, sizeof model - 1, device);
  name = model;
  driver().device_memory(&memory_bytes, device);
  driver().retain_primary_context(&context, device);
}

bool Gpu::can_address(Address address) const {
  const ContextScope scope(*this);
  Address seen = 0;
  return driver().pointer_attribute.attempt(&seen, kDevicePointer, address) == 0;
}

// A failure here shows in the call that follows.
ContextScope::ContextScope(const Gpu& gpu) noexcept {
  if (is_forked()) return;
  driver().current_context.attempt(&displaced_);
  if (displaced_ != gpu.context) {
    driver().set_context.attempt(gpu.context);
    // CUDA's runtime takes the current context for the thread's GPU, and no context for the first.
    restores_context_ = displaced_ || gpu.index != 0;
  }
  driver().exchange_capture_mode.attempt(&capture_mode_);
}

ContextScope::~ContextScope() {
  if (is_forked()) return;
  driver().exchange_capture_mode.attempt(&capture_mode_);
  if (restores_context_) driver().set_context.attempt(displaced_);
}

Allocation::Allocation(const Gpu& gpu, size_t bytes) : gpu_(gpu) {
  const ContextScope scope(gpu);
  Address start = 0;
  const int status = driver().allocate.attempt(&start, bytes);
  if (status == kOutOfMemory) {
    fail(ErrorKind::Memory, gpu.name, " has no room for ", bytes, " more bytes");
  }
  if (status) raise_driver_error("cuMemAlloc", status);
  handle = reinterpret_cast<void*>(start);
  nbytes = bytes;
}

Allocation::~Allocation() {
  const ContextScope scope(gpu_);
  deleter(driver().free)(address());
}

void copy_to_device(const Gpu& gpu, Address to, const void* from, size_t nbytes) {
  if (nbytes == 0) return;
  const ContextScope scope(gpu);
  driver().upload(to, from, nbytes, thread_stream());
  driver().finish_stream(thread_stream());
}

void copy_to_host(const Gpu& gpu, void* to, Address from, size_t nbytes) {
  if (nbytes == 0) return;
  const ContextScope scope(gpu);
  driver().download(to, from, nbytes, thread_stream());
  driver().finish_stream(thread_stream());
}

}  // namespace mg::cuda
