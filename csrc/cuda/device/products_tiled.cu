// Products of 16-bit matrices on Hopper, where the left one may be the windows of an image. A block
// computes kRows by kColumns results, 64 rows to a warpgroup, while one more warp has the operands
// copied into a ring of kStages, kDepth terms at a time. The kSplits blocks of a cluster each add a
// part of one tile's terms, and then finish a part of its rows.
constexpr u32 kWorkers = 2 * kRows;
constexpr u32 kLeftBytes = kRows * kDepth * 2, kRightBytes = kColumns * kDepth * 2;
constexpr u32 kStageBytes = kLeftBytes + (kRightBytes + 1023) / 1024 * 1024;
constexpr u32 kPitch = kColumns + 8;  // of the sums in shared memory

// As in ops/products_tiled.cpp.
struct Problem {
  TensorMap left, right;
  u32 rows, columns, groups;
  u32 group_columns, group_tiles;
  u32 steps, steps_per_tap;
  u32 left_rank;  // 3 for a matrix; 4 for images or the groups of one; 5 for both
  u32 has_constant_weights;
  u32 prefetched;  // elements of the right operand
  struct {
    u32 outputs, taps, stride, dilation, before;
  } h, w;
};

// Names a matrix in shared memory whose lines of kLine elements are swizzled in eights.
template <u32 kLine>
inline u64 descriptor(u32 address) {
  constexpr u64 kSwizzle = kLine == 64 ? 1 : kLine == 32 ? 2 : 3;
  constexpr u64 kNextEight = 8 * kLine * 2, kNextPanel = kDepth * kLine * 2;
  return kSwizzle << 62 | kNextEight / 16 << 32 | kNextPanel / 16 << 16 | address % 0x40000 / 16;
}

