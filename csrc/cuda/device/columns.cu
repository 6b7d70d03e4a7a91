// A thread's place in a pass down the columns of matrices of kLength by kColumns. A block has
// kAcross threads side by side, with V columns each, and kDown such lines, which take U elements at
// each of kSteps steps. kStrips by kSplits blocks cover a matrix.
struct ColumnPlace {
  const u32 strip = blockIdx.x % kStrips * kAcross * V, split = blockIdx.x / kStrips % kSplits;
  const u32 matrix = blockIdx.x / kStrips / kSplits, line = threadIdx.x / kAcross;
  const u32 wanted_column = strip + threadIdx.x % kAcross * V;
  const u32 column = at_most(wanted_column, kColumns - V);

  // False if there is no such element. `position` is in the column even so.
  bool find(u32 step, u32 item, u32& position) const {
    const u32 wanted = ((split * kSteps + step) * U + item) * kDown + line;
    constexpr bool kFits = u64(kSplits) * kSteps * U * kDown == kLength;
    position = kFits ? wanted : at_most(wanted, kLength - 1);
    return position == wanted && (kStrips * kAcross * V == kColumns || column == wanted_column);
  }

  // Joins the block's states for each column, and stores them as this split's of that column.
  template <class Reduction, class State>
  void store(void* to, const State (&own)[V]) const {
    static_assert(sizeof(State) <= 16);
    State* states = static_cast<State*>(shared_states<kAcross * kDown * V>());
    __syncthreads();
    EACH(v, V) states[threadIdx.x * V + v] = own[v];
    __syncthreads();
    for (u32 i = threadIdx.x; i < kAcross * V && strip + i < kColumns; i += kAcross * kDown) {
      State state = states[i];
#pragma unroll 8
      for (u32 other = 1; other < kDown; ++other)
        state = Reduction::join(state, states[other * kAcross * V + i]);
      static_cast<State*>(to)[u64(matrix * kColumns + strip + i) * kSplits + split] = state;
    }
  }
};
