#include "cuda/plan.h"

#include <algorithm>
#include <list>
#include <utility>

#include "cuda/stream.h"

namespace mg::cuda {
namespace {

using Addresses = std::vector<Address>;

constexpr size_t kFewestReplayed = 4;  // launches; fewer start sooner one by one
constexpr size_t kMostAtEdge = 2;
constexpr size_t kMostReplays = 16;

bool uses_bindings(const Launch& launch) {
  return std::any_of(launch.arguments.begin(), launch.arguments.end(),
                     [](Ref ref) { return ref.base >= Ref::kFirstBinding; });
}

void run(std::span<const Launch> launches, const Addresses& bases, StreamHandle stream) {
  thread_local Addresses arguments;
  for (const Launch& launch : launches) {
    arguments.clear();
    for (Ref ref : launch.arguments) arguments.push_back(bases[ref.base] + ref.offset);
    launch.run(stream, arguments.data());
  }
}

// Null if the launches cannot be captured, as when another thread synchronises the device
// meanwhile.
std::shared_ptr<GraphExecObject> capture(std::span<const Launch> launches, const Addresses& bases) {
  StreamHandle stream = nullptr;
  driver().create_stream(&stream, kStreamNonBlocking);
  const std::unique_ptr<StreamObject, int (*)(StreamHandle)> owner(stream,
                                                                   driver().destroy_stream.attempt);
  driver().begin_capture(stream, kCaptureRelaxed);
  bool is_whole = true;
  try {
    run(launches, bases, stream);
  } catch (const std::exception&) {
    is_whole = false;
  }
  GraphHandle graph = nullptr;
  GraphExec exec = nullptr;
  if (driver().end_capture.attempt(stream, &graph) != 0) return nullptr;
  is_whole = is_whole && driver().instantiate.attempt(&exec, graph, 0) == 0;
  driver().destroy_graph.attempt(graph);
  if (!is_whole) return nullptr;
  return {exec, deleter(driver().destroy_exec)};
}

// A CUDA graph holds addresses, so there is one for each set of them that comes a second time.
// Pooled results and resident inputs make that the usual case.
class Replayer {
 public:
  explicit Replayer(std::span<const Launch> launches) : launches_(launches) {
    for (const Launch& launch : launches) {
      for (Ref ref : launch.arguments) used_bases_.push_back(ref.base);
    }
    std::sort(used_bases_.begin(), used_bases_.end());
    used_bases_.erase(std::unique(used_bases_.begin(), used_bases_.end()), used_bases_.end());
  }

  void launch(const Addresses& bases, StreamHandle stream) {
    if (launches_.size() >= kFewestReplayed) {
      const std::lock_guard lock(mutex_);
      if (const GraphExec exec = graph_for(bases)) return driver().launch_graph(exec, stream);
    }
    run(launches_, bases, stream);
  }

 private:
  struct Replay {
    Addresses addresses;
    bool was_tried = false;
    std::shared_ptr<GraphExecObject> exec = {};
  };

  GraphExec graph_for(const Addresses& bases) {
    Addresses addresses;
    addresses.reserve(used_bases_.size());
    for (uint32_t base : used_bases_) addresses.push_back(bases[base]);
    const auto found = std::find_if(replays_.begin(), replays_.end(),
                                    [&](const Replay& old) { return old.addresses == addresses; });
    if (found == replays_.end()) {
      if (replays_.size() == kMostReplays) replays_.pop_back();
      replays_.insert(replays_.begin(), {std::move(addresses)});
      return nullptr;
    }
    std::rotate(replays_.begin(), found, found + 1);
    Replay& replay = replays_.front();
    if (!std::exchange(replay.was_tried, true)) replay.exec = capture(launches_, bases);
    return replay.exec.get();
  }

