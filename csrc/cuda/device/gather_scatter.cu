// The lines are those of the updates. Those of `out`, which holds the operand, have kExtent
// elements. COMBINE joins two values, or is not defined for `set`.
#ifndef COMBINE

KERNEL scatter(T* out, const Index* __restrict__ indices, const T* __restrict__ updates) {
  const u32 i = thread_index();
  if (i < kLines * kLength) out[element(line_of(i), indices[i], kExtent)] = updates[i];
}

#elif defined(ATOMIC)

// Integer sums do not depend on their order.
KERNEL scatter(T* out, const Index* __restrict__ indices, const T* __restrict__ updates) {
  const u32 i = thread_index();
  if (i >= kLines * kLength) return;
  T* target = out + element(line_of(i), indices[i], kExtent);
  atomicAdd(reinterpret_cast<decltype(wrapping(T()))*>(target), wrapping(updates[i]));
}

#else

// Each line's indices are sorted, and `origins` says where they were. The thread at the start of a
// run of equal indices combines its updates in their own order, so the result is reproducible.
KERNEL scatter(T* out, const Index* __restrict__ indices, const T* __restrict__ updates,
               const i64* __restrict__ origins) {
  const u32 i = thread_index();
  if (i >= kLines * kLength) return;
  const u32 line = line_of(i), first = position_of(i);
  const Index index = indices[i];
  if (first > 0 && indices[i - kInner] == index) return;
  u32 last = first;
  const auto advance = [&](u32 step) {
    const bool is_in_run = step < kLength - last && indices[element(line, last + step)] == index;
    if (is_in_run) last += step;
    return is_in_run;
  };
  u32 step = 1;
  while (advance(step)) step *= 2;
  while (step /= 2) advance(step);

  T& target = out[element(line, index, kExtent)];
  Wide<T> total = widen(target);
#pragma unroll 8
  for (u32 at = first; at <= last; ++at) {
    total = COMBINE(total, widen(updates[element(line, origins[element(line, at)])]));
  }
  target = T(total);
}

#endif
