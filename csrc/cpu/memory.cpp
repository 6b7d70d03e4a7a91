#include "cpu/memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "cpu/pool.h"

namespace mg::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kLargestKept = size_t{512} << 20;

// Atomics rather than a lock, which another thread could hold at a fork.
std::atomic<HostBlock*> idle_blocks[8];

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, size_t nbytes) {
  const int64_t tasks = task_count(nbytes / 8, 1);
  parallel_for(tasks, [&](int64_t task, int) {
    const size_t begin = nbytes * task / tasks, end = nbytes * (task + 1) / tasks;
    std::memcpy(to + begin, from + begin, end - begin);
  });
}

HostBlock::HostBlock(size_t size) {
  const bool huge = size >= kHugePage;
  if (posix_memalign(&handle, huge ? kHugePage : 64, size) != 0) {
    fail(ErrorKind::Memory, "cannot allocate ", size, " bytes on the CPU");
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(handle, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  host = static_cast<std::byte*>(handle);
  nbytes = size;
}

HostBlock::~HostBlock() { std::free(handle); }

HostBlock* Scratch::lease(size_t nbytes) {
  for (auto& idle : idle_blocks) {
    std::unique_ptr<HostBlock> block(idle.exchange(nullptr));
    if (!block) continue;
    if (block->nbytes >= nbytes) return block.release();
    break;  // a larger one replaces it
  }
  return new HostBlock(nbytes);
}

void Scratch::give_back(HostBlock* block) {
  for (auto& idle : idle_blocks) {
    HostBlock* none = nullptr;
    if (block->nbytes <= kLargestKept && idle.compare_exchange_strong(none, block)) return;
  }
  delete block;
}

}  // namespace mg::cpu
