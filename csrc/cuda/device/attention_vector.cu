// For the few queries of a decoder. kSplits blocks share a query's keys, and each kLanes threads
// take kHeld keys at a time, with their values.
constexpr u32 kInVector = 16 / sizeof(T), kSets = kThreads / kLanes, kWarps = kThreads / 32;

// A lane's vectors of a row, with zeros for what does not exist.
template <u32 kColumns>
struct Slice {
  static constexpr u32 kVectors = (kColumns + kLanes * kInVector - 1) / (kLanes * kInVector);
  static constexpr u32 kSize = kVectors * kInVector;
  Word<16> vectors[kVectors] = {};

  static u32 column(u32 i) {
    return (i / kInVector * kLanes + threadIdx.x % kLanes) * kInVector + i % kInVector;
  }
  void read(const T* row) {
    EACH(i, kVectors) {
      const u32 first = column(i * kInVector);
      if (first < kColumns) vectors[i] = *reinterpret_cast<const Word<16>*>(row + first);
    }
  }
  float at(u32 i) const {
    T values[kSize];
    memcpy(values, vectors, sizeof values);
    return widen(values[i]);
  }
};

KERNEL __launch_bounds__(kThreads)
    vector_attention(T* y, float* statistics, float* parts, const T* q, const T* k, const T* v,
                     const T* mask, const i32* counts) {
  using Key = Slice<kDepth>;
  using Value = Slice<kWidth>;
  const Query query = Query::numbered(blockIdx.x / kSplits);
  k += K::offset(query.batch, query.head / kGroup, 0),
      v += V::offset(query.batch, query.head / kGroup, 0);
  await_inputs();
  Key own;
  own.read(q + query.offset<Q>());
  const u32 count = query.count(counts);
  float sums[Value::kSize] = {}, peak = never(), total = 0;
  const auto rise_to = [&](float higher) {
    const float fading = weight_of(peak, higher);
    peak = higher, total *= fading;
    EACH(i, Value::kSize) sums[i] *= guarded(fading);
  };

  for (u32 first = blockIdx.x % kSplits * kHeld * kSets; first < count;
       first += kSplits * kHeld * kSets) {
    Key keys[kHeld];
    Value values[kHeld];
    float masks[kHeld] = {}, scores[kHeld], higher = peak;
    const auto key_of = [&](u32 h) { return first + h * kSets + threadIdx.x / kLanes; };
    EACH(h, kHeld) if (key_of(h) < count) {
      keys[h].read(k + K::offset(0, 0, key_of(h)));
      values[h].read(v + V::offset(0, 0, key_of(h)));
      if (kHasMask) masks[h] = widen(mask[query.offset<M>() + key_of(h) * M::step]);
    }
    EACH(h, kHeld) {
      float dot = 0;
      EACH(i, Key::kSize) dot = fma(own.at(i), keys[h].at(i), dot);
      EACH(bit, 5) if (1u << bit < kLanes) dot += __shfl_xor_sync(~0u, dot, 1 << bit);
      scores[h] = key_of(h) >= count ? never() : kScalesLate ? dot : score_of(dot, masks[h]);
      higher = fmaxf(higher, scores[h]);
    }
    rise_to(higher);
    EACH(h, kHeld) {
      const float weight = weight_of(scores[h], peak);
      total += weight;
      EACH(i, Value::kSize) sums[i] = fma(guarded(weight), values[h].at(i), sums[i]);
    }
  }

  float highest = peak;
  EACH(bit, 5)
  if (1u << bit >= kLanes) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, 1 << bit));
  rise_to(highest);
  EACH(bit, 5) if (1u << bit >= kLanes) {
    total += __shfl_xor_sync(~0u, total, 1 << bit);
    EACH(i, Value::kSize) sums[i] += __shfl_xor_sync(~0u, sums[i], 1 << bit);
  }
  __shared__ float of_warps[kWarps * kPartFloats];
  float* part = of_warps + threadIdx.x / 32 * kPartFloats;
  EACH(i, Value::kSize)
  if (threadIdx.x % 32 < kLanes && Value::column(i) < kWidth) part[Value::column(i)] = sums[i];
  if (threadIdx.x % 32 == 0) part[kWidth] = peak, part[kWidth + 1] = total;
  __syncthreads();
  part = parts + blockIdx.x * kPartFloats;
  for (u32 column = threadIdx.x; column < kWidth; column += kThreads) {
    const Joined all = Joined::of<kWarps>(of_warps, column);
    if constexpr (kSplits == 1) {
      all.store(y, statistics, query, column);
    } else {
      part[column] = all.sum;
      if (column == 0) part[kWidth] = all.peak, part[kWidth + 1] = all.total;
    }
  }
}
