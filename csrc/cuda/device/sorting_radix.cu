// One pass of a radix sort of long lines. A block has a tile of kTile items, and a thread for each
// digit. The digits of each tile are counted into a tree of kNodes nodes, stored level by level, so
// a block finds how many come before its own from a few nodes, and waits for no other block.
constexpr u32 kTiles = (kCount + kTile - 1) / kTile, kEach = kTile / kDigits, kWarps = kDigits / 32;

inline u32 digit_of(Item item, u32 shift) { return (item.key >> shift) % kDigits; }

// Visits each level's counts of this thread's digit, its width, and the node that has the tile.
template <class Count, class Visit>
inline void climb(Count* trees, Visit visit) {
  Count* counts = trees + u64(blockIdx.x / kTiles) * kNodes * kDigits + threadIdx.x;
  u32 width = kTiles, node = blockIdx.x % kTiles;
  EACH(level, kLevels) {
    visit(level, counts, width, node);
    counts += width * kDigits;
    width = (width + kFanOut - 1) / kFanOut;
    node /= kFanOut;
  }
}

// Each warp has a run of the tile, and its lanes take turns along it.
inline u32 place_in_tile(u32 turn) {
  return (threadIdx.x / 32 * kEach + turn) * 32 + threadIdx.x % 32;
}

KERNEL __launch_bounds__(kDigits) count_digits(STAGE_PARAMETERS, u32* trees, u64 shift) {
  const Stage stage{values, positions, x, to, from};
  const u32 line = blockIdx.x / kTiles, start = blockIdx.x % kTiles * kTile;
  __shared__ u32 counts[kDigits];
  counts[threadIdx.x] = 0;
  u32 digits[kEach];
  EACH(i, kEach) digits[i] = digit_of(stage.read(line, start + place_in_tile(i)), shift);
  __syncthreads();
  // The padding counts too. It has the last digit and comes last, so it displaces nothing.
  EACH(i, kEach) atomicAdd(&counts[digits[i]], 1u);
  __syncthreads();
  climb(trees, [&](u32 level, u32* nodes, u32, u32 node) {
    if (level == 0) nodes[node * kDigits] = counts[threadIdx.x];
    if (level > 0) atomicAdd(&nodes[node * kDigits], counts[threadIdx.x]);
  });
}

// How many items of this warp so far, and of earlier lanes now, have this digit.
inline u32 rank_in_warp(u32* counts, u32 digit) {
  u32 peers = ~0u;
  EACH(bit, 8) {
    const bool is_set = digit >> bit & 1;
    const u32 voters = __ballot_sync(~0u, is_set);
    peers &= is_set ? voters : ~voters;
  }
  const u32 earlier = __popc(peers & ((1u << threadIdx.x % 32) - 1)), before = counts[digit];
  __syncwarp();
  if (earlier == 0) counts[digit] = before + __popc(peers);
  __syncwarp();
  return before + earlier;
}

// Replaces two numbers of each thread by their sums over the threads before it.
inline void sum_before(u32 (&numbers)[2]) {
  __shared__ u32 totals[2][kWarps];
  EACH(n, 2) {
    const u32 through = sum_through_lane(numbers[n]);
    if (threadIdx.x % 32 == 31) totals[n][threadIdx.x / 32] = through;
    numbers[n] = through - numbers[n];
  }
  __syncthreads();
  EACH(n, 2) EACH(warp, kWarps) numbers[n] += warp < threadIdx.x / 32 ? totals[n][warp] : 0;
}

// The tile is put in order in shared memory first, so that each digit's items leave together.
KERNEL __launch_bounds__(kDigits, 3)
    move_by_digits(STAGE_PARAMETERS, const u32* __restrict__ trees, u64 shift) {
  const Stage stage{values, positions, x, to, from};
  const u32 line = blockIdx.x / kTiles, start = blockIdx.x % kTiles * kTile;
  __shared__ Item ordered[kTile];
  __shared__ u32 of_warps[kWarps][kDigits], moves[kDigits];
  Item items[kEach];
  EACH(i, kEach) items[i] = stage.read(line, start + place_in_tile(i));

  u32 in_earlier_tiles = 0, in_line = 0;
  climb(trees, [&](u32 level, const u32* nodes, u32 width, u32 own) {
    const bool is_top = level + 1 == kLevels;
    EACH(sibling, kFanOut) {
      const u32 node = own / kFanOut * kFanOut + sibling;
      const u32 count = node < (is_top ? width : own) ? nodes[node * kDigits] : 0;
      in_earlier_tiles += node < own ? count : 0;
      in_line += is_top ? count : 0;
    }
  });

  u32 *of_warp = of_warps[threadIdx.x / 32], ranks[kEach];
  EACH(part, kDigits / 32) of_warp[part * 32 + threadIdx.x % 32] = 0;
  __syncwarp();
  EACH(i, kEach) ranks[i] = rank_in_warp(of_warp, digit_of(items[i], shift));
  __syncthreads();

  u32 starts[2] = {0, in_line};  // of this thread's digit, in the tile and in the line
  EACH(warp, kWarps) starts[0] += of_warps[warp][threadIdx.x];
  sum_before(starts);
  moves[threadIdx.x] = starts[1] + in_earlier_tiles - starts[0];
  EACH(warp, kWarps) {
    const u32 count = of_warps[warp][threadIdx.x];
    of_warps[warp][threadIdx.x] = starts[0];
    starts[0] += count;
  }
  __syncthreads();

  EACH(i, kEach) ordered[of_warp[digit_of(items[i], shift)] + ranks[i]] = items[i];
  __syncthreads();
  EACH(i, kEach) {
    const u32 slot = i * kDigits + threadIdx.x;
    const Item item = ordered[slot];
    if (start + slot < kCount) stage.write(line, slot + moves[digit_of(item, shift)], item);
  }
}
