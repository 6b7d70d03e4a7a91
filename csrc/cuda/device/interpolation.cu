// The lines are the result's, and those of `x` have kExtent samples. A thread's V neighbours lie
// across the lines, and share their taps, unless the lines are the rows.
KERNEL __launch_bounds__(kThreads)
    interpolate(const T* x, const i32* indices, const T* weights, EPILOGUE_PARAMETERS) {
  constexpr u32 kRuns = kLines * kLength / V, kTogether = kInner == 1 ? 1 : V, kApart = V / kTogether;
  u32 firsts[U];
  bool exist[U];
  Wide<T> sums[U][V];
  await_inputs();
  EACH(u, U) {
    const u32 run = (blockIdx.x * U + u) * kThreads + threadIdx.x;
    exist[u] = run < kRuns;
    firsts[u] = at_most(run, kRuns - 1) * V;
    EACH(v, V) sums[u][v] = -0.0f;
#pragma unroll 4
    for (u32 tap = 0; tap < kTaps; ++tap) {
      const u32 at = tap * kLength + position_of(firsts[u]);
      i32 places[kApart];
      T factors[kApart], samples[V];
      load<kApart, (kApart < 4 ? 4 * kApart : 16)>(places, indices + at);
      load<kApart, sizeof factors>(factors, weights + at);
      EACH(i, kApart) {
        const u32 place = at_most(larger(places[i], 0), kExtent - 1);
        const T* from = x + element(line_of(firsts[u]), place, kExtent);
        load<kTogether, kTogether * sizeof(T)>(samples + i, from);
      }
      EACH(v, V) sums[u][v] += widen(samples[v]) * widen(factors[v / kTogether]);
    }
  }
  finish(firsts, exist, sums, EPILOGUE_ARGUMENTS);
}
