#include <algorithm>
#include <bit>

#include "cuda/compile.h"
#include "cuda/planner.h"
#include "cuda/stream.h"

namespace mg::cuda {
namespace {

constexpr size_t kDefaultThreads = 256;
constexpr size_t kMostThreads = 1024;
constexpr size_t kMostThreadsAlong[] = {1024, 1024, 64};
constexpr size_t kMostBlocksAlong[] = {INT32_MAX, 65535, 65535};

Grid grid_of(const KernelLaunch& launch) {
  Grid grid;
  size_t total = 1;
  for (size_t d = 0; d < 3; ++d) {
    size_t threads = launch.threadgroup[d];
    if (threads == 0) {
      threads = std::min({std::bit_ceil(launch.grid[d]),
                          std::max<size_t>(kDefaultThreads / total, 1), kMostThreadsAlong[d]});
    }
    if (threads > kMostThreadsAlong[d] || (total *= threads) > kMostThreads) {
      fail(ErrorKind::Value, "kernel ", launch.entry,
           ": on CUDA a threadgroup has at most 1024 threads, and 64 along its third axis");
    }
    const size_t blocks = divide_up(launch.grid[d], threads);
    if (blocks > kMostBlocksAlong[d]) {
      fail(ErrorKind::Value, "kernel ", launch.entry, ": its grid needs ", blocks,
           " threadgroups along axis ", d, ", and CUDA allows ", kMostBlocksAlong[d]);
    }
    grid.threads[d] = static_cast<unsigned>(threads);
    grid.blocks[d] = static_cast<unsigned>(blocks);
  }
  return grid;
}

std::shared_ptr<Module> loaded_module(const Gpu& gpu, const std::string& source) {
  const std::shared_ptr<Module> module = Module::of(gpu, source, true);
  ModuleLoader loader;
  loader.add(module);
  loader.finish();
  return module;
}

class CustomKernel : public Step {
 public:
  CustomKernel(const Gpu& gpu, const KernelLaunch& launch)
      : gpu_(gpu),
        grid_(grid_of(launch)),
        module_(loaded_module(gpu, launch.source)),
        function_(module_->function(launch.entry)),
        table_(gpu, (launch.table.size() + 1) * sizeof(int64_t)) {
    copy_to_device(gpu, table_.address(), launch.table.data(),
                   launch.table.size() * sizeof(int64_t));
  }

  void encode(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    if (std::count(grid_.blocks.begin(), grid_.blocks.end(), 0u) > 0) return;
    std::vector<Address> arguments;
    for (Binding binding : inputs) arguments.push_back(address_of(binding));
    for (Binding binding : outputs) arguments.push_back(address_of(binding));
    arguments.push_back(table_.address());
    const ContextScope scope(gpu_);
    launch_kernel(function_, grid_, stream_of(encoder).handle, arguments);
  }

 private:
  const Gpu& gpu_;
  const Grid grid_;
  const std::shared_ptr<Module> module_;
  const Function function_;
  const Allocation table_;
};

}  // namespace

std::unique_ptr<Step> compile_kernel(const Gpu& gpu, const KernelLaunch& launch) {
  return std::make_unique<CustomKernel>(gpu, launch);
}

}  // namespace mg::cuda
