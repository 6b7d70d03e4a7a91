// The lines are those of the updates. Those of `out`, which holds the operand, have kExtent
// elements. COMBINATION joins values of the type State, or is not defined for `set`.
// Each index serves kRepeats updates that follow each other.
#ifndef COMBINATION

KERNEL scatter(T* out, const Index* __restrict__ indices, const T* __restrict__ updates) {
  const u32 i = thread_index();
  if (i < kLines * kLength) out[element(line_of(i), indices[i / kRepeats], kExtent)] = updates[i];
}

#elif defined(ATOMIC)

// Integer sums do not depend on their order.
using Count = decltype(wrapping(T()));

KERNEL scatter(T* out, const Index* __restrict__ indices, const T* __restrict__ updates) {
  const u32 i = thread_index();
  if (i >= kLines * kLength) return;
  T* target = out + element(line_of(i), indices[i / kRepeats], kExtent);
  atomicAdd(reinterpret_cast<Count*>(target), wrapping(updates[i]));
}

#ifdef HISTOGRAM

// Shared memory has atomic sums of 32 bits only. A wider one would be a loop of exchanges.
inline void add_in_block(u32* bin, u32 value) { atomicAdd(bin, value); }
inline void add_in_block(u64* bin, u64 value) {
  u32* words = reinterpret_cast<u32*>(bin);
  const u32 low = value, carry = atomicAdd(words, low) + low < low, high = u32(value >> 32) + carry;
  if (high != 0) atomicAdd(words + 1, high);
}

// Many updates of few elements would queue for them, so each block first sums its own.
KERNEL histogram(T* out, const Index* __restrict__ indices, const T* __restrict__ updates) {
  constexpr u32 kBins = kLines * kExtent;
  __shared__ Count bins[kBins];
  for (u32 bin = threadIdx.x; bin < kBins; bin += blockDim.x) bins[bin] = 0;
  __syncthreads();
#pragma unroll 4
  for (u32 i = thread_index(); i < kLines * kLength; i += gridDim.x * blockDim.x) {
    add_in_block(bins + element(line_of(i), indices[i / kRepeats], kExtent), wrapping(updates[i]));
  }
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < kBins; bin += blockDim.x) {
    if (bins[bin] != 0) atomicAdd(reinterpret_cast<Count*>(out) + bin, bins[bin]);
  }
}

#endif

#else

// Each line's indices are sorted, and `origins` says where they were. Over them stands a tree of
// kLevels levels, whose nodes each have the total of kFanOut nodes below, if all their updates go
// to one element. So a long run of equal indices is combined from a few totals, in a fixed order.
using Reduction = COMBINATION<State>;

constexpr u32 span_of(u32 level) { return level == 0 ? 1 : kFanOut * span_of(level - 1); }

struct Tree {
  const T* updates;
  const i64* origins;
  State* totals;  // level by level, from level 1
  u32 line;

  template <u32 kLevel>
  State& total(u32 node) const {
    u32 below = 0;
    EACH(level, kLevel - 1) below += kLines * (kLength / span_of(level + 1));
    return totals[below + element(line, node, kLength / span_of(kLevel))];
  }

  template <u32 kLevel>
  State join_nodes(State state, u32 begin, u32 end) const {
#pragma unroll 8
    for (u32 node = begin; node < end; ++node) {
      if constexpr (kLevel == 0) {
        state = Reduction::join(
            state, widen(updates[element(line, origins[element(line, node) / kRepeats])]));
      } else {
        state = Reduction::join(state, total<kLevel>(node));
      }
    }
    return state;
  }

  // The same, with the totals of higher levels wherever they cover the nodes.
  template <u32 kLevel>
  State join_run(State state, u32 begin, u32 end) const {
    if constexpr (kLevel < kLevels) {
      const u32 first = (begin + kFanOut - 1) / kFanOut, last = end / kFanOut;
      if (first < last) {
        state = join_nodes<kLevel>(state, begin, first * kFanOut);
        state = join_run<kLevel + 1>(state, first, last);
        begin = last * kFanOut;
      }
    }
    return join_nodes<kLevel>(state, begin, end);
  }
};

template <u32 kLevel>
inline void total_level(const Index* indices, Tree tree) {
  constexpr u32 kSpan = span_of(kLevel), kNodes = kLength / kSpan;
  const u32 i = thread_index(), node = i / kInner % kNodes;
  if (i >= kLines * kNodes) return;
  tree.line = i / kInner / kNodes * kInner + i % kInner;
  const u32 under = element(tree.line, node * kSpan);
  if (indices[under / kRepeats] != indices[(under + (kSpan - 1) * kInner) / kRepeats]) return;
  tree.total<kLevel>(node) =
      tree.join_nodes<kLevel - 1>(Reduction::start(), node * kFanOut, (node + 1) * kFanOut);
}

#define TOTAL_LEVEL(level)                                                                         \
  KERNEL total_level_##level(T*, const Index* __restrict__ indices, const T* __restrict__ updates, \
                             const i64* __restrict__ origins, State* totals) {                     \
    total_level<level>(indices, {updates, origins, totals});                                       \
  }

// The thread at the start of each run combines it.
KERNEL scatter(T* out, const Index* __restrict__ indices, const T* __restrict__ updates,
               const i64* __restrict__ origins, State* totals) {
  const u32 i = thread_index();
  if (i >= kLines * kLength) return;
  const u32 line = line_of(i), first = position_of(i);
  const Index index = indices[i / kRepeats];
  if (first > 0 && indices[(i - kInner) / kRepeats] == index) return;
  u32 last = first;
  const auto advance = [&](u32 step) {
    const bool is_in_run =
        step < kLength - last && indices[element(line, last + step) / kRepeats] == index;
    if (is_in_run) last += step;
    return is_in_run;
  };
  u32 step = 1;
  while (advance(step)) step *= 2;
  while (step /= 2) advance(step);

  T& target = out[element(line, index, kExtent)];
  target = T(Tree{updates, origins, totals, line}.join_run<0>(widen(target), first, last + 1));
}

#endif
