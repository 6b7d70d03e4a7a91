// Runs kMembers loops of one form side by side. Each has the blocks from its first to the next's.
struct Pointer {
  void* address;

  template <class T>
  operator T*() const {
    return static_cast<T*>(address);
  }
};

struct Member {
  u64 first_block, runs;
  Pointer pointers[kPointers];
};

struct Members {
  Member all[kMembers];
};

KERNEL __launch_bounds__(256) maps(const __grid_constant__ Members members) {
  u32 own = 0;
  EACH(i, kMembers - 1) own += blockIdx.x >= u32(members.all[i + 1].first_block);
  const Member& member = members.all[own];
  await_inputs();
  run_loop((blockIdx.x - member.first_block) * blockDim.x + threadIdx.x, member.runs POINTERS);
}
