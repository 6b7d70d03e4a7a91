#include "cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace mg::cuda {
namespace {

using Seconds = std::chrono::duration<double>;
using StatePtr = std::shared_ptr<StreamState>;

// A wait spins at first, since a sleep takes longer than most kernels. Later it sleeps for a small
// share of the time that has passed.
constexpr Seconds kSpinTime{4e-3};
constexpr Seconds kLongestSleep{1e-3};
constexpr double kSleepShare = 1.0 / 128;

using Counter = std::atomic<uint32_t>;

// A word of host memory that every GPU can write. Freeing such memory would wait for the whole
// device, so it is kept for other streams.
std::shared_ptr<Counter> lease_counter() {
  constexpr size_t kPageBytes = 4096, kLineBytes = 64;
  static std::mutex mutex;
  static auto* spare = new std::vector<void*>;
  std::unique_lock lock(mutex);
  if (spare->empty()) {
    void* page = nullptr;
    driver().allocate_host(&page, kPageBytes, kPortableMapped);
    for (size_t at = 0; at < kPageBytes; at += kLineBytes)
      spare->push_back(static_cast<char*>(page) + at);
  }
  auto* counter = new (spare->back()) Counter(0);
  spare->pop_back();
  lock.unlock();
  return {counter, [](Counter* unused) {
            if (is_forked()) return;
            const std::lock_guard returning(mutex);
            spare->push_back(unused);
          }};
}

void check_foreign(const Gpu& gpu, StreamHandle stream) {
  if (reinterpret_cast<uintptr_t>(stream) == kThreadStream) {
    fail(ErrorKind::Value, "a queue works from several threads, so it cannot be CUDA's per-thread ",
         "default stream");
  }
  int device = 0;
  driver().stream_device(stream, &device);
  if (device != gpu.device) fail(ErrorKind::Value, "the stream is not one of cuda:", gpu.index);
}

class MarkFence : public Fence {
 public:
  explicit MarkFence(StatePtr stream) : stream_(std::move(stream)), mark_(stream_->mark()) {}

  // The runtime waits for every fence, so no late write reaches a counter's next owner.
  bool wait(double seconds) override {
    const auto start = std::chrono::steady_clock::now();
    while (!stream_->has_passed(mark_)) {
      const Seconds waited = std::chrono::steady_clock::now() - start;
      const bool is_late = waited.count() >= seconds;
      if (waited < kSpinTime && !is_late) continue;
      check_for_fault();
      if (is_late) return false;
      std::this_thread::sleep_for(std::min(waited * kSleepShare, kLongestSleep));
    }
    return true;
  }

 private:
  // After a fault the mark is never passed.
  void check_for_fault() const {
    const ContextScope scope(stream_->gpu);
    const int status = driver().query_stream.attempt(stream_->handle);
    if (status != 0 && status != kNotReady && !stream_->has_passed(mark_)) {
      raise_driver_error("a run", status);
    }
  }

  const StatePtr stream_;
  const uint32_t mark_;
};

class StreamEncoder : public Encoder {
 public:
  explicit StreamEncoder(StatePtr stream) : stream(std::move(stream)) {}

  void copy(Binding to, Binding from, size_t nbytes) override {
    if (nbytes == 0) return;
    launch_held_work();
    const ContextScope scope(stream->gpu);
    driver().copy(address_of(to), address_of(from), nbytes, stream->handle);
  }

  std::unique_ptr<Fence> commit() override {
    launch_held_work();
    const ContextScope scope(stream->gpu);
    return std::make_unique<MarkFence>(stream);
  }

  void* handle() override {
    launch_held_work();
    return stream->handle;
  }

  void launch_held_work() {
    if (const std::unique_ptr<HeldWork> work = std::move(held)) work->launch(*stream);
  }

  const StatePtr stream;
  std::unique_ptr<HeldWork> held;
};

class CudaStream : public Stream {
 public:
  explicit CudaStream(StatePtr state) : state_(std::move(state)) {}

  std::unique_ptr<Encoder> make_encoder(void* native) override {
    if (native && native != state_->handle) {
      fail(ErrorKind::Value, "on CUDA, a command buffer's handle is the stream of its queue");
    }
    return std::make_unique<StreamEncoder>(state_);
  }

  void* handle() const override { return state_->handle; }

 private:
  StatePtr state_;
};

}  // namespace

StreamState::StreamState(const Gpu& gpu, void* native)
    : gpu(gpu), handle(static_cast<StreamHandle>(native)), is_ours_(!native) {
  const ContextScope scope(gpu);
  if (native) check_foreign(gpu, handle);
  passed_ = lease_counter();
  driver().map_host(&passed_address_, passed_.get(), 0);
  // Without flags, it keeps in order with the default stream, on which PyTorch and CuPy work.
  if (is_ours_) driver().create_stream(&handle, 0);
}

StreamState::~StreamState() {
  const ContextScope scope(gpu);
  if (is_ours_) deleter(driver().destroy_stream)(handle);
}

Address StreamState::scratch(size_t nbytes) {
  if (scratch_ && scratch_->nbytes >= nbytes) return scratch_->address();
  if (scratch_) driver().finish_stream(handle);
  scratch_.reset();
  constexpr size_t kGranule = size_t{2} << 20;
  scratch_ = std::make_unique<Allocation>(gpu, (nbytes / kGranule + 1) * kGranule);
  return scratch_->address();
}

uint32_t StreamState::mark() {
  const std::lock_guard lock(mark_mutex_);
  driver().write_word(handle, passed_address_, last_mark_ + 1, 0);
  return ++last_mark_;
}

bool StreamState::has_passed(uint32_t mark) const {
  return static_cast<int32_t>(passed_->load(std::memory_order_acquire) - mark) >= 0;
}

std::unique_ptr<Stream> make_stream(const Gpu& gpu, void* native) {
  return std::make_unique<CudaStream>(std::make_shared<StreamState>(gpu, native));
}

std::unique_ptr<HeldWork>& held_work_of(Encoder& encoder) {
  return static_cast<StreamEncoder&>(encoder).held;
}

StreamState& stream_of(Encoder& encoder) {
  auto& ours = static_cast<StreamEncoder&>(encoder);
  ours.launch_held_work();
  return *ours.stream;
}

}  // namespace mg::cuda
