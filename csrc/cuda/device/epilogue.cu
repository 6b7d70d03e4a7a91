// The end of a product's kernel, whose threads each finish U runs of V neighbours at a time.
#ifndef FOLLOWER_PARAMETERS
#define FOLLOWER_PARAMETERS
#define FOLLOWER_ARGUMENTS
inline void follow(const u32*, const bool*, const T*) {}
#endif
#define EPILOGUE_PARAMETERS T *y, const T *bias, const T *residual FOLLOWER_PARAMETERS
#define EPILOGUE_ARGUMENTS y, bias, residual FOLLOWER_ARGUMENTS

// Adds the bias, if there is one, to the sums of kCount columns from this one on.
template <int kCount>
inline void add_bias(Wide<T>* sums, const T* bias, u32 column) {
  if (!kHasBias) return;
  T values[kCount];
  load<kCount, (kCount < V ? kCount : V) * sizeof(T)>(values, bias + column);
  EACH(c, kCount) sums[c] += widen(values[c]);
}

// The sums include the bias. Run u starts at element firsts[u], which is in the result even if the
// run does not exist.
inline void finish(const u32 (&firsts)[U], const bool (&exist)[U], const Wide<T> (&sums)[U][V],
                   EPILOGUE_PARAMETERS) {
  constexpr u32 kBytes = V * sizeof(T);
  T values[U * V];
  if (kHasResidual) EACH(u, U) load<V, kBytes>(values + u * V, residual + firsts[u]);
  EACH(u, U) EACH(v, V) {
    const Wide<T> value = kHasResidual ? sums[u][v] + widen(values[u * V + v]) : sums[u][v];
    values[u * V + v] = T(kHasRelu && value < 0 ? 0 : value);
  }
  follow(firsts, exist, values FOLLOWER_ARGUMENTS);
  EACH(u, U) if (kStoresResult && exist[u]) store<V, kBytes>(y + firsts[u], values + u * V);
}
