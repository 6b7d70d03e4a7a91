// Reductions of widened values, and how threads combine them.
template <class T>
inline T highest() {
  if constexpr (kIsFloat<T>) {
    return infinity<T>();
  } else {
    return T(~0ull >> (64 - 8 * sizeof(T) + kIsSigned<T>));
  }
}

template <class T>
inline T lowest() {
  if constexpr (kIsFloat<T>) {
    return -highest<T>();
  } else {
    return kIsSigned<T> ? T(-highest<T>() - 1) : T(0);
  }
}

// As `larger`, but for which of two zeros it gives.
template <class T>
inline T either_larger(T a, T b) {
  return larger(a, b);
}
#if __CUDA_ARCH__ >= 800
inline float either_larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

#define REDUCTION(name, op, identity)            \
  template <class T>                             \
  struct name {                                  \
    using State = T;                             \
    static T start() { return identity; }        \
    static T of(T value, u32) { return value; }  \
    static T join(T a, T b) { return op(a, b); } \
    static T result(T state) { return state; }   \
  };
REDUCTION(reduce_sum, plus, T(0))
REDUCTION(reduce_prod, times, T(1))
REDUCTION(reduce_max, either_larger, lowest<T>())
REDUCTION(reduce_min, smaller, highest<T>())

template <class T, bool kLargest>
struct Search {
  struct State {
    T value;
    u32 index;
  };
  static State start() { return {kLargest ? lowest<T>() : highest<T>(), ~0u}; }
  static State of(T value, u32 index) { return {value, index}; }
  static bool beats(T a, T b) { return (kLargest ? a > b : a < b) || (a != a && b == b); }
  static State join(State a, State b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index) ? a : b;
  }
  static i64 result(State state) { return state.index; }
};
template <class T>
using reduce_argmax = Search<T, true>;
template <class T>
using reduce_argmin = Search<T, false>;

// The value that another lane of this warp holds. Every lane must call it.
template <class T>
inline T from_lane(T value, u32 lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  EACH(w, sizeof words / 4) words[w] = __shfl_sync(~0u, words[w], lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

// All of a kernel's reductions take turns with it, so that any number of them fit.
template <u32 kThreads>
inline void* shared_states() {
  __shared__ Word<16> largest_states[kThreads];
  return largest_states;
}

// Joins the states of each kLanes threads that lie kStep apart in a block of kThreads, and gives
// all of them the result. The three are powers of two, and every thread must call it.
template <class Reduction, u32 kLanes, u32 kStep, u32 kThreads, class State>
inline State join_lanes(State state) {
  constexpr u32 kSpan = kLanes * kStep;
  EACH(bit, 5) {
    if (1u << bit < kStep || 1u << bit >= kSpan) continue;
    state = Reduction::join(state, from_lane(state, (threadIdx.x ^ 1u << bit) % 32));
  }
  if constexpr (kSpan > 32 && kLanes > 1) {
    constexpr u32 kApart = kStep > 32 ? kStep : 32;
    State* states = static_cast<State*>(shared_states<kThreads>());
    states[threadIdx.x] = state;
    __syncthreads();
    const u32 first = threadIdx.x / kSpan * kSpan + threadIdx.x % kStep;
    if constexpr (kStep == 1 && kSpan > 128) {
      state = join_lanes<Reduction, kSpan / 32, 1, kThreads>(
          states[first + threadIdx.x % (kSpan / 32) * 33]);
    } else {
      state = states[first];
      EACH(part, kSpan / kApart - 1) {
        state = Reduction::join(state, states[first + (part + 1) * kApart]);
      }
    }
    __syncthreads();
  }
  return state;
}
