#include "cuda/compiler.h"

#include <poll.h>

#include <algorithm>
#include <thread>

#include "cuda/disk_cache.h"
#include "graph/cancellation.h"
#include "graph/constant.h"
#include "runtime/ticket.h"

namespace mg::cuda {
namespace {

constexpr unsigned kMostProcesses = 16;

std::string cache_key(const Module& module) {
  return text("NVRTC ", nvrtc_version(), " ", module.options, "\n", module.source);
}

}  // namespace

std::shared_ptr<Module> Module::of(const Gpu& gpu, std::string source, bool contracts) {
  const std::string key = text("cuda module ", gpu.index, " ", contracts, " ", source);
  return std::static_pointer_cast<Module>(shared_object(
      key, [&] { return std::make_shared<Module>(gpu, std::move(source), contracts); }));
}

Module::Module(const Gpu& gpu, std::string source, bool contracts)
    : source(std::move(source)),
      options(text("--gpu-architecture=sm_", target_for(gpu.architecture),
                   gpu.architecture == 90 ? "a" : "",  // with the instructions that only Hopper has
                   " --std=c++17 --device-as-default-execution-space --minimal --fmad=",
                   contracts ? "true" : "false")),
      gpu_(gpu) {}

Module::~Module() {
  const ContextScope scope(gpu_);
  if (handle_) deleter(driver().unload_module)(handle_);
}

bool Module::is_loaded() const {
  const std::lock_guard lock(mutex_);
  return handle_;
}

// Two threads may have compiled it at once.
void Module::load(const std::string& cubin) {
  const std::lock_guard lock(mutex_);
  const ContextScope scope(gpu_);
  if (!handle_) driver().load_module(&handle_, cubin.data());
}

Function Module::function(const std::string& entry) const {
  const ContextScope scope(gpu_);
  Function function = nullptr;
  driver().module_function(&function, handle_, entry.c_str());
  return function;
}

ModuleLoader::~ModuleLoader() {
  for (std::unique_ptr<NvrtcProcess>& process : idle_) NvrtcProcess::release(std::move(process));
}

void ModuleLoader::add(std::shared_ptr<Module> module) {
  if (!added_.insert(module).second || module->is_loaded()) return;
  if (const auto cached = read_cached(cache_key(*module))) return module->load(*cached);
  waiting_.push_back(module.get());
  advance(0);
}

void ModuleLoader::finish() {
  while (!waiting_.empty() || !running_.empty()) {
    check_cancelled();
    advance(static_cast<int>(1000 * kInterruptInterval));
  }
}

void ModuleLoader::advance(int milliseconds) {
  const size_t most = std::clamp(std::thread::hardware_concurrency(), 1u, kMostProcesses);
  for (; !waiting_.empty() && running_.size() < most; waiting_.pop_front()) {
    if (idle_.empty()) idle_.push_back(NvrtcProcess::acquire());
    running_.push_back({waiting_.front(), std::move(idle_.back())});
    idle_.pop_back();
    running_.back().process->begin(waiting_.front()->options, waiting_.front()->source);
  }
  std::vector<pollfd> sockets;
  for (const Compilation& running : running_) {
    sockets.push_back({running.process->socket(), POLLIN, 0});
  }
  if (poll(sockets.data(), sockets.size(), milliseconds) <= 0) return;
  for (size_t i = sockets.size(); i-- > 0;) {
    if (sockets[i].revents == 0) continue;
    Module& module = *running_[i].module;
    const std::string cubin = running_[i].process->finish();
    idle_.push_back(std::move(running_[i].process));
    running_.erase(running_.begin() + i);
    write_cached(cache_key(module), cubin);
    module.load(cubin);
  }
}

}  // namespace mg::cuda
