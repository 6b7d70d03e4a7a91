// A team takes 64 queries past the keys, and rescales its sums as larger scores appear. Where the
// queries are few, those of kPacked heads that share their keys make one matrix, and kSplits blocks
// each take a part of the keys.
constexpr u32 kRows = kPacked * kQueries, kTurns = (kRows + kBlockRows - 1) / kBlockRows;

KERNEL __launch_bounds__(kThreads, kResident)
    attention(T* y, float* statistics, float* parts, const T* q, const T* k, const T* v,
              const T* mask, const i32* counts) {
  const Turn place(blockIdx.x / kSplits, kBatch * kHeads / kPacked, kTurns);
  const u32 batch = place.head * kPacked / kHeads, head = place.head * kPacked % kHeads;
  const u32 team = own_team(), block_row = (kTurns - 1 - place.turn) * kBlockRows;
  const u32 first_row = block_row + team * kTile, split = blockIdx.x % kSplits;
  const auto query_at = [&](u32 row) {
    row = at_most(row, kRows - 1);
    return kPacked == 1 ? Query{batch, head, row}
                        : Query{batch, head + row / kQueries, row % kQueries};
  };
  const Query queries[2] = {query_at(first_row + own_row(0)), query_at(first_row + own_row(1))};
  char* const own = shared_panels() + team * kDepthBytes;
  char* const stages = shared_panels() + kTeams * kDepthBytes;
  k += K::offset(batch, head / kGroup, 0), v += V::offset(batch, head / kGroup, 0);

  await_inputs();
  start_tile<kDepth, kTeam>(own, threadIdx.x % kTeam, kRows - first_row,
                            [&](u32 row) { return q + query_at(first_row + row).offset<Q>(); });
  const u32 own_counts[2] = {queries[0].count(counts), queries[1].count(counts)};
  const u32 count = largest_count<kBlockRows>(block_row, counts, query_at);
  const u32 team_count = kTeams == 1         ? count
                         : first_row < kRows ? largest_count<kTile>(first_row, counts, query_at)
                                             : 0;
  const u32 span = (count + kSplits * kTile - 1) / (kSplits * kTile) * kTile;
  const u32 begin = split * span, end = at_most(begin + span, count);
  start_keys(stages, k, v, begin, end);
  Sums sums[panels_of(kWidth)] = {};
  float totals[2] = {}, peaks[2] = {never(), never()};

  for (u32 first = begin, stage = 0; first < end; first += kTile, stage ^= 1) {
    const char* keys = stages + stage * kKeyTileBytes;
    finish_tiles();
    if (first + kTile < end)
      start_keys(stages + (stage ^ 1) * kKeyTileBytes, k, v, first + kTile, end);
    if (first >= team_count) continue;
    Sums scores;
    start_dots<kDepth>(scores, own, keys);
    const MaskTile masks(mask, queries, first);
    finish_sums(scores);
    if (!kScalesLate) EACH(n, 8) EACH(i, 4) scores[n][i] = score_of(scores[n][i], masks.at(n, i));
    fill_unseen(scores, first, own_counts, never());
    EACH(row, 2) {
      float peak = peaks[row];
      EACH(n, 8) EACH(i, 2) peak = fmaxf(peak, scores[n][2 * row + i]);
      EACH(bit, 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << bit));
      const float fading = weight_of(peaks[row], peak);
      peaks[row] = peak;
      totals[row] *= fading;
      EACH(n, kWidth / 8) EACH(i, 2) sums[n / 8][n % 8][2 * row + i] *= guarded(fading);
      EACH(n, 8) EACH(i, 2) {
        const float weight = weight_of(scores[n][2 * row + i], peak);
        totals[row] += weight;
        scores[n][2 * row + i] = guarded(weight);
      }
    }
    Factors weights;
    narrow(weights, scores);
    start_products(sums, weights, keys + kDepthBytes);
    finish_totals(sums);
  }
  if (begin >= end) finish_tiles();

  EACH(row, 2) {
    const float total = sum_across_row(totals[row]);
    const Query& query = queries[row];
    if (first_row + own_row(row) >= kRows) continue;
    if constexpr (kSplits == 1) {
      store_row<kWidth>(y + query.offset<Y>(), sums, row, share_of(total));
      if (kHasStatistics && own_column() == 0)
        statistics[query.number()] = log_sum_exp(peaks[row], total);
    } else {
      float* part = parts + (query.number() * kSplits + split) * kPartFloats;
      store_row<kWidth>(part, sums, row, 1);
      if (own_column() == 0) part[kWidth] = peaks[row], part[kWidth + 1] = total;
    }
  }
}
