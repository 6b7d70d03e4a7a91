// Gauss-Jordan elimination in place, kWidth columns at a time, of matrices in column order. An
// eliminated column is replaced by the column of the transformation that its pivot row stands for.
// Rows are never swapped: `pivots` has each column's row, and `columns` each row's column.
constexpr u32 kNone = ~0u;

constexpr u32 at_once(u32 most) { return kHeight < most ? kHeight : most; }

// kLanes threads have one matrix's panel in their registers, kHeight rows each.
struct Panel {
  float values[kHeight][kWidth];
  u32 columns[kHeight];

  static u32 row(u32 h) { return h * kLanes + threadIdx.x % kLanes; }

  // Of the rows not yet used, the first that is largest in the leading column.
  u32 pivot() const {
    using Largest = reduce_max<u64>;
    u64 best = 0;
    EACH(h, kHeight) {
      const u64 rank = u64(bit_cast<u32>(fabsf(values[h][0]))) << 32 | ~row(h);
      if (row(h) < kOrder && columns[h] == kNone) best = Largest::join(best, rank);
    }
    best = join_lanes<Largest, (kLanes < 32 ? kLanes : 32), 1, kThreads>(best);
    if constexpr (kLanes > 32) {
      constexpr u32 kWarps = (kLanes + 31) / 32;
      __shared__ u64 of_warps[kWarps];
      if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = best;
      __syncthreads();
      best = join_lanes<Largest, kWarps, 1, kThreads>(of_warps[threadIdx.x % kWarps]);
    }
    return ~u32(best);
  }

  // Eliminates the leading column and moves it to the back, so that no register is indexed.
  void eliminate(u32 column) {
    constexpr u32 kPadded = (kWidth + 3) / 4 * 4;
    __shared__ __align__(16) float rows[kThreads / kLanes][2][kPadded];
    float *given = rows[threadIdx.x / kLanes][0], *scaled = rows[threadIdx.x / kLanes][1];
    const u32 chosen = pivot();
    EACH(h, kHeight) {
      if (row(h) != chosen) continue;
      columns[h] = column;
      EACH(c, kWidth) given[c] = values[h][c];
    }
    __syncthreads();
    if (const u32 c = threadIdx.x % kLanes; c < kWidth) {
      scaled[c] = (c + 1 < kWidth ? given[c + 1] : 1) / given[0];
    }
    __syncthreads();
    EACH(h, kHeight) {
      const bool is_pivot = row(h) == chosen;
      const float factor = is_pivot ? 1 : -values[h][0];
      EACH(c, kWidth) {
        const float own = c + 1 < kWidth && !is_pivot ? values[h][(c + 1) % kWidth] : 0;
        values[h][c] = fmaf(factor, scaled[c], own);
      }
    }
  }
};

// A last panel that is narrow has other columns beside it, which are not stored.
KERNEL __launch_bounds__(kThreads)
    eliminate_panel(float* work, u32* pivots, u32* columns, u64 first_column) {
  const u32 first = first_column, width = at_most(kWidth, kOrder - first);
  const u32 matrix = thread_index() / kLanes, top = at_most(matrix, kMatrices - 1) * kOrder;
  Panel panel;
  EACH(h, kHeight) {
    const u32 row = at_most(Panel::row(h), kOrder - 1);
    panel.columns[h] = first == 0 ? kNone : columns[top + row];
    EACH(c, kWidth) panel.values[h][c] = work[(top + first + at_most(c, width - 1)) * kOrder + row];
  }
#pragma unroll 1
  for (u32 c = 0; c < width; ++c) panel.eliminate(first + c);
  EACH(h, kHeight) {
    const u32 row = Panel::row(h), column = panel.columns[h];
    if (matrix >= kMatrices || row >= kOrder) continue;
    columns[top + row] = column;
    if (column != kNone) pivots[top + column] = row;
    EACH(c, kWidth) {
      const u32 own = c + width - kWidth;
      if (own < width) work[(top + first + own) * kOrder + row] = panel.values[h][c];
    }
  }
}

// Applies the transformation of the `width` columns from `first` to the others in [begin, end). A
// block has kColumns whole ones, and a thread takes kAtOnce of their rows at a time.
template <u32 kColumns, u32 kAtOnce>
inline void update(float* work, const u32* pivots, const u32* columns, u32 first, u32 width,
                   u32 begin, u32 end) {
  const u32 blocks = (end - begin + kColumns - 1) / kColumns;
  const u32 top = blockIdx.x / blocks * kOrder, left = begin + blockIdx.x % blocks * kColumns;
  const auto is_other = [&](u32 c) { return left + c < end && left + c - first >= width; };
  const auto at = [&](u32 row, u32 column) -> float& {
    return work[(top + column) * kOrder + row];
  };

  __shared__ __align__(16) float pivot_rows[kBand][kColumns];
  for (u32 n = threadIdx.x; n < width * kColumns; n += kLanes) {
    const u32 j = n / kColumns, c = n % kColumns;
    pivot_rows[j][c] = is_other(c) ? at(pivots[top + first + j], left + c) : 0;
  }
  __syncthreads();
#pragma unroll 1
  for (u32 start = threadIdx.x; start < kOrder; start += kAtOnce * kLanes) {
    const auto row = [&](u32 r) {
      return start + r * kLanes < kOrder ? start + r * kLanes : start;
    };
    float sums[kAtOnce][kColumns];
    EACH(r, kAtOnce) {
      const bool is_pivot = columns[top + row(r)] - first < width;
      EACH(c, kColumns) sums[r][c] = is_other(c) && !is_pivot ? at(row(r), left + c) : 0;
    }
    // A power of two: NVRTC 13.0 dropped the remainder of this loop when it was unrolled by 5.
#pragma unroll(kAtOnce == 1 ? 16 : 4)
    for (u32 j = 0; j < width; ++j) {
      EACH(r, kAtOnce) {
        const float factor = at(row(r), first + j);
        EACH(c, kColumns) sums[r][c] = fmaf(factor, pivot_rows[j][c], sums[r][c]);
      }
    }
    EACH(r, kAtOnce) EACH(c, kColumns) if (is_other(c)) at(row(r), left + c) = sums[r][c];
  }
}

// A large matrix has narrow panels. Each updates only its own band of kBand columns, and the band
// then updates the rest, so that the whole matrix is read less often.
KERNEL __launch_bounds__(kLanes) update_band(float* work, const u32* __restrict__ pivots,
                                             const u32* __restrict__ columns, u64 first) {
  const u32 begin = first / kBand * kBand, end = at_most(begin + kBand, kOrder);
  update<kBandColumns, at_once(8)>(work, pivots, columns, first, at_most(kWidth, end - first),
                                   begin, end);
}

KERNEL __launch_bounds__(kLanes) update_rest(float* work, const u32* __restrict__ pivots,
                                             const u32* __restrict__ columns, u64 first) {
  update<kRestColumns, at_once(4)>(work, pivots, columns, first, at_most(kBand, kOrder - first), 0,
                                   kOrder);
}

KERNEL write_inverse(float* __restrict__ out, const float* __restrict__ work,
                     const u32* __restrict__ pivots, const u32* __restrict__ columns) {
  const u32 i = thread_index(), row = i / kOrder, top = row / kOrder * kOrder;
  if (row >= kMatrices * kOrder) return;
  out[i] = work[(top + columns[top + i % kOrder]) * kOrder + pivots[row]];
}
