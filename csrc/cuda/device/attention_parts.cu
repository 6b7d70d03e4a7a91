// A query's softmax is made in parts, each for some of the keys and relative to its own peak.
constexpr u32 kPartFloats = kWidth + 2;  // a row's sums, its peak and its total

// A positive scale can wait until the largest dot product has been taken from the others.
constexpr bool kScalesLate = sizeof(T) == 2 && !kHasMask && kScaleBits - 1 < 0x7e000000;

inline float weight_of(float score, float peak) {
  if (sizeof(T) > 2) return exp(score - (peak == never() ? 0 : peak));
  const float rate = kScalesLate ? bit_cast<float>(kScaleBits) * kLog2E : kLog2E;
  return power_of_two((score - (peak == never() ? 0 : peak)) * rate);
}

inline float share_of(float total) { return kIsGuarded && !(total > 0) ? 0 : 1 / total; }

inline float log_sum_exp(float peak, float total) {
  return (kScalesLate ? peak * bit_cast<float>(kScaleBits) : peak) + logf(total);
}

// One column of the result, from parts that follow each other.
struct Joined {
  float sum = 0, peak = never(), total = 0;

  template <u32 kCount>
  static Joined of(const float* parts, u32 column) {
    float sums[kCount], peaks[kCount], totals[kCount];
    Joined all;
    EACH(i, kCount) {
      const float* part = parts + i * kPartFloats;
      sums[i] = part[column], peaks[i] = part[kWidth], totals[i] = part[kWidth + 1];
      all.peak = fmaxf(all.peak, peaks[i]);
    }
    EACH(i, kCount) {
      const float weight = weight_of(peaks[i], all.peak);
      all.total += weight * totals[i];
      all.sum += guarded(weight) * sums[i];
    }
    return all;
  }

  void store(T* y, float* statistics, Query query, u32 column) const {
    y[query.offset<Y>() + column] = T(sum * share_of(total));
    if (kHasStatistics && column == 0) statistics[query.number()] = log_sum_exp(peak, total);
  }
};

// A thread for each result.
KERNEL join_keys(T* y, float* statistics, const float* parts) {
  const u32 number = thread_index() / kWidth, column = thread_index() % kWidth;
  const Query query = Query::numbered(number);
  await_inputs();
  if (query.batch >= kBatch) return;
  Joined::of<kSplits>(parts + number * kSplits * kPartFloats, column)
      .store(y, statistics, query, column);
}
