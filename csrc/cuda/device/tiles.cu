// Products of 64 by 64 matrices of 16-bit floats, by a team of four warps with 16 rows each. Hopper
// runs them in the background; elsewhere each warp has done its part when the call returns.
//
// In shared memory, a tile has 64 rows and is cut into panels of 64 columns. A row of a panel is
// eight vectors, whose order is shuffled as Hopper expects, which also spreads them over the banks.
constexpr u32 kTile = 64, kTeam = 128, kPanelBytes = 2 * kTile * kTile;

// sums[n][i] is in row lane / 4 + i / 2 * 8 of the warp's, and column 8 n + lane % 4 * 2 + i % 2.
using Sums = float[8][4];
// The same, rounded to be the left operand of a product.
using Factors = u32[4][4];

constexpr u32 panels_of(u32 columns) { return (columns + kTile - 1) / kTile; }

inline char* shared_panels() {
  extern __shared__ __align__(1024) char panels[];
  return panels;
}

inline u32 vector_offset(u32 row, u32 vector) { return row * 128 + (vector ^ row % 8) * 16; }

// Starts to copy the first `rows` rows, and makes all else zero. `from` gives each row's start.
template <u32 kColumns, u32 kThreads, class From>
inline void start_tile(char* tile, u32 thread, int rows, From from) {
  EACH(pass, (8 * kTile + kThreads - 1) / kThreads) EACH(panel, panels_of(kColumns)) {
    const u32 row = pass * (kThreads / 8) + thread / 8, column = panel * kTile + thread % 8 * 8;
    const bool exists = int(row) < rows && column < kColumns;
    if (8 * kTile % kThreads != 0 && row >= kTile) continue;
    start_copy(tile + panel * kPanelBytes + vector_offset(row, thread % 8), from(row) + column,
               exists);
  }
}

// Waits for the whole block's tiles.
inline void finish_tiles() {
  asm volatile("cp.async.wait_all;" ::: "memory");
#if __CUDA_ARCH__ == 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

inline void narrow(Factors& factors, const Sums& sums) {
  EACH(n, 8)
  EACH(i, 2) factors[n / 2][n % 2 * 2 + i] = narrow_pair(sums[n][2 * i], sums[n][2 * i + 1]);
}

#if __CUDA_ARCH__ == 900

// Keeps the compiler from moving uses of the sums across this point.
inline void pin(Sums& sums) { EACH(n, 8) EACH(i, 4) asm volatile("" : "+f"(sums[n][i])::"memory"); }

// For the shuffled order, with 1024 bytes from each eight rows to the next.
inline u64 descriptor_of(const char* panel) {
  return u32(__cvta_generic_to_shared(panel)) / 16 % 0x4000 | 1 << 16 | 64ull << 32 | 1ull << 62;
}

#define FOUR_SUMS(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define ALL_SUMS                                                                      \
  FOUR_SUMS(0), FOUR_SUMS(1), FOUR_SUMS(2), FOUR_SUMS(3), FOUR_SUMS(4), FOUR_SUMS(5), \
      FOUR_SUMS(6), FOUR_SUMS(7)
#define MULTIPLY_TILES(adds, operands)                                                          \
  "{ .reg .pred adds; setp.ne.b32 adds, " adds                                                  \
  ", 0; wgmma.mma_async.sync.aligned.m64n64k16.f32." FORMAT "." FORMAT                          \
  " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19," \
  " %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " operands "; }"

// Starts sums = a b', for tiles of kDepth columns.
template <u32 kDepth>
inline void start_dots(Sums& sums, const char* a, const char* b) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(d, (kDepth + 15) / 16) {
    const u32 step = (d / 4 * kPanelBytes + d % 4 * 32) / 16;
    asm volatile(MULTIPLY_TILES("%34", "%32, %33, adds, 1, 1, 0, 0")
                 : ALL_SUMS
                 : "l"(descriptor_of(a) + step), "l"(descriptor_of(b) + step), "r"(d));
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Starts totals += a b, for a tile of so many panels.
template <u32 kPanels>
inline void start_products(Sums (&totals)[kPanels], Factors& a, const char* b) {
  EACH(d, 4) EACH(i, 4) asm volatile("" : "+r"(a[d][i])::"memory");
  EACH(panel, kPanels) pin(totals[panel]);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(d, 4) EACH(panel, kPanels) {
    Sums& sums = totals[panel];
    asm volatile(MULTIPLY_TILES("%37", "{%32, %33, %34, %35}, %36, adds, 1, 1, 1")
                 : ALL_SUMS
                 : "r"(a[d][0]), "r"(a[d][1]), "r"(a[d][2]), "r"(a[d][3]),
                   "l"(descriptor_of(b) + (panel * kPanelBytes + d * 2048) / 16), "r"(1));
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for the sums, given how many products were started after theirs.
template <int kLater = 0>
inline void finish_sums(Sums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLater) : "memory");
  pin(sums);
}

#else

template <u32 kDepth>
inline void start_dots(Sums& sums, const char* a, const char* b) {
  const u32 lane = threadIdx.x % 32, first_row = threadIdx.x % kTeam / 32 * 16;
  EACH(n, 8) EACH(i, 4) sums[n][i] = 0;
  EACH(d, (kDepth + 15) / 16) {
    const u32 panel = d / 4 * kPanelBytes, vector = d % 4 * 2;
    u32 left[4], right[4];
    read_quarters<false>(left,
                         a + panel + vector_offset(first_row + lane % 16, vector + lane / 16));
    EACH(n, 4) {
      const u32 row = n * 16 + lane / 16 * 8 + lane % 8;
      read_quarters<false>(right, b + panel + vector_offset(row, vector + lane / 8 % 2));
      EACH(half, 2) multiply_add(sums[2 * n + half], left, right + 2 * half);
    }
  }
}

template <u32 kPanels>
inline void start_products(Sums (&totals)[kPanels], Factors& a, const char* b) {
  const u32 lane = threadIdx.x % 32;
  EACH(d, 4) EACH(panel, kPanels) EACH(n, 4) {
    u32 right[4];
    read_quarters<true>(
        right, b + panel * kPanelBytes + vector_offset(d * 16 + lane % 16, 2 * n + lane / 16));
    EACH(half, 2) multiply_add(totals[panel][2 * n + half], a[d], right + 2 * half);
  }
}

template <int kLater = 0>
inline void finish_sums(Sums&) {}

#endif

template <u32 kPanels>
inline void finish_totals(Sums (&totals)[kPanels]) {
  EACH(panel, kPanels) finish_sums(totals[panel]);
}

// Stores one of the thread's two rows, times `factor`.
template <u32 kColumns, class Element, u32 kPanels>
inline void store_row(Element* to, const Sums (&totals)[kPanels], int row, float factor) {
  EACH(n, kColumns / 8) {
    const float* two = totals[n / 8][n % 8] + 2 * row;
    Element* at = to + n * 8 + threadIdx.x % 4 * 2;
    if constexpr (sizeof(Element) == 2) {
      *reinterpret_cast<u32*>(at) = narrow_pair(two[0] * factor, two[1] * factor);
    } else {
      const float pair[] = {two[0] * factor, two[1] * factor};
      store<2, 8>(at, pair);
    }
  }
}
