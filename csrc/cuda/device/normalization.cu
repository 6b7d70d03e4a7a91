// The mean and the standard deviation of each column, from one pass.
struct Moments {
  struct State {
    float count, mean, squares;  // the sum of those of the deviations
  };
  static State join(State a, State b) {
    const float count = a.count + b.count, gap = b.mean - a.mean;
    const float share = __fdividef(b.count, fmaxf(count, 1)),
                shift = b.count == count ? gap : gap * share;
    return {count, a.mean + shift, a.squares + b.squares + gap * a.count * shift};
  }
};

// So that a large mean does not cancel, a thread sums few elements, each less its first, and the
// states' means are counted from the column's first.
KERNEL __launch_bounds__(kAcross* kDown) split_moments(Moments::State* states, const T* x) {
  const ColumnPlace place;
  float origins[V], sums[V] = {}, squares[V] = {}, count = 0;
  T firsts[V];
  await_inputs();
  load<V, sizeof firsts>(firsts, x + place.column);
#pragma unroll 1
  for (u32 step = 0; step < kSteps; ++step) {
    T values[U][V];
    bool exist[U];
    EACH(u, U) {
      u32 position;
      exist[u] = place.find(step, u, position);
      load<V, V * sizeof(T)>(values[u], x + position * kColumns + place.column);
    }
    if (step == 0) EACH(v, V) origins[v] = widen(values[0][v]);
    EACH(u, U) if (exist[u]) {
      ++count;
      EACH(v, V) {
        const float deviation = widen(values[u][v]) - origins[v];
        sums[v] += deviation;
        squares[v] = fma(deviation, deviation, squares[v]);
      }
    }
  }
  Moments::State own[V];
  EACH(v, V) {
    const float shift = sums[v] / fmaxf(count, 1);
    own[v] = {count, count > 0 ? origins[v] - widen(firsts[v]) + shift : 0,
              squares[v] - shift * sums[v]};
  }
  place.store<Moments>(states, own);
}

// A block for each column. One whose squares overflowed is read again, in float64.
KERNEL __launch_bounds__(kJoiners)
    join_moments(float* means, float* deviations, const Moments::State* states, const T* x) {
  await_inputs();
  Moments::State state = {};
#pragma unroll 4
  for (u32 split = threadIdx.x; split < kSplits; split += kJoiners) {
    state = Moments::join(state, states[blockIdx.x * kSplits + split]);
  }
  state = join_lanes<Moments, kJoiners, 1, kJoiners>(state);
  float mean = widen(x[blockIdx.x]) + state.mean,
        deviation = sqrt(fmaxf(state.squares, 0) / kLength);
  if (__syncthreads_or(!is_finite(state.squares + mean))) {
    const auto mean_of = [&](auto term) {
      double sum = 0;
      for (u32 i = threadIdx.x; i < kLength; i += kJoiners)
        sum += term(widen(x[i * kColumns + blockIdx.x]));
      return join_lanes<reduce_sum<double>, kJoiners, 1, kJoiners>(sum) / kLength;
    };
    const double centre = mean_of([](double value) { return value; });
    mean = to_convert(centre);
    deviation = to_convert(
        sqrt(mean_of([&](double value) { return (value - centre) * (value - centre); })));
  }
  if (threadIdx.x == 0) means[blockIdx.x] = mean, deviations[blockIdx.x] = deviation;
}
