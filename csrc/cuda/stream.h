// CUDA streams, and the encoders and fences on them.
#pragma once

#include <atomic>
#include <mutex>

#include "cuda/driver.h"

namespace mg::cuda {

// What a stream, its encoders and its fences share.
class StreamState {
 public:
  // `native`: the caller's stream, or null for a new one.
  StreamState(const Gpu& gpu, void* native);
  ~StreamState();

  // Every plan on the stream uses the same scratch memory, since they run in turn. Hold
  // `scratch_mutex` from this call until the work that uses it has been launched.
  Address scratch(size_t nbytes);

  // Numbers the end of the work so far. The GPU writes each number to host memory as it gets there,
  // which the host sees sooner than an event, and without taking the driver's locks.
  uint32_t mark();
  bool has_passed(uint32_t mark) const;

  const Gpu& gpu;
  StreamHandle handle;
  std::mutex scratch_mutex;

 private:
  bool is_ours_;
  std::unique_ptr<Allocation> scratch_;
  std::shared_ptr<std::atomic<uint32_t>> passed_;
  Address passed_address_ = 0;
  std::mutex mark_mutex_;
  uint32_t last_mark_ = 0;
};

std::unique_ptr<Stream> make_stream(const Gpu& gpu, void* native);

// Work that an encoder keeps back until its commit, or until other work needs the stream.
class HeldWork {
 public:
  virtual ~HeldWork() = default;
  virtual void launch(StreamState& stream) = 0;
};

// These take an encoder of this backend.
std::unique_ptr<HeldWork>& held_work_of(Encoder& encoder);
// Launches the held work first.
StreamState& stream_of(Encoder& encoder);

}  // namespace mg::cuda
