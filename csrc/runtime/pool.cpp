#include "runtime/pool.h"

#include <algorithm>
#include <bit>

#include "runtime/ticket.h"

namespace mg {
namespace {

constexpr size_t kSmallestBlock = 256;
constexpr size_t kMaxCachedBlocks = 8192;
constexpr size_t kMiB = size_t{1} << 20;

// Eight classes to each doubling waste at most an eighth.
size_t size_class(size_t nbytes) {
  const size_t step = std::clamp(std::bit_floor(nbytes) / 8, kSmallestBlock, 64 * kMiB);
  return round_up(nbytes, step);
}

size_t limit_for(const Device& device) {
  const size_t most = device.kind == "cpu" ? 512 * kMiB : 4096 * kMiB;
  return std::clamp(device.memory_bytes / 16, 128 * kMiB, most);
}

}  // namespace

Pool::Pool(Device& device) : device_(device), limit_(limit_for(device)) {}

std::shared_ptr<Memory> Pool::take(size_t nbytes) {
  if (device_.memory_bytes && nbytes > device_.memory_bytes) {
    fail(ErrorKind::Memory, "cannot allocate ", nbytes, " bytes: ", device_.name, " has ",
         device_.memory_bytes);
  }
  const size_t size = size_class(nbytes);
  if (auto memory = reuse(size, size + size / 2)) return memory;
  // A smaller block makes way, so that sizes which grow leave no trail. Only a miss of a larger
  // size drops one, so work that repeats soon has no misses.
  reuse(size / 2, size);
  try {
    return device_.allocate(size);
  } catch (const Error& error) {
    if (error.kind != ErrorKind::Memory) throw;
  }
  trim();
  return device_.allocate(size);
}

std::shared_ptr<Memory> Pool::reuse(size_t least, size_t most) {
  const Lock lock = lock_runtime();
  for (auto found = free_.lower_bound(least); found != free_.end(); ++found) {
    auto& [size, blocks] = *found;
    if (size > most) break;
    if (blocks.empty()) continue;
    auto memory = std::move(blocks.back().memory);
    blocks.pop_back();
    cached_bytes_ -= size;
    --cached_blocks_;
    return memory;
  }
  return nullptr;
}

void Pool::give_back(std::shared_ptr<Memory> memory) {
  const size_t size = memory->nbytes;
  if (size > limit_) return;
  std::vector<std::shared_ptr<Memory>> evicted;
  const Lock lock = lock_runtime();
  free_[size].push_back({std::move(memory), ++clock_});
  cached_bytes_ += size;
  ++cached_blocks_;
  while (cached_bytes_ > limit_ || cached_blocks_ > kMaxCachedBlocks) {
    evicted.push_back(pop_oldest());
  }
}

std::shared_ptr<Memory> Pool::pop_oldest() {
  const auto age = [](const auto& entry) {
    return entry.second.empty() ? UINT64_MAX : entry.second.front().freed_at;
  };
  auto& [size, blocks] = *std::min_element(
      free_.begin(), free_.end(), [&](const auto& a, const auto& b) { return age(a) < age(b); });
  auto memory = std::move(blocks.front().memory);
  blocks.pop_front();
  cached_bytes_ -= size;
  --cached_blocks_;
  return memory;
}

void Pool::trim() {
  decltype(free_) freed;
  const Lock lock = lock_runtime();
  freed.swap(free_);
  cached_bytes_ = cached_blocks_ = 0;
}

size_t Pool::cached_bytes() const {
  const Lock lock = lock_runtime();
  return cached_bytes_;
}

}  // namespace mg
