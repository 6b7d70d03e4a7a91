// Collects the launches that make up a plan.
#pragma once

#include <unordered_set>

#include <functional>

#include "cuda/compiler.h"
#include "cuda/source.h"
#include "loops/fusion.h"

namespace mg::cuda {

// Of every base address. A plan copies a binding that falls short of it.
constexpr int64_t kVectorBytes = 16;
// Of scratch memory, which cuBLASLt asks of its workspace.
constexpr size_t kScratchAlignment = 256;

constexpr size_t aligned(size_t bytes) { return round_up(bytes, kScratchAlignment); }

// A launch's argument: an offset from one of a run's base addresses.
struct Ref {
  // The first base is 0, for constants and plain numbers. The inputs and the outputs follow these.
  enum Base : uint32_t { kZero, kScratch, kFirstBinding };

  uint32_t base = kZero;
  uint64_t offset = 0;

  static Ref number(uint64_t value) { return {kZero, value}; }
  Ref operator+(int64_t bytes) const { return {base, offset + bytes}; }
  bool is_constant() const { return base == kZero; }
  int64_t alignment() const;  // up to kVectorBytes
};

struct Launch {
  std::string label;
  std::vector<Ref> arguments;
  // Several threads may call it at once.
  std::function<void(StreamHandle stream, Address* arguments)> run;
  bool is_replayable = true;  // whether a CUDA graph can stand for it
};

struct Grid {
  std::array<unsigned, 3> blocks = {1, 1, 1};
  std::array<unsigned, 3> threads = {1, 1, 1};
  unsigned shared_bytes = 0;  // for each block, besides the arrays that the kernel declares
  bool starts_early = false;

  static Grid of_blocks(int64_t blocks, int64_t threads, int64_t shared_bytes = 0);
  // At least this many threads.
  static Grid covering(int64_t threads);
  // The same, for a kernel that calls await_inputs, and so may start before the last one has ended.
  Grid early() const { return {blocks, threads, shared_bytes, true}; }
};

// Writes a struct that a kernel takes by value after its other arguments, given their addresses.
using WriteRecord = std::function<void(void* record, const Address* arguments)>;
constexpr size_t kMostRecordBytes = 512;

void launch_kernel(Function function, const Grid& grid, StreamHandle stream,
                   std::span<Address> arguments, const WriteRecord& write_record = {});

struct LaunchList {
  std::vector<Launch> launches;
  size_t scratch_bytes = 0;
  std::vector<std::shared_ptr<void>> resources;  // modules and constants
};

class Planner {
 public:
  // Workspace is taken from the scratch memory past `scratch_bytes`.
  Planner(const Gpu& gpu, const CompileOptions& options, size_t scratch_bytes);

  // Names the launches that follow, and frees the workspace of those before.
  void begin_task(std::string label);
  // Memory that lasts until the task's end.
  Ref workspace(size_t nbytes);
  Ref keep(std::shared_ptr<Allocation> allocation);

  void add(std::vector<Ref> arguments, decltype(Launch::run) run, std::string_view detail = {});
  // For a call that waits for the GPU, or for other streams.
  void add_unreplayable(std::vector<Ref> arguments, decltype(Launch::run) run,
                        std::string_view detail);
  void add_kernel(const Source& source, std::string entry, Grid grid, std::vector<Ref> arguments,
                  WriteRecord write_record = {});
  void add_copy(Ref to, Ref from, size_t nbytes);
  void add_clear(Ref to, size_t nbytes);

  // Whether so many different kernels are being compiled, as for an unrolled loop, that further
  // ones should be general enough to share.
  bool has_many_kernels() const { return modules_.size() >= 256; }

  // Waits for the kernels to compile.
  LaunchList finish();

  const Gpu& gpu;
  const CompileOptions options;

 private:
  struct PendingKernel {
    size_t launch;
    std::shared_ptr<Module> module;
    std::string entry;
    Grid grid;
    WriteRecord write_record;
  };

  LaunchList list_;
  std::vector<PendingKernel> kernels_;
  ModuleLoader loader_;
  std::unordered_set<const Module*> modules_;
  std::string label_;
  const size_t workspace_start_;
  size_t workspace_end_;
};

}  // namespace mg::cuda
