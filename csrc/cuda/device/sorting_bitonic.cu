// Lines that fit in shared memory, padded to kTile items, kSpan / kTile to a block. A thread holds
// kEach items whose slots differ in a few neighbouring bits, so it makes several steps of the
// bitonic network between two barriers.
constexpr u32 log_of(u32 power) { return power > 1 ? 1 + log_of(power / 2) : 0; }
constexpr u32 kLevels = log_of(kTile), kEachBits = log_of(kEach), kThreads = kSpan / kEach;

// The gaps keep threads on different banks.
inline u32 spaced(u32 slot) { return slot + slot / kEach; }

inline void exchange(Item& low, Item& high, bool falls) {
  const Item a = low, b = high;
  const bool swaps = (b < a) != falls;
  low = swaps ? b : a;
  high = swaps ? a : b;
}

// Makes the steps of a level whose gaps are the bits of a slot from `low` to below `high`.
inline void merge_bits(Item* slots, u32 level, u32 low, u32 high) {
  const u32 first = (threadIdx.x >> low << (low + kEachBits)) + (threadIdx.x & ((1u << low) - 1));
  const bool falls = first % kTile >> level & 1;
  Item* own = slots + spaced(first);
  Item items[kEach];
  EACH(i, kEach) items[i] = own[spaced(i << low)];
  EACH(step, kEachBits) {
    const u32 bit = kEachBits - 1 - step;
    if (low + bit >= high) continue;
    EACH(i, kEach) if (!(i >> bit & 1)) exchange(items[i], items[i | 1 << bit], falls);
  }
  EACH(i, kEach) own[spaced(i << low)] = items[i];
  __syncthreads();
}

// The levels that lie within a thread's own neighbouring slots.
inline void sort_own(Item* slots) {
  const u32 first = threadIdx.x * kEach;
  Item items[kEach];
  EACH(i, kEach) items[i] = slots[spaced(first) + i];
  EACH(done, kLevels < kEachBits ? kLevels : kEachBits) {
    EACH(step, kEachBits) {
      const int bit = done - step;
      if (bit < 0) continue;
      EACH(i, kEach) {
        const bool falls = (first | i) % kTile >> (done + 1) & 1;
        if (!(i >> bit & 1)) exchange(items[i], items[i | 1 << bit], falls);
      }
    }
  }
  EACH(i, kEach) slots[spaced(first) + i] = items[i];
  __syncthreads();
}

// Neighbouring threads visit neighbours in memory.
template <bool kLinesAreNeighbours, class Visit>
inline void each_slot(Visit visit) {
  constexpr u32 kOwnLines = kSpan / kTile;
  EACH(i, kEach) {
    const u32 n = i * kThreads + threadIdx.x;
    const u32 line = kLinesAreNeighbours ? n % kOwnLines : n / kTile;
    const u32 at = kLinesAreNeighbours ? n / kOwnLines : n % kTile;
    visit(spaced(line * kTile + at), blockIdx.x * kOwnLines + line, at);
  }
}

KERNEL __launch_bounds__(kThreads) sort_lines(STAGE_PARAMETERS) {
  const Stage stage{values, positions, x, to, from};
  __shared__ Item slots[kSpan + kThreads];
  each_slot<kIsFirst && kInner != 1>(
      [&](u32 slot, u32 line, u32 at) { slots[slot] = stage.read(line, at); });
  __syncthreads();
  sort_own(slots);
#pragma unroll 1
  for (u32 level = kEachBits + 1; level <= kLevels; ++level) {
#pragma unroll 1
    for (u32 high = level, low; high > 0; high = low) {
      low = high - at_most(high, kEachBits);
      merge_bits(slots, level, low, high);
    }
  }
  each_slot<kInner != 1>([&](u32 slot, u32 line, u32 at) {
    if (line < kLines) stage.write(line, at, slots[slot]);
  });
}
