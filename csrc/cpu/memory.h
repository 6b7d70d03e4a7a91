// Host memory for tensors and for the duration of a run.
#pragma once

#include "runtime/backend.h"

namespace mg::cpu {

inline std::byte* host_address(Binding binding) { return binding.memory->host + binding.offset; }

// memcpy, on several threads if that pays.
void copy_bytes(std::byte* to, const std::byte* from, size_t nbytes);

// Aligned to 64. Raises MemoryError.
class HostBlock final : public Memory {
 public:
  explicit HostBlock(size_t size);

 private:
  const std::shared_ptr<std::byte> bytes_;
};

// Memory for one run, aligned to 64: on the stack if small, else from blocks that all plans share,
// so that it does not grow with their number.
class Scratch {
 public:
  explicit Scratch(size_t nbytes) : block_(nbytes > sizeof small_ ? lease(nbytes) : nullptr) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (block_) give_back(block_);
  }

  std::byte* data() const { return block_ ? block_->host : small_; }

 private:
  static HostBlock* lease(size_t nbytes);
  static void give_back(HostBlock* block);

  HostBlock* const block_;
  alignas(64) mutable std::byte small_[8192];
};

}  // namespace mg::cpu
