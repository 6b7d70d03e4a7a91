// An epilogue in place, where the library that made the product could not apply it.
KERNEL epilogue(EPILOGUE_PARAMETERS) {
  const u32 first = thread_index() * V;
  await_inputs();
  if (first >= kSize) return;
  T stored[V];
  Wide<T> sums[1][V];
  load<V, V * sizeof(T)>(stored, y + first);
  EACH(v, V) sums[0][v] = widen(stored[v]);
  add_bias<V>(sums[0], bias, first % kColumns);
  finish({first}, {true}, sums, EPILOGUE_ARGUMENTS);
}
