// uint8 times int8 on tensor cores. A block makes a square of the result, and each of its four
// warps a quarter, from two slabs of the operands at a time in shared memory.
constexpr u32 kSlab = 64, kHalf = kSide / 2;
constexpr u32 kPadding = 16;  // keeps the rows of a quarter in different banks

// Copies the bytes at (top, left) of a matrix, and zeros for what lies outside it.
template <u32 kHeight, u32 kWidth, bool kIsAligned, u32 kDown, u32 kAcross>
inline void start_slab(u8 (&to)[kDown][kAcross], const u8* from, u32 top, u32 left) {
  constexpr u32 kVectors = (kAcross - kPadding) / 16;
  EACH(pass, kDown * kVectors / 128) {
    const u32 row = (pass * 128 + threadIdx.x) / kVectors, column = threadIdx.x % kVectors * 16;
    const u8* start = from + at_most(top + row, kHeight - 1) * kWidth + left + column;
    const auto exists = [&](u32 i) { return top + row < kHeight && left + column + i < kWidth; };
    if constexpr (kIsAligned) {
      start_copy(&to[row][column], start, exists(0));
    } else {
      EACH(i, 16) to[row][column + i] = exists(i) ? start[i] : 0;
    }
  }
}

KERNEL __launch_bounds__(128) byte_product(i32* out, const u8* a, const u8* b) {
  alignas(16) __shared__ u8 lefts[2][kSide][kSlab + kPadding];
  alignas(16) __shared__ u8 rights[2][kSlab][kSide + kPadding];
  constexpr u32 kAcross = (kColumns + kSide - 1) / kSide;
  const u32 top = blockIdx.x / kAcross * kSide, left = blockIdx.x % kAcross * kSide;
  const u32 lane = threadIdx.x % 32, down = threadIdx.x / 64 * kHalf,
            across = threadIdx.x / 32 % 2 * kHalf;
  const auto start = [&](u32 slab) {
    start_slab<kRows, kDepth, kIsLeftAligned>(lefts[slab % 2], a, top, slab * kSlab);
    start_slab<kDepth, kColumns, kIsRightAligned>(rights[slab % 2], b, slab * kSlab, left);
  };
  await_inputs();
  start(0);
  i32 sums[kHalf / 16][kHalf / 16][2][4] = {};  // of the even columns, and of the odd ones
  for (u32 slab = 0; slab * kSlab < kDepth; ++slab) {
    finish_copies();
    if ((slab + 1) * kSlab < kDepth) start(slab + 1);
    EACH(d, kSlab / 32) {
      u32 x[kHalf / 16][4];
      EACH(m, kHalf / 16)
      read_quarters<false>(x[m],
                           &lefts[slab % 2][down + m * 16 + lane % 16][d * 32 + lane / 16 * 16]);
      // Two transposed quarters with these rows give a lane four steps of two columns.
      const u32 step = d * 32 + lane / 16 * 16 + lane / 8 % 2 * 2 + lane % 8 / 2 * 4 + lane % 2;
      EACH(n, kHalf / 16) {
        u32 pairs[4];
        read_quarters<true>(pairs, &rights[slab % 2][step][across + n * 16]);
        EACH(odd, 2) EACH(m, kHalf / 16) {
          const u32 order = odd ? 0x7531 : 0x6420;
          i32* four = sums[m][n][odd];
          asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
              " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
              : "+r"(four[0]), "+r"(four[1]), "+r"(four[2]), "+r"(four[3])
              : "r"(x[m][0]), "r"(x[m][1]), "r"(x[m][2]), "r"(x[m][3]),
                "r"(__byte_perm(pairs[0], pairs[1], order)),
                "r"(__byte_perm(pairs[2], pairs[3], order)));
        }
      }
    }
  }
  constexpr u32 kRun = kColumns % 4 == 0 ? 4 : 1;
  EACH(m, kHalf / 16) EACH(n, kHalf / 16) EACH(half, 2) {
    const u32 row = top + down + m * 16 + half * 8 + lane / 4,
              column = left + across + n * 16 + lane % 4 * 4;
    i32 four[4];
    EACH(i, 4) four[i] = sums[m][n][i % 2][2 * half + i / 2];
    EACH(i, 4 / kRun) {
      if (row < kRows && column + i < kColumns)
        store<kRun, 4 * kRun>(out + row * kColumns + column + i, four + i);
    }
  }
}
