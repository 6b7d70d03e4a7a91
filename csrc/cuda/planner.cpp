#include "cuda/planner.h"

#include <algorithm>
#include <numeric>

namespace mg::cuda {

int64_t Ref::alignment() const { return std::gcd<int64_t>(offset % kVectorBytes, kVectorBytes); }

Grid Grid::of_blocks(int64_t blocks, int64_t threads, int64_t shared_bytes) {
  return {{static_cast<unsigned>(blocks), 1, 1},
          {static_cast<unsigned>(threads), 1, 1},
          static_cast<unsigned>(shared_bytes)};
}

Grid Grid::covering(int64_t threads) {
  const int64_t block = std::min<int64_t>(256, round_up(threads, 32));
  return of_blocks(divide_up(threads, block), block);
}

void launch_kernel(Function function, const Grid& grid, StreamHandle stream,
                   std::span<Address> arguments, const WriteRecord& write_record) {
  thread_local std::vector<void*> pointers;
  pointers.clear();
  for (Address& argument : arguments) pointers.push_back(&argument);
  alignas(TensorMap) std::byte record[kMostRecordBytes];
  if (write_record) {
    write_record(record, arguments.data());
    pointers.push_back(record);
  }
  LaunchAttribute early{kStartsEarly, {1}};
  const LaunchConfig config{grid.blocks, grid.threads, grid.shared_bytes,
                            stream,      &early,       grid.starts_early};
  driver().launch(&config, function, pointers.data(), nullptr);
}

Planner::Planner(const Gpu& gpu, const CompileOptions& options, size_t scratch_bytes)
    : gpu(gpu),
      options(options),
      workspace_start_(aligned(scratch_bytes)),
      workspace_end_(workspace_start_) {
  list_.scratch_bytes = workspace_start_;
}

void Planner::begin_task(std::string label) {
  label_ = std::move(label);
  workspace_end_ = workspace_start_;
}

Ref Planner::workspace(size_t nbytes) {
  if (nbytes == 0) return {};
  const Ref start{Ref::kScratch, workspace_end_};
  workspace_end_ += aligned(nbytes);
  list_.scratch_bytes = std::max(list_.scratch_bytes, workspace_end_);
  return start;
}

Ref Planner::keep(std::shared_ptr<Allocation> allocation) {
  const Ref start = Ref::number(allocation->address());
  list_.resources.push_back(std::move(allocation));
  return start;
}

void Planner::add(std::vector<Ref> arguments, decltype(Launch::run) run, std::string_view detail) {
  list_.launches.push_back({detail.empty() ? label_ : text(label_, " [", detail, "]"),
                            std::move(arguments), std::move(run)});
}

void Planner::add_unreplayable(std::vector<Ref> arguments, decltype(Launch::run) run,
                               std::string_view detail) {
  add(std::move(arguments), std::move(run), detail);
  list_.launches.back().is_replayable = false;
}

void Planner::add_kernel(const Source& source, std::string entry, Grid grid,
                         std::vector<Ref> arguments, WriteRecord write_record) {
  grid.starts_early &= gpu.architecture >= 90;
  // Without contraction, a value that two kernels compute is the same in both, and is NumPy's.
  std::shared_ptr<Module> module = Module::of(gpu, source.code, options.fast_math);
  if (modules_.insert(module.get()).second) {
    loader_.add(module);
    list_.resources.push_back(module);
  }
  add(std::move(arguments), nullptr, entry);
  kernels_.push_back({list_.launches.size() - 1, std::move(module), std::move(entry), grid,
                      std::move(write_record)});
}

void Planner::add_copy(Ref to, Ref from, size_t nbytes) {
  add(
      {to, from},
      [nbytes](StreamHandle stream, Address* at) { driver().copy(at[0], at[1], nbytes, stream); },
      "copy");
}

void Planner::add_clear(Ref to, size_t nbytes) {
  add(
      {to}, [nbytes](StreamHandle stream, Address* at) { driver().fill(at[0], 0, nbytes, stream); },
      "clear");
}

LaunchList Planner::finish() {
  loader_.finish();
  for (const PendingKernel& kernel : kernels_) {
    Launch& launch = list_.launches[kernel.launch];
    const Function function = kernel.module->function(kernel.entry);
    if (const int bytes = static_cast<int>(kernel.grid.shared_bytes)) {
      driver().set_function_attribute(function, kMostSharedBytes, bytes);
    }
    launch.run = [function, grid = kernel.grid, write_record = kernel.write_record,
                  count = launch.arguments.size()](StreamHandle stream, Address* arguments) {
      launch_kernel(function, grid, stream, {arguments, count}, write_record);
    };
  }
  return std::move(list_);
}

}  // namespace mg::cuda
