// What attention and its gradient share. Neither stores the matrix of scores. Each block has kTeams
// teams with a tile of their own, and passes the other operand's tiles by them, two at a time in
// shared memory.
constexpr u32 kThreads = kTeams * kTeam, kBlockRows = kTeams * kTile;
constexpr u32 kDepthBytes = panels_of(kDepth) * kPanelBytes;
constexpr u32 kWidthBytes = panels_of(kWidth) * kPanelBytes;
constexpr u32 kKeyTileBytes = kDepthBytes + kWidthBytes;

inline float sum_across_row(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

// Of the thread's two rows in its team's tile, and its first column.
inline u32 own_row(int which) {
  return threadIdx.x % kTeam / 32 * 16 + threadIdx.x % 32 / 4 + 8 * which;
}
inline u32 own_column() { return threadIdx.x % 4 * 2; }
// Through a shuffle, so that the compiler knows it to be the same in the whole warp.
inline u32 own_team() { return kTeams == 1 ? 0 : __shfl_sync(~0u, threadIdx.x / kTeam, 0); }

// Blocks take the same turn of several heads together, since under a causal mask the first turns
// are the longest. kSection heads have keys and values that fit in the cache.
struct Turn {
  u32 head, turn;  // the head is counted over the whole batch

  Turn(u32 block, u32 heads, u32 turns) {
    const u32 first = block / turns / kSection * kSection, count = at_most(heads - first, kSection);
    head = first + (block - first * turns) % count;
    turn = (block - first * turns) / count;
  }
};

// The most keys that any of these rows sees. Every lane must call it.
template <u32 kRows, class QueryAt>
inline u32 largest_count(u32 first_row, const i32* counts, QueryAt query_at) {
  u32 count = 0;
  EACH(i, kRows / 32) {
    count = larger(count, query_at(first_row + i * 32 + threadIdx.x % 32).count(counts));
  }
  EACH(bit, 5) count = larger(count, __shfl_xor_sync(~0u, count, 1 << bit));
  return count;
}

// The thread's part of a tile of the mask, for two queries.
struct MaskTile {
  T values[8][4];

  MaskTile(const T* mask, const Query (&queries)[2], u32 first_key) {
    if (!kHasMask) return;
    EACH(n, 8) EACH(row, 2) {
      const T* line = mask + queries[row].offset<M>();
      const u32 key = first_key + n * 8 + own_column();
      if (kMaskHasPairs) {
        load<2, 4>(values[n] + 2 * row, line + at_most(key, kKeys - 2));
      } else {
        EACH(i, 2) values[n][2 * row + i] = line[at_most(key + i, kKeys - 1) * M::step];
      }
    }
  }
  float at(int n, int i) const { return kHasMask ? widen(values[n][i]) : 0; }
};

// Sets the elements of each row from its count on.
inline void fill_unseen(Sums& sums, u32 first_key, const u32 (&counts)[2], float value) {
  if (!__any_sync(~0u, first_key + kTile > smaller(counts[0], counts[1]))) return;
  EACH(row, 2) {
    const int seen = counts[row] - first_key - own_column();
    EACH(n, 8) EACH(i, 2) if (n * 8 + i >= seen) sums[n][2 * row + i] = value;
  }
}

// Starts to copy a tile of keys and one of values. Those from `count` on become zeros.
inline void start_keys(char* to, const T* k, const T* v, u32 first, u32 count) {
  start_tile<kDepth, kThreads>(to, threadIdx.x, count - first,
                               [&](u32 row) { return k + K::offset(0, 0, first + row); });
  start_tile<kWidth, kThreads>(to + kDepthBytes, threadIdx.x, count - first,
                               [&](u32 row) { return v + V::offset(0, 0, first + row); });
}
