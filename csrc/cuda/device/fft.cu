// One pass of Stockham's FFT over kRows rows of kLength points: it joins kRadix transforms of
// length kDone. Each join is a transform of kRadix points, and a block makes kJoins of them in
// shared memory, kPitch apart, by the same algorithm with the small radices that STAGES lists.
// kSign is that of the exponent.
constexpr u32 kApart = kLength / kRadix, kHalf = kLength / 2 + 1;

// The kOrder roots of unity, from their series, as the compiler folds no call of sincospif.
template <u32 kOrder>
struct Roots {
  c64 powers[kOrder] = {};

  constexpr Roots() {
    for (u32 power = 0; power < kOrder; ++power) {
      const double angle = kSign * 6.283185307179586 * power / kOrder;
      double parts[2] = {}, term = 1;
      for (int n = 0; n < 44; term *= angle / ++n) parts[n % 2] += n % 4 < 2 ? term : -term;
      powers[power] = {float(parts[0]), float(parts[1])};
    }
  }
};

template <u32 kOrder>
inline c64 times_root(c64 z, u32 power) {
  constexpr Roots<kOrder> roots;
  if (power == 0) return z;
  if (2 * power == kOrder) return {-z.re, -z.im};
  if (4 * power % kOrder != 0) return z * roots.powers[power];
  return (4 * power == kOrder) == (kSign > 0) ? c64{-z.im, z.re} : c64{z.im, -z.re};
}

constexpr u32 least_factor(u32 n, u32 factor = 2) {
  return n % factor == 0 ? factor : least_factor(n, factor + 1);
}

// In registers.
template <u32 kPoints>
inline void transform(c64 (&points)[kPoints]) {
  if constexpr (kPoints > 1) {
    constexpr u32 kParts = least_factor(kPoints), kRest = kPoints / kParts;
    c64 parts[kParts][kRest];
    EACH(p, kParts) {
      EACH(k, kRest) parts[p][k] = points[k * kParts + p];
      transform(parts[p]);
      EACH(k, kRest) parts[p][k] = times_root<kPoints>(parts[p][k], p * k);
    }
    EACH(k, kRest) EACH(q, kParts) {
      c64 sum = parts[0][k];
      EACH(p, kParts - 1) sum = sum + times_root<kParts>(parts[p + 1][k], (p + 1) * q % kParts);
      points[k + q * kRest] = sum;
    }
  }
}

// The gaps keep threads on different banks.
inline u32 slot_of(u32 join, u32 point) { return join * kPitch + point + point / 16; }

// Multiplies each point r by the root to the power r * k. Few of these are worked out afresh.
template <u32 kPoints>
inline void twiddle(c64 (&points)[kPoints], u32 k, u32 order) {
  c64 roots[kPoints];
  EACH(r, kPoints) {
    if (r == 0) continue;
    const int rest = r & (r - 1);
    roots[r] = rest == 0 ? turn(kSign, r * k, order) : roots[rest] * roots[r - rest];
    points[r] = points[r] * roots[r];
  }
}

// Joins kPoints transforms of length kJoined, within each of the block's joins.
template <u32 kPoints, u32 kJoined>
inline void stage(c64* slots) {
  constexpr u32 kGap = kRadix / kPoints, kTurns = (kJoins * kGap + kThreads - 1) / kThreads;
  const auto each_group = [](auto visit) {
    EACH(t, kTurns) {
      const u32 group = t * kThreads + threadIdx.x;
      if (group < kJoins * kGap) visit(t, group / kGap, group % kGap, group % kGap % kJoined);
    }
    __syncthreads();
  };
  c64 points[kTurns][kPoints];
  each_group([&](u32 t, u32 join, u32 j, u32) {
    EACH(r, kPoints) points[t][r] = slots[slot_of(join, j + r * kGap)];
  });
  each_group([&](u32 t, u32 join, u32 j, u32 k) {
    if (kJoined > 1) twiddle(points[t], k, kJoined * kPoints);
    transform(points[t]);
    EACH(q, kPoints) slots[slot_of(join, (j - k) * kPoints + k + q * kJoined)] = points[t][q];
  });
}

// A real signal's spectrum has only its first kHalf points stored.
inline c64 read(const float* from, u32 row, u32 at) { return {from[row * kLength + at], 0}; }
inline c64 read(const c64* from, u32 row, u32 at) {
  if (!kReadsHalf) return from[row * kLength + at];
  const c64 point = from[row * kHalf + (at < kHalf ? at : kLength - at)];
  return {point.re, at < kHalf ? point.im : -point.im};
}

inline void write(float* to, u32 row, u32 at, c64 point) { to[row * kLength + at] = point.re; }
inline void write(c64* to, u32 row, u32 at, c64 point) {
  if (!kWritesHalf || at < kHalf) to[row * (kWritesHalf ? kHalf : kLength) + at] = point;
}

// Neighbouring threads visit neighbours in memory.
template <bool kJoinsAreNeighbours, class Visit>
inline void each_point(Visit visit) {
  EACH(t, (kJoins * kRadix + kThreads - 1) / kThreads) {
    const u32 n = at_most(t * kThreads + threadIdx.x, kJoins * kRadix - 1);
    const u32 own = kJoinsAreNeighbours ? n % kJoins : n / kRadix;
    const u32 point = kJoinsAreNeighbours ? n / kJoins : n % kRadix;
    // Spare threads and joins repeat the last, which is cheaper than a branch around each load.
    const u32 join = at_most(blockIdx.x * kJoins + own, kRows * kApart - 1);
    visit(slot_of(own, point), join / kApart, join % kApart, point);
  }
}

KERNEL __launch_bounds__(kThreads) fft_pass(To* __restrict__ to, const From* __restrict__ from) {
  __shared__ c64 slots[kJoins * kPitch];
  each_point<kApart != 1>([&](u32 slot, u32 row, u32 j, u32 r) {
    const c64 point = read(from, row, j + r * kApart);
    slots[slot] = kDone == 1 ? point : point * turn(kSign, r * (j % kDone), kDone * kRadix);
  });
  __syncthreads();
  STAGES
  each_point<kDone != 1>([&](u32 slot, u32 row, u32 j, u32 q) {
    write(to, row, (j - j % kDone) * kRadix + j % kDone + q * kDone, slots[slot]);
  });
}
