#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include "graph/error.h"

#include "graph/rounding.h"

namespace mg::cpu {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int64_t kLeastTaskCost = 1 << 14;
constexpr int64_t kTasksPerThread = 8;
// Long enough to bridge the gaps between a plan's steps, and between calls in a Python loop.
constexpr std::chrono::microseconds kSpinTime{200};

int usable_processors() {
  int count = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
  // A container may be given less time than its processors have.
  if (FILE* file = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    long quota = 0, period = 0;
    if (std::fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0) {
      count = static_cast<int>(std::min<long>(count, divide_up(quota, period)));
    }
    std::fclose(file);
  }
#endif
  return std::clamp(count, 1, kMaxThreads);
}

int configured_threads() {
  const char* setting = std::getenv("MPSGRAPH_NUM_THREADS");
  if (!setting || !*setting) return usable_processors();
  char* end = nullptr;
  const long count = std::strtol(setting, &end, 10);
  if (*end || count < 1 || count > kMaxThreads) {
    fail(ErrorKind::Value, "MPSGRAPH_NUM_THREADS must be a number from 1 to ", kMaxThreads,
         ", not '", setting, "'");
  }
  return static_cast<int>(count);
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// A place to wait for a condition on atomics: briefly by spinning, then asleep.
class Waiters {
 public:
  template <class Condition>
  void wait(Condition holds) {
    if (spin(holds)) return;
    std::unique_lock lock(mutex_);
    ++asleep_;
    changed_.wait(lock, holds);
    --asleep_;
  }

  void wake() {
    if (asleep_ == 0) return;
    mutex_.lock();  // a waiter that has tested the condition is now really asleep
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  template <class Condition>
  static bool spin(Condition holds) {
    if (holds()) return true;
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int i = 0; i < 128; ++i) {
        relax();
        if (holds()) return true;
      }
      // On a crowded machine, the thread that we wait for may need this very processor.
      std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  }

  std::atomic<int> asleep_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// The tasks that one thread starts on, as `end << 32 | next`. Its owner takes from the front and
// thieves from the back, so a thread tends to meet the data that it had in the last job.
struct alignas(128) Share {
  std::atomic<uint64_t> range = 0;

  int64_t claim(bool front) {
    uint64_t seen = range.load();
    while (uint32_t(seen) < seen >> 32) {
      if (range.compare_exchange_weak(seen, front ? seen + 1 : seen - (uint64_t{1} << 32))) {
        return front ? uint32_t(seen) : (seen >> 32) - 1;
      }
    }
    return -1;
  }
};

// A job ends when its tasks are done, not when every thread has seen it, so a thread that is slow
// to wake holds nobody up. Only the holder of an unfinished task reads the job's description.
class Pool {
 public:
  explicit Pool(int threads) : threads_(threads), shares_(new Share[threads]) {}

  bool try_run(int64_t count, TaskFunction function, const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!started_) start_threads();
    function_ = function;
    context_ = context;
    unfinished_.store(count, std::memory_order_relaxed);
    for (int i = 0; i < threads_; ++i) {
      const auto edge = [&](int at) { return uint64_t(divide_up(count * at, threads_)); };
      shares_[i].range.store(edge(i + 1) << 32 | edge(i), std::memory_order_release);
    }
    ++job_number_;
    idle_.wake();
    work(0);
    caller_.wait([&] { return unfinished_ == 0; });
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void start_threads() {
    started_ = true;
    sigset_t all, before;  // signals belong to the program's own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (int i = 1; i < threads_; ++i) std::thread([this, i] { serve(i); }).detach();
    } catch (const std::exception&) {
      // The shares of threads that the system refused are stolen by the others.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] void serve(int worker) {
    for (uint64_t seen = 0;;) {
      idle_.wait([&] { return job_number_ != seen; });
      seen = job_number_;
      work(worker);
    }
  }

  void work(int worker) {
    int64_t done = 0;
    for (int i = 0; i < threads_; ++i) {
      Share& share = shares_[(worker + i) % threads_];
      for (int64_t task; (task = share.claim(i == 0)) >= 0; ++done) {
        function_(context_, task, worker);
      }
    }
    if (done > 0 && (unfinished_ -= done) == 0) caller_.wake();
  }

  const int threads_;
  const std::unique_ptr<Share[]> shares_;
  std::atomic<bool> busy_ = false;
  bool started_ = false;
  TaskFunction function_ = nullptr;
  const void* context_ = nullptr;
  alignas(128) std::atomic<uint64_t> job_number_ = 0;
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
  Waiters idle_, caller_;
};

// Never destroyed, since its threads may outlive static destructors. A forked child has none of
// those threads, so it gets a pool of its own.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool(thread_count()); });
    return new Pool(thread_count());
  }();
  return *current;
}

}  // namespace

int thread_count() {
  static const int count = configured_threads();
  return count;
}

void run_tasks(int64_t count, TaskFunction function, const void* context) {
  const bool shareable = count > 1 && count <= UINT32_MAX && thread_count() > 1;
  if (shareable && pool().try_run(count, function, context)) return;
  for (int64_t task = 0; task < count; ++task) function(context, task, 0);
}

int64_t task_count(int64_t items, int64_t cost) {
  const int64_t worthwhile = items * std::clamp<int64_t>(cost, 1, 1 << 30) / kLeastTaskCost;
  if (worthwhile < 2 || thread_count() == 1) return 1;
  const int64_t tasks = std::min({items, worthwhile, thread_count() * kTasksPerThread});
  return tasks > thread_count() ? tasks - tasks % thread_count() : tasks;
}

}  // namespace mg::cpu
