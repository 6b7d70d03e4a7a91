// CUDA graphs, which launch many kernels with one call.
#pragma once

#include <functional>
#include <mutex>

#include "cuda/driver.h"

namespace mg::cuda {

using Addresses = std::vector<Address>;

// A CUDA graph holds addresses, so there is one for each set of them that comes a second time.
// Pooled results and resident inputs make that the usual case.
class Replays {
 public:
  // Launches a graph of what `work` launches, or nothing if this returns false.
  bool launch(Addresses key, const std::function<void(StreamHandle)>& work, StreamHandle stream);

 private:
  struct Replay {
    Addresses key;
    bool was_tried = false;
    std::shared_ptr<GraphExecObject> exec = {};
  };

  std::mutex mutex_;
  std::vector<Replay> replays_;  // the latest first
};

}  // namespace mg::cuda
