// Turns source text into loaded kernels with NVRTC.
#pragma once

#include <deque>
#include <mutex>
#include <thread>

#include "cuda/driver.h"

namespace mg::cuda {

// What to compile for, as in sm_90, or 0 if NVRTC has nothing that such a GPU runs. Raises
// DeviceError if NVRTC is missing.
int target_for(int architecture);

// One source's kernels on one GPU, shared by all plans that use the same text.
class Module {
 public:
  static std::shared_ptr<Module> of(const Gpu& gpu, std::string source, bool contracts);

  // `contracts`: whether a * b + c may round once.
  Module(const Gpu& gpu, std::string source, bool contracts);
  ~Module();

  // Compiles and loads it, once. A compile error raises ValueError with NVRTC's message.
  void load();
  Function function(const std::string& entry);

 private:
  const Gpu& gpu_;
  const std::string source_;
  const bool contracts_;
  std::mutex mutex_;
  ModuleHandle handle_ = nullptr;
};

// Loads modules on other threads while planning goes on. Errors are left for Module::function.
class BackgroundLoader {
 public:
  ~BackgroundLoader();
  void add(std::shared_ptr<Module> module);

 private:
  void work();

  std::mutex mutex_;
  std::deque<std::shared_ptr<Module>> waiting_;
  std::vector<std::thread> threads_;
  unsigned busy_threads_ = 0;
};

}  // namespace mg::cuda