inline void sync_cluster() {
  if (kSplits == 1) return __syncthreads();
  __syncwarp();
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Where a sum is kept. Swapping some fours spreads the reads of whole runs over all banks.
inline u32 place_of(u32 row, u32 column) { return row * kPitch + (column ^ (column >> 3 & 4)); }

struct Block {
  const Problem& problem;
  u32 stages, barriers;  // addresses
  u32 top, group, left, first_step, steps;

  u32 filled(u32 stage) const { return barriers + 8 * stage; }
  u32 emptied(u32 stage) const { return barriers + 8 * (kStages + stage); }

  void copy_right(u32 stage, u32 tap, u32 channel) const {
    const u32 to = stages + stage * kStageBytes + kLeftBytes;
    arrive_expecting(filled(stage), kLeftBytes + kRightBytes);
    if constexpr (kPanel == 0) {
      copy_tile(to, filled(stage), problem.right, channel, tap, left);
    } else {
      EACH(p, kColumns / kPanel) {
        copy_tile(to + p * kPanel * kDepth * 2, filled(stage), problem.right, left + p * kPanel, 0,
                  channel);
      }
    }
  }

  // Constant weights start to arrive while the kernel before is still running.
  void copy_operands() const {
    const auto &h = problem.h, &w = problem.w;
    const u32 first_tap = first_step / problem.steps_per_tap, end = problem.steps_per_tap * kDepth;
    const u32 first_channel = first_step % problem.steps_per_tap * kDepth;
    const u32 early = problem.has_constant_weights ? at_most(steps, kStages) : 0;
    for (u32 step = 0, tap = first_tap, channel = first_channel; step < early; ++step) {
      copy_right(step, tap, channel);
      if ((channel += kDepth) == end) channel = 0, ++tap;
    }
    const u32 line = top / w.outputs, image = line / h.outputs;
    const int x = top % w.outputs * w.stride - w.before, y = line % h.outputs * h.stride - h.before;
    u32 channel = first_channel, across = first_tap % w.taps, down = first_tap / w.taps;
    await_inputs();
    for (u32 step = 0, stage = 0, parity = 1; step < steps; ++step) {
      if (step >= kStages) await_phase(emptied(stage), parity);
      if (step >= early) copy_right(stage, down * w.taps + across, channel);
      const u32 to = stages + stage * kStageBytes;
      const u16 dx = across * w.dilation, dy = down * h.dilation;
      if (problem.left_rank == 3) {
        copy_tile(to, filled(stage), problem.left, channel, group, top);
      } else if (problem.left_rank == 4) {
        copy_windows(to, filled(stage), problem.left, channel, x, y, image + group, dx, dy);
      } else {
        copy_windows(to, filled(stage), problem.left, channel, x, y, image, group, dx, dy);
      }
      if ((channel += kDepth) == end) channel = 0, ++across;
      if (across == w.taps) across = 0, ++down;
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
  }

  void multiply(float (&sums)[kColumns / 2]) const {
    for (u32 step = 0, stage = 0, last = 0, parity = 0; step < steps; ++step) {
      const u32 start = stages + stage * kStageBytes;
      const u64 a = descriptor<kDepth>(start + threadIdx.x / 128 * 64 * kDepth * 2);
      const u64 b = descriptor<kPanel ? kPanel : kDepth>(start + kLeftBytes);
      await_phase(filled(stage), parity);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      EACH(k, kDepth / 16) multiply_tiles(sums, a + 2 * k, b + 2 * k * (kPanel ? kPanel : 1));
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (step > 0 && threadIdx.x % 32 == 0) arrive(emptied(last));
      last = stage;
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    EACH(i, kColumns / 2) asm volatile("" : "+f"(sums[i])::"memory");
  }
};

// Adds up a run of the sums of every block in the cluster, in a fixed order.
inline void gather_run(float (&run)[V], const float* sums, u32 row, u32 column) {
  constexpr u32 kPart = V < 4 ? V : 4;
  EACH(split, kSplits) EACH(p, V / kPart) {
    const float* from = sums + place_of(row, column + p * kPart);
    if (kSplits > 1) asm("mapa.u64 %0, %1, %2;" : "=l"(from) : "l"(from), "r"(split));
    float part[kPart];
    load<kPart, 4 * kPart>(part, from);
    EACH(i, kPart) run[p * kPart + i] = split ? run[p * kPart + i] + part[i] : part[i];
  }
}

KERNEL CLUSTER __launch_bounds__(kWorkers + 32, kBlocksTogether)
    tiled_product(const T*, const T* right, EPILOGUE_PARAMETERS,
                  const __grid_constant__ Problem problem) {
  extern __shared__ __align__(1024) char memory[];
  const u32 address = __cvta_generic_to_shared(memory);
  const u32 tile = blockIdx.x / kSplits, split = blockIdx.x % kSplits;
  const u32 first_step = problem.steps * split / kSplits;
  const u32 group = tile / problem.group_tiles % problem.groups;
  const Block block{problem,
                    address,
                    address + kBarriersAt,
                    tile / problem.group_tiles / problem.groups * kRows,
                    group,
                    group * problem.group_columns + tile % problem.group_tiles * kColumns,
                    first_step,
                    problem.steps * (split + 1) / kSplits - first_step};
  if (threadIdx.x == kWorkers) {
    prefetch_map(problem.right);
    prefetch_map(problem.left);
    EACH(stage, kStages) {
      init_barrier(block.filled(stage), 1);
      init_barrier(block.emptied(stage), kWorkers / 32);
    }
    publish_barriers();
  }
  __syncthreads();

  float* const shared_sums = reinterpret_cast<float*>(memory);
  if (__shfl_sync(~0u, threadIdx.x / 32, 0) == kWorkers / 32) {
    if (threadIdx.x == kWorkers) block.copy_operands();
    __syncwarp();
    sync_cluster();
    if (kSplits > 1) sync_cluster();
    return;
  }

  // The blocks bring all the weights into the L2 cache, ahead of the ring.
  for (u32 at = (blockIdx.x * kWorkers + threadIdx.x) * 64; at < problem.prefetched;
       at += gridDim.x * kWorkers * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(right + at));
  }
  const u32 lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane / 4, column = lane % 4 * 2;
  float sums[kColumns / 2] = {};
  if (!problem.has_constant_weights) await_inputs();
  if (kHasBias && split == 0) {
    EACH(n, kColumns / 8) {
      constexpr u32 kCount = V > 1 ? 2 : 1;
      EACH(i, 2 / kCount) {
        const u32 at = at_most(block.left + 8 * n + column + i, problem.columns - kCount);
        add_bias<kCount>(sums + 4 * n + i, bias, at);
      }
      EACH(i, 2) sums[4 * n + 2 + i] = sums[4 * n + i];
    }
  }
  if (problem.has_constant_weights) await_inputs();
  block.multiply(sums);

  // The sums take the place of the ring, so that each thread can finish whole runs.
  asm volatile("bar.sync 1, %0;" ::"n"(kWorkers) : "memory");
  EACH(n, kColumns / 8) EACH(half, 2) {
    store<2, 8>(shared_sums + place_of(row + 8 * half, 8 * n + column), sums + 4 * n + 2 * half);
  }
  sync_cluster();
  constexpr u32 kRuns = kRows / kSplits * kColumns / V;
#pragma unroll 1
  for (u32 first = 0; first < kRuns; first += U * kWorkers) {
    u32 firsts[U];
    bool exist[U];
    float runs[U][V];
    EACH(u, U) {
      const u32 wanted = first + u * kWorkers + threadIdx.x;
      const u32 run = kRuns % (U * kWorkers) ? at_most(wanted, kRuns - 1) : wanted;
      const u32 down = split * (kRows / kSplits) + run / (kColumns / V);
      const u32 across = run % (kColumns / V) * V;
      exist[u] = run == wanted && block.top + down < problem.rows &&
                 block.left + across < (group + 1) * problem.group_columns;
      firsts[u] = exist[u] ? (block.top + down) * problem.columns + block.left + across : 0;
      gather_run(runs[u], shared_sums, down, across);
    }
    finish(firsts, exist, runs, EPILOGUE_ARGUMENTS);
  }
  if (kSplits > 1) sync_cluster();  // the others may still be reading this block's sums
}
