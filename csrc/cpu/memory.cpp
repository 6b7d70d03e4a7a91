#include "cpu/memory.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cpu/backend.h"
#include "cpu/pool.h"
#include "graph/constant.h"

namespace mg::cpu {
namespace {

constexpr size_t kMaxIdleBytes = size_t{512} << 20;

// Atomics rather than a lock, which another thread could hold at a fork.
std::atomic<HostBlock*> idle_blocks[8];
std::atomic<size_t> idle_bytes = 0;

std::unique_ptr<HostBlock> take(std::atomic<HostBlock*>& idle) {
  std::unique_ptr<HostBlock> block(idle.exchange(nullptr));
  if (block) idle_bytes -= block->nbytes;
  return block;
}

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, size_t nbytes) {
  const int64_t tasks = task_count(nbytes / 8, 1);
  parallel_for(tasks, [&](int64_t task, int) {
    const size_t begin = nbytes * task / tasks, end = nbytes * (task + 1) / tasks;
    std::memcpy(to + begin, from + begin, end - begin);
  });
}

HostBlock::HostBlock(size_t size) : bytes_(allocate_bytes(size)) {
  handle = host = bytes_.get();
  nbytes = size;
}

void release_idle_memory() {
  for (auto& idle : idle_blocks) take(idle);
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

HostBlock* Scratch::lease(size_t nbytes) {
  for (auto& idle : idle_blocks) {
    std::unique_ptr<HostBlock> block = take(idle);
    if (!block) continue;
    if (block->nbytes >= nbytes) return block.release();
    break;  // a larger one replaces it
  }
  return new HostBlock(nbytes);
}

void Scratch::give_back(HostBlock* block) {
  if ((idle_bytes += block->nbytes) <= kMaxIdleBytes) {
    for (auto& idle : idle_blocks) {
      HostBlock* none = nullptr;
      if (idle.compare_exchange_strong(none, block)) return;
    }
  }
  idle_bytes -= block->nbytes;
  delete block;
}

}  // namespace mg::cpu
