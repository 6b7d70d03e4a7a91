// Keeps the least kKept items of each tile, in any order, which leaves lines of kLeft. A block has
// one tile. Digit by digit, from the top of the key to the bottom of the position, it finds the
// digit at which the count reaches kKept: lower ones stay, higher ones go, and that one is open.
constexpr u32 kTiles = (kCount + kTile - 1) / kTile, kEach = kTile / kThreads;

struct Boundary {
  u32 digit, below, at;  // the digit, and the counts of the lower ones and of its own
};

// Every warp finds it for itself.
inline Boundary boundary_of(const u32* counts, u32 wanted) {
  constexpr u32 kOwn = kDigits / 32;
  const u32 first = threadIdx.x % 32 * kOwn;
  u32 own[kOwn], total = 0;
  load<kOwn, 16>(own, counts + first);
  EACH(d, kOwn) total += own[d];
  u32 below = sum_through_lane(total) - total;
  const u32 lane = __popc(__ballot_sync(~0u, below < wanted)) - 1;
  Boundary found = {};
  EACH(d, kOwn) {
    if (below < wanted) found = {first + d, below, own[d]};
    below += own[d];
  }
  return from_lane(found, lane);
}

KERNEL __launch_bounds__(kThreads) select_least(STAGE_PARAMETERS) {
  const Stage stage{values, positions, x, to, from};
  const u32 line = blockIdx.x / kTiles, tile = blockIdx.x % kTiles, start = tile * kTile;
  __shared__ __align__(16) u32 counts[kDigits];
  __shared__ u32 written;
  if (threadIdx.x == 0) written = 0;
  Item items[kEach];
  u32 open = 0, chosen = 0;  // a bit for each of this thread's items
  EACH(i, kEach) {
    const u32 at = start + i * kThreads + threadIdx.x;
    items[i] = stage.read(line, at);
    open |= u32(at < kCount) << i;
  }

  u32 wanted = at_most(kKept, kCount - start);
  const auto settles = [&](auto digit_of) {
    for (u32 digit = threadIdx.x; digit < kDigits; digit += kThreads) counts[digit] = 0;
    __syncthreads();
    EACH(i, kEach) if (open >> i & 1) atomicAdd(&counts[digit_of(items[i])], 1u);
    __syncthreads();
    const Boundary boundary = boundary_of(counts, wanted);
    __syncthreads();
    u32 lower = 0, equal = 0;
    EACH(i, kEach) {
      lower |= u32(digit_of(items[i]) < boundary.digit) << i;
      equal |= u32(digit_of(items[i]) == boundary.digit) << i;
    }
    chosen |= open & lower;
    open &= equal;
    wanted -= boundary.below;
    return boundary.at == wanted;
  };
  bool is_settled = false;
#pragma unroll 1
  for (int shift = (kKeyBits - 1) / 8 * 8; shift >= 0 && !is_settled; shift -= 8) {
    is_settled = settles([&](Item item) { return u32(item.key >> shift) % kDigits; });
  }
#pragma unroll 1
  for (int shift = 24; shift >= 0 && !is_settled; shift -= 8) {
    if (kLength >> shift == 0) continue;
    is_settled = settles([&](Item item) { return (item.position >> shift) % kDigits; });
  }

  chosen |= open;
  if (!chosen) return;
  Item* next = to + line * kLeft + tile * kKept + atomicAdd(&written, u32(__popc(chosen)));
  EACH(i, kEach) if (chosen >> i & 1)* next++ = items[i];
}
