// A few rows of x times a matrix, which is read once, at the speed of memory. A block takes kRows
// rows and kAcross groups of kOwn columns, and kDown threads share the depth of each group. The
// matrix is a `Matrix`, whose items each cover a few steps along the depth for one group.
constexpr u32 kThreads = kAcross * kDown, kColumns = kAcross * kOwn;
constexpr u32 kRowBlocks = (kAllRows + kRows - 1) / kRows;
constexpr u32 kParts = kIsDownFirst ? kDown / 32 : kThreads / 32;

KERNEL __launch_bounds__(kThreads, kResident)
    vector_product(const X* x, MATRIX_PARAMETERS, EPILOGUE_PARAMETERS) {
  const u32 across = kIsDownFirst ? threadIdx.x / kDown : threadIdx.x % kAcross;
  const u32 down = kIsDownFirst ? threadIdx.x % kDown : threadIdx.x / kAcross;
  const u32 first_row = blockIdx.x % kRowBlocks * kRows;
  const u32 first_column = blockIdx.x / kRowBlocks * kColumns;
  const Matrix matrix(first_column + across * kOwn, MATRIX_ARGUMENTS);
  const X* rows[kRows];
  EACH(r, kRows) rows[r] = x + at_most(first_row + r, kAllRows - 1) * kRowStride;
  const auto exists = [](u32 item) {
    return Matrix::kItems % (kHeld * kDown) == 0 || item < Matrix::kItems;
  };
  Matrix::Item held[kHeld];
  const auto fetch = [&](u32 first) {
    EACH(h, kHeld)
    if (exists(first + h * kDown + down)) held[h] = matrix.read(first + h * kDown + down);
  };

  // The memory works on the first items while the kernels before this one finish.
  if (kIsConstant) fetch(0);
  await_inputs();
  if (!kIsConstant) fetch(0);
  Sum sums[kRows][kOwn] = {};
#pragma unroll 1
  for (u32 first = 0; first < Matrix::kItems; first += kHeld * kDown) {
    EACH(h, kHeld) {
      const u32 item = first + h * kDown + down;
      if (exists(item)) Matrix::add_terms(sums, held[h], rows, item);
    }
    if (first + kHeld * kDown < Matrix::kItems) fetch(first + kHeld * kDown);
  }

  __shared__ Sum parts[kParts][kRows][kColumns];
  constexpr u32 kLanesApart = kIsDownFirst ? 1 : kAcross;
  EACH(r, kRows) EACH(c, kOwn) {
    EACH(bit, 5) {
      if (1u << bit >= kLanesApart)
        sums[r][c] = plus(sums[r][c], __shfl_xor_sync(~0u, sums[r][c], 1 << bit));
    }
    if (threadIdx.x % 32 < kLanesApart)
      parts[threadIdx.x / 32 % kParts][r][across * kOwn + c] = sums[r][c];
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < kRows * kColumns; i += kThreads) {
    const u32 row = first_row + i / kColumns, column = first_column + i % kColumns;
    if (row >= kAllRows || column >= kAllColumns) continue;
    Sum total[1][1] = {};
    EACH(part, kParts) total[0][0] = plus(total[0][0], parts[part][i / kColumns][i % kColumns]);
    add_bias<1>(total[0], bias, column);
    finish({row * kAllColumns + column}, {true}, total, EPILOGUE_ARGUMENTS);
  }
}
