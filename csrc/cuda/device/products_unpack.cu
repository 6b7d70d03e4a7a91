// Writes out `columns` columns of a quantised matrix, from `first` on, each as a row. A thread
// takes one item, and a warp eight that follow each other.
KERNEL unpack(X* out, u64 first, u64 columns, MATRIX_PARAMETERS) {
  const u32 item = thread_index() / 4 % Matrix::kItems;
  const u32 column = thread_index() / 4 / Matrix::kItems * kPanel + thread_index() % 4 * 4;
  await_inputs();
  if (column >= columns) return;
  const Matrix::Item read = Matrix(first + column, MATRIX_ARGUMENTS).read(item);
  EACH(c, 4) {
    X weights[Matrix::kSteps];
    EACH(w, kWords) EACH(i, kFields) {
      const float level = level_of(read.levels[w].parts[c], i, Matrix::zero_point(read, item, c));
      weights[w * kFields + i] = X(level * bit_cast<float>(read.scales.parts[c]));
    }
    constexpr u32 kBytes = sizeof weights < 16 ? sizeof weights : 16;
    store<Matrix::kSteps, kBytes>(out + (column + c) * kDepth + item * Matrix::kSteps, weights);
  }
}
