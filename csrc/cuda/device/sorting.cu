// What the stages of a sort share. Each reads lines of kCount items. The first makes them from the
// operand, and the last writes the first kKept of each line as values and positions.

// Positions break ties, so no two items of a line are equal, and any way to sort them is stable.
struct alignas(2 * sizeof(Key)) Item {
  u32 position;
  Key key;

  bool operator<(const Item& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
    } else {
      return key < other.key || (key == other.key && position < other.position);
    }
  }
};

constexpr Key kTopBit = Key(1) << (kKeyBits - 1), kAllBits = kTopBit | (kTopBit - 1);
constexpr u32 kDigits = 256;

// Unsigned numbers in the order of the values, with the zeros equal and NaN last. kInfinity is 0
// for integers.
inline Key key_of(Bits bits) {
  if (!kInfinity) return kHasSign ? bits ^ kTopBit : bits;
  const Key magnitude = bits & (kTopBit - 1);
  if (magnitude > kInfinity) return kAllBits;
  return bits & kTopBit ? kTopBit - magnitude : kTopBit + magnitude;
}

inline Bits bits_of(Key key) {
  if (!kInfinity) return kHasSign ? key ^ kTopBit : key;
  return key < kTopBit ? kTopBit | (kTopBit - key) : key - kTopBit;
}

#define STAGE_PARAMETERS                                                              \
  Bits* __restrict__ values, i64* __restrict__ positions, const Bits* __restrict__ x, \
      Item* __restrict__ to, const Item* __restrict__ from

struct Stage {
  Bits* values;
  i64* positions;
  const Bits* x;
  Item* to;
  const Item* from;

  // Past the end of a line, an item that sorts after all others.
  Item read(u32 line, u32 at) const {
    if (line >= kLines || at >= kCount) return {~0u, ~Key(0)};
    if (!kIsFirst) return from[line * kCount + at];
    return {at, key_of(x[element(line, at)]) ^ (kDescends ? kAllBits : 0)};
  }

  void write(u32 line, u32 at, Item item) const {
    if (!kIsLast) {
      to[line * kCount + at] = item;
    } else if (at < kKept) {
      const Key key = item.key ^ (kDescends ? kAllBits : 0);
      const bool has_lost_bits = kInfinity && (key == kTopBit || key == kAllBits);
      const u32 place = element(line, at, kKept);
      values[place] = has_lost_bits ? x[element(line, item.position)] : bits_of(key);
      positions[place] = item.position;
    }
  }
};

// The sum of the values of this lane and those before it. Every lane must call it.
inline u32 sum_through_lane(u32 value) {
  const u32 lane = threadIdx.x % 32;
  EACH(bit, 5) {
    const u32 earlier = from_lane(value, (lane - (1u << bit)) % 32);
    if (lane >= 1u << bit) value += earlier;
  }
  return value;
}
