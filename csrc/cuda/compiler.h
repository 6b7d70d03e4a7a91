// Turns source text into loaded kernels.
#pragma once

#include <deque>
#include <mutex>
#include <unordered_set>

#include "cuda/driver.h"
#include "cuda/nvrtc_process.h"

namespace mg::cuda {

// One source's kernels on one GPU, shared by all plans that use the same text.
class Module {
 public:
  static std::shared_ptr<Module> of(const Gpu& gpu, std::string source, bool contracts);

  // `contracts`: whether a * b + c may round once.
  Module(const Gpu& gpu, std::string source, bool contracts);
  ~Module();

  bool is_loaded() const;
  void load(const std::string& cubin);
  // It must be loaded.
  Function function(const std::string& entry) const;

  const std::string source;
  const std::string options;  // NVRTC's

 private:
  const Gpu& gpu_;
  mutable std::mutex mutex_;
  ModuleHandle handle_ = nullptr;
};

// Compiles modules side by side while planning goes on, and loads them. A compile error raises
// ValueError with NVRTC's message. Destroying it ends the compilations that are left.
class ModuleLoader {
 public:
  ~ModuleLoader();

  void add(std::shared_ptr<Module> module);
  // Waits for them all, unless the compile is cancelled.
  void finish();

 private:
  struct Compilation {
    Module* module;
    std::unique_ptr<NvrtcProcess> process;
  };

  // Starts what there is room for, and loads what is ready within that time.
  void advance(int milliseconds);

  std::unordered_set<std::shared_ptr<Module>> added_;
  std::deque<Module*> waiting_;
  std::vector<Compilation> running_;
  std::vector<std::unique_ptr<NvrtcProcess>> idle_;
};

}  // namespace mg::cuda
