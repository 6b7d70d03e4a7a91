#include "cuda/plan.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <list>
#include <utility>

#include "cuda/replay.h"
#include "cuda/stream.h"

namespace mg::cuda {
namespace {

constexpr size_t kFewestReplayed = 4;  // launches; fewer start sooner one by one
constexpr size_t kMostAtEdge = 2;
constexpr size_t kMostHeld = 4096;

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

std::vector<uint32_t> bases_used_by(std::span<const Launch> launches) {
  std::vector<uint32_t> used;
  for (const Launch& launch : launches) {
    for (Ref ref : launch.arguments) used.push_back(ref.base);
  }
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  return used;
}

// Launches that one CUDA graph can stand for.
class Part {
 public:
  explicit Part(std::span<const Launch> launches)
      : launches_(launches), used_bases_(bases_used_by(launches)) {}

  void launch(const Addresses& bases, StreamHandle stream) {
    const auto work = [&](StreamHandle on) { run(launches_, bases, on); };
    if (launches_.size() < kFewestReplayed) return work(stream);
    Addresses addresses;
    addresses.reserve(used_bases_.size());
    for (uint32_t base : used_bases_) addresses.push_back(bases[base]);
    if (!replays_.launch(std::move(addresses), work, stream)) work(stream);
  }

 private:
  const std::span<const Launch> launches_;
  const std::vector<uint32_t> used_bases_;
  Replays replays_;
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

class Plan;

// Each write to a variable in place cuts a run's plan, so a decoder has several for each layer.
// From the first such write on they are held back, and then one CUDA graph stands for them all.
class Chain : public HeldWork {
 public:
  void add(Plan& plan, Bindings inputs, Bindings outputs);
  void launch(StreamState& stream) override;

  size_t launch_count = 0;

 private:
  // The run keeps its plans until it has finished.
  std::vector<std::pair<Plan*, size_t>> plans_;  // each with its number of bindings
  Addresses key_;                                // each plan's id, and then its bindings
};

std::atomic<uint64_t> plans_made = 0;

class Plan : public Step {
 public:
  Plan(const Gpu& gpu, LaunchList list, std::vector<size_t> binding_bytes, bool starts_chain)
      : gpu_(gpu),
        list_(std::move(list)),
        binding_bytes_(std::move(binding_bytes)),
        starts_chain_(starts_chain),
        middle_(replayed_part(list_.launches)) {
    // A launch that cannot be replayed is alone in its part, which is then too short for a graph.
    for (auto first = middle_.begin(), end = first; first != middle_.end(); first = end) {
      end = std::find_if_not(first, middle_.end(), std::mem_fn(&Launch::is_replayable));
      if (end == first) ++end;
      parts_.emplace_back(std::span(first, end));
    }
  }

  void encode(Encoder& encoder, Bindings inputs, Bindings outputs) override {
    std::unique_ptr<HeldWork>& held = held_work_of(encoder);
    if ((held || starts_chain_) && can_join_chain(inputs, outputs)) {
      if (!held) held = std::make_unique<Chain>();
      Chain& chain = static_cast<Chain&>(*held);
      if (chain.launch_count < kMostHeld) return chain.add(*this, inputs, outputs);
    }
    with_bases(encoder, inputs, outputs,
               [&](const Addresses& bases, StreamHandle stream) { launch(bases, stream); });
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
  friend Chain;

  struct Staged {
    size_t binding;
    Address own;
    size_t scratch_offset;
  };

  bool can_join_chain(Bindings inputs, Bindings outputs) const {
    const auto is_aligned = [](Binding binding) { return address_of(binding) % kVectorBytes == 0; };
    const auto all = [](const auto& items, auto test) {
      return std::all_of(items.begin(), items.end(), test);
    };
    return all(list_.launches, std::mem_fn(&Launch::is_replayable)) &&
           (binding_bytes_.empty() || (all(inputs, is_aligned) && all(outputs, is_aligned)));
  }

  void launch(const Addresses& bases, StreamHandle stream) {
    const std::span<const Launch> all = list_.launches;
    run({all.begin(), middle_.begin()}, bases, stream);
    for (Part& part : parts_) part.launch(bases, stream);
    run({middle_.end(), all.end()}, bases, stream);
  }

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
  const bool starts_chain_;
  const uint64_t id_ = ++plans_made;
  const std::span<const Launch> middle_;
  std::list<Part> parts_;  // of the middle
  Replays chains_;         // that end with this plan
};

void Chain::add(Plan& plan, Bindings inputs, Bindings outputs) {
  const size_t count = inputs.size() + outputs.size();
  key_.reserve(std::bit_ceil(key_.size() + count + 2));  // so that only the next line can fail
  plans_.emplace_back(&plan, count);
  key_.push_back(plan.id_);
  for (Binding binding : inputs) key_.push_back(address_of(binding));
  for (Binding binding : outputs) key_.push_back(address_of(binding));
  launch_count += plan.list_.launches.size();
}

void Chain::launch(StreamState& stream) {
  if (plans_.empty()) return;
  const ContextScope scope(stream.gpu);
  size_t scratch_bytes = 0;
  for (const auto& [plan, count] : plans_)
    scratch_bytes = std::max(scratch_bytes, plan->list_.scratch_bytes);
  const std::lock_guard lock(stream.scratch_mutex);
  key_.push_back(scratch_bytes ? stream.scratch(scratch_bytes) : 0);
  const auto for_each_plan = [&](auto work) {
    Addresses bases;
    auto bindings = key_.begin();
    for (const auto& [plan, count] : plans_) {
      bases = {0, key_.back()};
      bases.insert(bases.end(), bindings + 1, bindings + 1 + count);
      bindings += 1 + count;
      work(*plan, bases);
    }
  };
  const auto run_all = [&](StreamHandle on) {
    for_each_plan([&](Plan& plan, const Addresses& bases) { run(plan.list_.launches, bases, on); });
  };
  if (launch_count >= kFewestReplayed &&
      plans_.back().first->chains_.launch(key_, run_all, stream.handle))
    return;
  for_each_plan([&](Plan& plan, const Addresses& bases) { plan.launch(bases, stream.handle); });
}

}  // namespace

std::unique_ptr<Step> make_plan(const Gpu& gpu, LaunchList list,
                                std::vector<size_t> binding_bytes) {
  return std::make_unique<Plan>(gpu, std::move(list), std::move(binding_bytes), false);
}

std::unique_ptr<Step> make_plan_in_place(const Gpu& gpu, LaunchList list, bool writes_variable) {
  return std::make_unique<Plan>(gpu, std::move(list), std::vector<size_t>(), writes_variable);
}

}  // namespace mg::cuda
