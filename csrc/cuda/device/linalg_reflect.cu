// Multiplies out the Householder reflectors of kCount small matrices, for which cuSOLVER has no
// routine. A thread reflects one column of the identity. All matrices are in C order.
KERNEL reflect(T* __restrict__ q, const T* __restrict__ packed, const T* __restrict__ tau) {
  const u32 matrix = thread_index() / kColumns, column = thread_index() % kColumns;
  if (matrix >= kCount) return;
  const auto own = [&](u32 row) -> T& { return q[(matrix * kRows + row) * kColumns + column]; };
  for (u32 row = 0; row < kRows; ++row) put(own(row), Number{double(row == column)});
  // The reflectors past its column leave it as it is.
  for (u32 j = at_most(column + 1, kReflectors); j-- > 0;) {
    const auto vector = [&](u32 row) {
      return row == j ? Number{1} : number_of(packed[(matrix * kRows + row) * kPackedColumns + j]);
    };
    Number along = {};
    for (u32 row = j; row < kRows; ++row)
      along = along + conjugate(vector(row)) * number_of(own(row));
    along = -(along * number_of(tau[matrix * kReflectors + j]));
    for (u32 row = j; row < kRows; ++row) put(own(row), number_of(own(row)) + along * vector(row));
  }
}
