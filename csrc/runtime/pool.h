// Keeps a device's freed memory for reuse, so that a warm run touches no fresh pages.
#pragma once

#include <deque>
#include <map>

#include "runtime/backend.h"

namespace mg {

class Pool {
 public:
  explicit Pool(Device& device);

  // At least `nbytes`, which is not 0. Raises MemoryError.
  std::shared_ptr<Memory> take(size_t nbytes);
  // `memory` came from take and has no work pending.
  void give_back(std::shared_ptr<Memory> memory);
  // Frees all that is not in use.
  void trim();

  size_t cached_bytes() const;
  size_t limit() const { return limit_; }

 private:
  struct Block {
    std::shared_ptr<Memory> memory;
    uint64_t freed_at;
  };
  // The smallest free block of such a size, or null.
  std::shared_ptr<Memory> reuse(size_t least, size_t most);
  std::shared_ptr<Memory> pop_oldest();

  Device& device_;
  const size_t limit_;
  std::map<size_t, std::deque<Block>> free_;  // by size class, oldest first
  size_t cached_bytes_ = 0;
  size_t cached_blocks_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace mg
