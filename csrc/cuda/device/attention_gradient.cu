// Two kernels each make the weights anew: one for the queries' gradient, and then one for those of
// the keys and values. So every sum belongs to one thread, and has a fixed order. DY, DQ, DK and DV
// are the gradients' layouts.
constexpr u32 kQueryTiles = (kQueries + kTile - 1) / kTile;

// What the first kernel tells the second about a tile of queries.
struct Notes {
  float logs[kTile];   // of the sum of each row's exponentials
  float means[kTile];  // of the gradients of its weights, by those weights
  // A large mask rounds the logarithm, and the weights then add up to 2 to this power.
  float excesses[kTile];
  u32 counts[kTile];
};

inline float weight_of(float score, float log, float excess) {
  return guarded(power_of_two(fmaf(score - log, kLog2E, -excess)));
}
