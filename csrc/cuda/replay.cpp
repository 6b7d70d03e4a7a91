#include "cuda/replay.h"

#include <algorithm>
#include <utility>

namespace mg::cuda {
namespace {

constexpr size_t kMostReplays = 16;

// Null if the work cannot be captured, as when another thread synchronises the device meanwhile.
std::shared_ptr<GraphExecObject> capture(const std::function<void(StreamHandle)>& work) {
  StreamHandle stream = nullptr;
  driver().create_stream(&stream, kStreamNonBlocking);
  const std::unique_ptr<StreamObject, int (*)(StreamHandle)> owner(stream,
                                                                   driver().destroy_stream.attempt);
  driver().begin_capture(stream, kCaptureRelaxed);
  bool is_whole = true;
  try {
    work(stream);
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

}  // namespace

bool Replays::launch(Addresses key, const std::function<void(StreamHandle)>& work,
                     StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(replays_.begin(), replays_.end(),
                                  [&](const Replay& old) { return old.key == key; });
  if (found == replays_.end()) {
    if (replays_.size() == kMostReplays) replays_.pop_back();
    replays_.insert(replays_.begin(), {std::move(key)});
    return false;
  }
  std::rotate(replays_.begin(), found, found + 1);
  Replay& replay = replays_.front();
  if (!std::exchange(replay.was_tried, true)) replay.exec = capture(work);
  if (replay.exec) driver().launch_graph(replay.exec.get(), stream);
  return replay.exec != nullptr;
}

}  // namespace mg::cuda
