// The lines are the result's. Those of `x` have kExtent elements of type T.
KERNEL take(T* out, const T* x, const Index* indices) {
  const u32 i = thread_index();
  await_inputs();
  if (i < kLines * kLength) out[i] = x[element(line_of(i), indices[position_of(i)], kExtent)];
}

KERNEL take_along_axis(T* out, const T* x, const Index* indices) {
  const u32 i = thread_index();
  await_inputs();
  if (i < kLines * kLength) out[i] = x[element(line_of(i), indices[i], kExtent)];
}
