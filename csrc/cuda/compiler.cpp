#include "cuda/compiler.h"

#include <algorithm>

#include "cuda/disk_cache.h"
#include "cuda/signals.h"
#include "graph/constant.h"

namespace mg::cuda {
namespace {

using NvrtcProgram = struct ProgramObject*;
constexpr int kCompilationFailed = 6;  // NVRTC_ERROR_COMPILATION

void raise_nvrtc_error(const char* function, int status);

struct Nvrtc {
  Library library{"libnvrtc.so.13", "nvidia/cu13/lib", raise_nvrtc_error};

  Entry<int*, int*> version{library, "nvrtcVersion"};
  Entry<int*> architecture_count{library, "nvrtcGetNumSupportedArchs"};
  Entry<int*> architectures{library, "nvrtcGetSupportedArchs"};
  Entry<NvrtcProgram*, const char*, const char*, int, const char* const*, const char* const*>
      create{library, "nvrtcCreateProgram"};
  Entry<NvrtcProgram*> destroy{library, "nvrtcDestroyProgram"};
  Entry<NvrtcProgram, int, const char* const*> compile{library, "nvrtcCompileProgram"};
  Entry<NvrtcProgram, size_t*> log_size{library, "nvrtcGetProgramLogSize"};
  Entry<NvrtcProgram, char*> log{library, "nvrtcGetProgramLog"};
  Entry<NvrtcProgram, size_t*> cubin_size{library, "nvrtcGetCUBINSize"};
  Entry<NvrtcProgram, char*> cubin{library, "nvrtcGetCUBIN"};
};

// NVRTC opens its built-ins by name, and does not look in its own folder.
const Nvrtc* open_nvrtc() {
  auto opened = std::make_unique<Nvrtc>();
  int major = 0, minor = 0;
  opened->version(&major, &minor);
  Library(text("libnvrtc-builtins.so.", major, ".", minor), "nvidia/cu13/lib", raise_nvrtc_error);
  intercept_signal_calls(opened->library);
  return opened.release();
}

const Nvrtc& nvrtc() {
  static const Nvrtc* opened = open_nvrtc();
  return *opened;
}

void raise_nvrtc_error(const char* function, int status) {
  fail(ErrorKind::Device, function,
       " failed: ", status_text(nvrtc().library, "nvrtcGetErrorString", status));
}

std::string fetch(NvrtcProgram program, const Entry<NvrtcProgram, size_t*>& get_size,
                  const Entry<NvrtcProgram, char*>& get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

std::string compile(const std::string& source, const std::vector<const char*>& options) {
  const KeptSignalHandlers kept;
  NvrtcProgram program = nullptr;
  nvrtc().create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<NvrtcProgram, int (*)(NvrtcProgram*)> owner(&program,
                                                                    nvrtc().destroy.attempt);
  const int status =
      nvrtc().compile.attempt(program, static_cast<int>(options.size()), options.data());
  if (status == 0) return fetch(program, nvrtc().cubin_size, nvrtc().cubin);
  fail(status == kCompilationFailed ? ErrorKind::Value : ErrorKind::Device,
       "the CUDA kernel does not compile:\n",
       fetch(program, nvrtc().log_size, nvrtc().log).c_str());
}

std::string cubin_for(const Gpu& gpu, const std::string& source, bool contracts) {
  const std::string architecture = text("--gpu-architecture=sm_", target_for(gpu.architecture));
  const std::vector<const char*> options = {architecture.c_str(), "--std=c++17",
                                            "--device-as-default-execution-space", "--minimal",
                                            contracts ? "--fmad=true" : "--fmad=false"};
  int major = 0, minor = 0;
  nvrtc().version(&major, &minor);
  std::string key = text("NVRTC ", major, ".", minor);
  for (const char* option : options) key += text(" ", option);
  key += text("\n", source);
  if (std::optional<std::string> cached = read_cached(key)) return *cached;
  std::string cubin = compile(source, options);
  write_cached(key, cubin);
  return cubin;
}

}  // namespace

// A cubin also runs on the later minor versions of its architecture.
int target_for(int architecture) {
  int count = 0;
  nvrtc().architecture_count(&count);
  std::vector<int> known(count);
  nvrtc().architectures(known.data());
  int best = 0;
  for (int target : known) {
    if (target / 10 == architecture / 10 && target <= architecture) best = std::max(best, target);
  }
  return best;
}

std::shared_ptr<Module> Module::of(const Gpu& gpu, std::string source, bool contracts) {
  const std::string key = text("cuda module ", gpu.index, " ", contracts, " ", source);
  return std::static_pointer_cast<Module>(shared_object(
      key, [&] { return std::make_shared<Module>(gpu, std::move(source), contracts); }));
}

Module::Module(const Gpu& gpu, std::string source, bool contracts)
    : gpu_(gpu), source_(std::move(source)), contracts_(contracts) {}

Module::~Module() {
  const ContextScope scope(gpu_);
  if (handle_) deleter(driver().unload_module)(handle_);
}

void Module::load() {
  const std::lock_guard lock(mutex_);
  if (handle_) return;
  const std::string cubin = cubin_for(gpu_, source_, contracts_);
  const ContextScope scope(gpu_);
  driver().load_module(&handle_, cubin.data());
}

Function Module::function(const std::string& entry) {
  load();
  const ContextScope scope(gpu_);
  Function function = nullptr;
  driver().module_function(&function, handle_, entry.c_str());
  return function;
}

BackgroundLoader::~BackgroundLoader() {
  {
    const std::lock_guard lock(mutex_);
    waiting_.clear();
  }
  for (std::thread& thread : threads_) thread.join();
}

void BackgroundLoader::add(std::shared_ptr<Module> module) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(module));
  if (busy_threads_ >= std::clamp(std::thread::hardware_concurrency(), 1u, 16u)) return;
  threads_.emplace_back([this] { work(); });
  ++busy_threads_;
}

void BackgroundLoader::work() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    const std::shared_ptr<Module> module = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    try {
      module->load();
    } catch (const std::exception&) {
      // The planning thread loads it again, and raises there.
    }
    lock.lock();
  }
  --busy_threads_;
}

}  // namespace mg::cuda
