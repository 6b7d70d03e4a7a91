#include "runtime/interruptible.h"

#include <pthread.h>

#include <utility>

#include "graph/cancellation.h"

namespace mg {
namespace {

// As much as a main thread has. Other threads get 512 KiB on macOS, and Apple's compiler runs here.
constexpr size_t kStackBytes = 8 << 20;

struct Task {
  std::function<void()> work;
  Ticket ticket = {};  // so that an exit cancels it, and waits for it
  std::exception_ptr raised = {};

  void run() {
    try {
      const CancellationScope scope([this] { ticket.check_wanted(); });
      work();
    } catch (const std::exception&) {
      raised = std::current_exception();
    }
    work = nullptr;
    const Lock lock = lock_runtime();
    ticket.finish();
    announce_progress();
  }
};
using TaskPtr = std::shared_ptr<Task>;

bool start_thread(const TaskPtr& task) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  const auto run = [](void* given) -> void* {
    const std::unique_ptr<TaskPtr> owned(static_cast<TaskPtr*>(given));
    (*owned)->run();
    return nullptr;
  };
  auto owned = std::make_unique<TaskPtr>(task);
  pthread_t thread;
  const bool has_started = pthread_create(&thread, &attributes, run, owned.get()) == 0;
  if (has_started) owned.release();
  pthread_attr_destroy(&attributes);
  return has_started;
}

}  // namespace

void run_interruptibly(std::function<void()> work, double timeout) {
  const TaskPtr task(new Task{std::move(work)});
  {
    const Lock lock = lock_runtime();
    task->ticket.commit();
  }
  if (!start_thread(task)) task->run();
  try {
    task->ticket.wait(timeout);
  } catch (const std::exception&) {
    task->ticket.cancel();
    throw;
  }
  if (task->raised) std::rethrow_exception(std::exchange(task->raised, nullptr));
}

}  // namespace mg
