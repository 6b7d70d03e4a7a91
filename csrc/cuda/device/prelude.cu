// What every generated kernel starts with. NVRTC has no headers, and all of this is device code.
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define KERNEL extern "C" __global__ void
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < int(count); ++i)

template <class To, class From>
inline To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct f16 {
  u16 bits;
  f16() = default;
  template <class T>
  explicit f16(T x) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(float(x)));
  }
  // By way of a float, it would round twice.
  explicit f16(double x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }
};

struct bf16 {
  u16 bits;
  bf16() = default;
  explicit bf16(float x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const u32 all = bit_cast<u32>(x);
    bits = x != x ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16;
#endif
  }
};

template <class Part>
struct alignas(2 * sizeof(Part)) ComplexOf {
  Part re, im;
};
using c64 = ComplexOf<float>;
using c128 = ComplexOf<double>;

// The value in the type that it is computed in.
template <class T>
inline T widen(T x) {
  return x;
}
inline float widen(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }
inline float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
template <class T>
using Wide = decltype(widen(T()));

// The value, for a conversion to another type. NVRTC 13.0 can take two such conversions of doubles
// for one if only the doubles' upper words differ. Adding -0 writes both words anew.
template <class T>
inline T to_convert(T x) {
  return x;
}
inline double to_convert(double x) {
  asm("add.rn.f64 %0, %0, 0d8000000000000000;" : "+d"(x));
  return x;
}

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;
template <class T>
constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);
template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

template <class T>
inline T infinity() {
  return bit_cast<float>(0x7f800000u);
}
template <class T>
inline bool is_finite(T x) {
  return fabs(x) < infinity<T>();
}

// Kahan's sum, for one thread that adds many floats in turn. Its error does not grow with them.
template <class T>
struct CompensatedSum {
  T total = 0, excess = 0;

  void add(T x) {
    const T term = x - excess, sum = total + term;
    excess = is_finite(sum) ? (sum - total) - term : 0;
    total = sum;
  }
};

// What one instruction moves.
template <int kBytes>
struct alignas(kBytes) Word {
  u32 parts[kBytes / 4];
};
template <>
struct Word<2> {
  u16 part;
};
template <>
struct Word<1> {
  u8 part;
};

// These move kCount neighbouring elements between registers and memory, kBytes at a time.
template <int kCount, int kBytes, class T>
inline void load(T* to, const T* from) {
  EACH(w, kCount * sizeof(T) / kBytes) {
    const Word<kBytes> word = reinterpret_cast<const Word<kBytes>*>(from)[w];
    memcpy(to + w * (kBytes / sizeof(T)), &word, kBytes);
  }
}
template <int kCount, int kBytes, class T>
inline void store(T* to, const T* from) {
  EACH(w, kCount * sizeof(T) / kBytes) {
    Word<kBytes> word;
    memcpy(&word, from + w * (kBytes / sizeof(T)), kBytes);
    reinterpret_cast<Word<kBytes>*>(to)[w] = word;
  }
}

// A kernel that is launched early calls this before it writes, or reads anything but constants. It
// waits for the kernels before, and lets the next one start. Such a kernel has no `__restrict__`
// inputs, because the compiler may move their loads ahead of the wait.
inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  // A small grid leaves room, so a later kernel can fetch its weights from several kernels behind.
  if (gridDim.x * blockDim.x <= 1 << 16) asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

inline u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
inline u32 at_most(u32 value, u32 limit) { return value < limit ? value : limit; }

// Integers wrap, which C++ promises only of unsigned ones.
template <class T>
inline auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return u64(x);
  } else {
    return u32(x);
  }
}

template <class T>
inline T plus(T a, T b) {
  return wrapping(a) + wrapping(b);
}
template <class T>
inline T times(T a, T b) {
  return wrapping(a) * wrapping(b);
}

// NaN propagates.
template <class T>
inline T larger(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
inline T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}
