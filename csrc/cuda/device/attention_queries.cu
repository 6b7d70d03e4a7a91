// What all the kernels for attention share. Q, K, V, M, C and Y are the layouts of the query, key,
// value, mask, counts and result.
constexpr u32 kGroup = kHeads / kKeyHeads;
constexpr float kLog2E = 1.44269504f;

inline float never() { return -infinity<float>(); }

inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A guard turns NaN into 0.
inline float guarded(float weight) { return kIsGuarded ? fmaxf(weight, 0) : weight; }

struct Query {
  u32 batch, head, position;

  template <class Layout>
  u32 offset() const {
    return Layout::offset(batch, head, position);
  }
  static Query numbered(u32 n) {
    return {n / kQueries / kHeads, n / kQueries % kHeads, n % kQueries};
  }
  u32 number() const { return (batch * kHeads + head) * kQueries + position; }

  // How many keys it sees.
  u32 count(const i32* counts) const {
    const u32 most = kIsCausal ? at_most(position + 1, kKeys) : kKeys;
    return kHasCounts ? at_most(larger(counts[offset<C>()], 0), most) : most;
  }
};

inline bool replaces_score(float mask) {
  return kHasFloor && mask <= widen(bit_cast<T>(kFloorBits));
}

inline float score_of(float dot, float mask) {
  const float scaled = dot * bit_cast<float>(kScaleBits);
  return !kHasMask ? scaled : replaces_score(mask) ? mask : scaled + mask;
}