  const std::span<const Launch> launches_;
  std::vector<uint32_t> used_bases_;
  std::mutex mutex_;
  std::vector<Replay> replays_;  // the latest first
};

// The launches to replay. Where only the first and last few touch a binding, as in most networks,
// these are left out, and one CUDA graph serves every run.
std::span<const Launch> replayed_part(std::span<const Launch> all) {
  size_t first = 0, end = all.size();
  if (end < kFewestReplayed + 2 * kMostAtEdge) return all;
  for (size_t i = 0; i < kMostAtEdge; ++i) {
    if (uses_bindings(all[i])) first = i + 1;
    if (uses_bindings(all[all.size() - 1 - i])) end = all.size() - 1 - i;
  }
  const std::span<const Launch> middle = all.subspan(first, end - first);
  return std::any_of(middle.begin(), middle.end(), uses_bindings) ? all : middle;
}

class Plan : public Step {
 public:
  Plan(const Gpu& gpu, LaunchList list, std::vector<size_t> binding_bytes)
      : gpu_(gpu),
        list_(std::move(list)),
        binding_bytes_(std::move(binding_bytes)),
        middle_(replayed_part(list_.launches)) {
    // A launch that cannot be replayed is alone in its part, which is then too short for a graph.
    for (auto first = middle_.begin(), end = first; first != middle_.end(); first = end) {
      end = std::find_if_not(first, middle_.end(), std::mem_fn(&Launch::is_replayable));
      if (end == first) ++end;
      parts_.emplace_back(std::span(first, end));
    }
  }

  void encode(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    const std::span<const Launch> all = list_.launches;
    with_bases(encoder, inputs, outputs, [&](const Addresses& bases, StreamHandle stream) {
      run({all.begin(), middle_.begin()}, bases, stream);
      for (Replayer& part : parts_) part.launch(bases, stream);
      run({middle_.end(), all.end()}, bases, stream);
    });
  }

  std::vector<StepTime> profile(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    const ContextScope scope(gpu_);
    std::vector<std::shared_ptr<EventObject>> marks;
    while (marks.size() <= list_.launches.size()) {
      EventHandle event = nullptr;
      driver().create_event(&event, 0);
      marks.emplace_back(event, driver().destroy_event.attempt);
    }
    with_bases(encoder, inputs, outputs, [&](const Addresses& bases, StreamHandle stream) {
      driver().record_event(marks[0].get(), stream);
      for (size_t i = 0; i < list_.launches.size(); ++i) {
        run({&list_.launches[i], 1}, bases, stream);
        driver().record_event(marks[i + 1].get(), stream);
      }
    });
    driver().finish_stream(stream_of(encoder).handle);
    std::vector<StepTime> times;
    for (size_t i = 0; i < list_.launches.size(); ++i) {
      float milliseconds = 0;
      driver().milliseconds_between(&milliseconds, marks[i].get(), marks[i + 1].get());
      times.push_back({list_.launches[i].label, milliseconds * 1e-3});
    }
    return times;
  }

 private:
  struct Staged {
    size_t binding;
    Address own;
    size_t scratch_offset;
  };

  // Calls `work` with this run's base addresses. Unaligned bindings go through scratch memory.
  template <class Work>
  void with_bases(Encoder& encoder, Bindings inputs, Bindings outputs, Work work) {
    StreamState& stream = stream_of(encoder);
    const ContextScope scope(gpu_);
    thread_local Addresses bases;
    bases.assign(Ref::kFirstBinding, 0);
    for (Binding binding : inputs) bases.push_back(address_of(binding));
    for (Binding binding : outputs) bases.push_back(address_of(binding));

    size_t scratch_bytes = list_.scratch_bytes;
    std::vector<Staged> staged;
    for (size_t i = 0; i < binding_bytes_.size(); ++i) {
      if (bases[Ref::kFirstBinding + i] % kVectorBytes == 0) continue;
      staged.push_back({i, bases[Ref::kFirstBinding + i], scratch_bytes});
      scratch_bytes += aligned(binding_bytes_[i]);
    }
    if (scratch_bytes == 0) return work(bases, stream.handle);

    const std::lock_guard lock(stream.scratch_mutex);
    const Address scratch = bases[Ref::kScratch] = stream.scratch(scratch_bytes);
    for (const auto& [i, own, offset] : staged) {
      bases[Ref::kFirstBinding + i] = scratch + offset;
      if (i < inputs.size()) driver().copy(scratch + offset, own, binding_bytes_[i], stream.handle);
    }
    work(bases, stream.handle);
    for (const auto& [i, own, offset] : staged) {
      if (i >= inputs.size())
        driver().copy(own, scratch + offset, binding_bytes_[i], stream.handle);
    }
  }

  const Gpu& gpu_;
  const LaunchList list_;
  const std::vector<size_t> binding_bytes_;
  const std::span<const Launch> middle_;
  std::list<Replayer> parts_;  // of the middle
};

}  // namespace

std::unique_ptr<Step> make_plan(const Gpu& gpu, LaunchList list,
                                std::vector<size_t> binding_bytes) {
  return std::make_unique<Plan>(gpu, std::move(list), std::move(binding_bytes));
}

}  // namespace mg::cuda
