// One pass of Stockham's FFT over kRows rows of kLength points: it joins kRadix transforms of
// length kDone. Each join is a transform of kRadix points, and a block makes kJoins of them in
// shared memory, kPitch apart, by the same algorithm with the small radices that STAGES lists.
// kSign is that of the exponent.
constexpr u32 kApart = kLength / kRadix, kHalf = kLength / 2 + 1;

// The kOrder roots of unity, from their series, as the compiler folds no call of sincospi.
template <u32 kOrder>
struct Roots {
  Complex powers[kOrder] = {};

  constexpr Roots() {
    for (u32 power = 0; power < kOrder; ++power) {
      // The series is summed within an eighth of a turn of an axis, where no digits cancel.
      const int axis = (8 * power + kOrder) / (2 * kOrder);
      const double angle = 1.5707963267948966 * (int(4 * power) - axis * int(kOrder)) / kOrder;
      double re = 1, im = 1;
      for (int n = 20; n > 0; n -= 2) {
        re = 1 - re * angle * angle / (n * (n - 1));
        im = 1 - im * angle * angle / (n * (n + 1));
      }
      im *= angle;
      const double cycle[] = {re, -im, -re, im};
      powers[power] = {Real(cycle[axis % 4]), Real(kSign * cycle[(axis + 3) % 4])};
    }
  }
};

template <u32 kOrder>
inline Complex times_root(Complex z, u32 power) {
  constexpr Roots<kOrder> roots;
  if (power == 0) return z;
  if (2 * power == kOrder) return {-z.re, -z.im};
  if (4 * power % kOrder != 0) return z * roots.powers[power];
  return (4 * power == kOrder) == (kSign > 0) ? Complex{-z.im, z.re} : Complex{z.im, -z.re};
}

constexpr u32 least_factor(u32 n, u32 factor = 2) {
  return n % factor == 0 ? factor : least_factor(n, factor + 1);
}

// In registers.
template <u32 kPoints>
inline void transform(Complex (&points)[kPoints]) {
  if constexpr (kPoints > 1) {
    constexpr u32 kParts = least_factor(kPoints), kRest = kPoints / kParts;
    Complex parts[kParts][kRest];
    EACH(p, kParts) {
      EACH(k, kRest) parts[p][k] = points[k * kParts + p];
      transform(parts[p]);
      EACH(k, kRest) parts[p][k] = times_root<kPoints>(parts[p][k], p * k);
    }
    EACH(k, kRest) EACH(q, kParts) {
      Complex sum = parts[0][k];
      EACH(p, kParts - 1) sum = sum + times_root<kParts>(parts[p + 1][k], (p + 1) * q % kParts);
      points[k + q * kRest] = sum;
    }
  }
}

// The gaps keep threads on different banks.
inline u32 slot_of(u32 join, u32 point) { return join * kPitch + point + point / kBankPoints; }

// Multiplies each point r by the root to the power r * k. Few of these are worked out afresh.
template <u32 kPoints>
inline void twiddle(Complex (&points)[kPoints], u32 k, u32 order) {
  Complex roots[kPoints];
  EACH(r, kPoints) {
    if (r == 0) continue;
    const int rest = r & (r - 1);
    roots[r] = rest == 0 ? turn(kSign, r * k, order) : roots[rest] * roots[r - rest];
    points[r] = points[r] * roots[r];
  }
}

// A real signal's spectrum has only its first kHalf points stored.
inline Complex read(const Real* from, u32 row, u32 at) { return {from[row * kLength + at], 0}; }
inline Complex read(const Complex* from, u32 row, u32 at) {
  if (!kReadsHalf) return from[row * kLength + at];
  const Complex point = from[row * kHalf + (at < kHalf ? at : kLength - at)];
  return {point.re, at < kHalf ? point.im : -point.im};
}

inline void write(Real* to, u32 row, u32 at, Complex point) { to[row * kLength + at] = point.re; }
inline void write(Complex* to, u32 row, u32 at, Complex point) {
  if (!kWritesHalf || at < kHalf) to[row * (kWritesHalf ? kHalf : kLength) + at] = point;
}

// Joins kPoints transforms of length kJoined, within each of the block's joins. The first stage
// reads the device's memory and the last writes it, with neighbouring threads on neighbours there.
template <u32 kPoints, u32 kJoined>
inline void stage(To* to, const From* from, Complex* slots) {
  constexpr u32 kGap = kRadix / kPoints, kTurns = (kJoins * kGap + kThreads - 1) / kThreads;
  constexpr bool kIsFirst = kJoined == 1, kIsLast = kJoined == kGap;
  constexpr bool kGoesAcross = (kIsFirst && kApart > 1) || (kIsLast && kDone > 1);
  const auto each_group = [](auto visit) {
    EACH(t, kTurns) {
      const u32 group = t * kThreads + threadIdx.x;
      const u32 own = kGoesAcross ? group % kJoins : group / kGap;
      const u32 join = at_most(blockIdx.x * kJoins + own, kRows * kApart - 1);  // spares repeat
      if (group >= kJoins * kGap) continue;
      visit(t, own, kGoesAcross ? group / kJoins : group % kGap, join / kApart, join % kApart);
    }
  };
  Complex points[kTurns][kPoints];
  each_group([&](u32 t, u32 own, u32 j, u32 row, u32 column) {
    EACH(r, kPoints) {
      const u32 at = j + r * kGap;
      points[t][r] = kIsFirst ? read(from, row, column + at * kApart) : slots[slot_of(own, at)];
    }
  });
  if (!kIsFirst && !kIsLast) __syncthreads();
  each_group([&](u32 t, u32 own, u32 j, u32 row, u32 column) {
    const u32 k = j % kJoined, phase = column % kDone;
    // The pass's own twiddles are spread over its stages.
    if (kDone * kJoined > 1) twiddle(points[t], phase + k * kDone, kDone * kJoined * kPoints);
    transform(points[t]);
    EACH(q, kPoints) {
      const u32 at = (j - k) * kPoints + k + q * kJoined;
      if (kIsLast) write(to, row, (column - phase) * kRadix + phase + at * kDone, points[t][q]);
      if (!kIsLast) slots[slot_of(own, at)] = points[t][q];
    }
  });
  if (!kIsLast) __syncthreads();
}

KERNEL __launch_bounds__(kThreads) fft_pass(To* __restrict__ to, const From* __restrict__ from) {
  __shared__ Complex slots[kJoins * kPitch];
  STAGES
}
