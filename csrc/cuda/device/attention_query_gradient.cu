// A team takes 64 queries past the keys, as attention does.
KERNEL __launch_bounds__(kThreads, kResident)
    query_gradient(T* dq, Notes* notes, const T* q, const T* k, const T* v, const T* mask,
                   const i32* counts, const T* dy, const T* y, const float* statistics) {
  constexpr u32 kTurns = (kQueries + kBlockRows - 1) / kBlockRows;
  const Turn place(blockIdx.x, kBatch * kHeads, kTurns);
  const u32 batch = place.head / kHeads, head = place.head % kHeads, team = own_team();
  const u32 block_row = (kTurns - 1 - place.turn) * kBlockRows,
            first_row = block_row + team * kTile;
  const auto query_at = [&](u32 row) { return Query{batch, head, at_most(row, kQueries - 1)}; };
  const Query queries[2] = {query_at(first_row + own_row(0)), query_at(first_row + own_row(1))};
  char* const own = shared_panels() + team * kKeyTileBytes;
  char* const stages = shared_panels() + kTeams * kKeyTileBytes;
  k += K::offset(batch, head / kGroup, 0), v += V::offset(batch, head / kGroup, 0);

  await_inputs();
  start_tile<kDepth, kTeam>(own, threadIdx.x % kTeam, kQueries - first_row,
                            [&](u32 row) { return q + Q::offset(batch, head, first_row + row); });
  start_tile<kWidth, kTeam>(own + kDepthBytes, threadIdx.x % kTeam, kQueries - first_row,
                            [&](u32 row) { return dy + DY::offset(batch, head, first_row + row); });
  const u32 own_counts[2] = {queries[0].count(counts), queries[1].count(counts)};
  const u32 count = largest_count<kBlockRows>(block_row, counts, query_at);
  const u32 team_count =
      first_row < kQueries ? largest_count<kTile>(first_row, counts, query_at) : 0;
  start_keys(stages, k, v, 0, count);
  float logs[2], means[2] = {}, totals[2] = {};
  EACH(row, 2) {
    logs[row] = statistics[queries[row].number()];
    EACH(step, (kWidth + 31) / 32) {
      const u32 column = step * 32 + threadIdx.x % 4 * 8;
      if (column >= kWidth) continue;
      T results[8], gradients[8];
      load<8, 16>(results, y + queries[row].offset<Y>() + column);
      load<8, 16>(gradients, dy + queries[row].offset<DY>() + column);
      EACH(i, 8) means[row] = fmaf(widen(results[i]), widen(gradients[i]), means[row]);
    }
    means[row] = sum_across_row(means[row]);
  }
  Sums sums[panels_of(kDepth)] = {};

  for (u32 first = 0, stage = 0; first < count; first += kTile, stage ^= 1) {
    const char* keys = stages + stage * kKeyTileBytes;
    finish_tiles();
    if (first + kTile < count)
      start_keys(stages + (stage ^ 1) * kKeyTileBytes, k, v, first + kTile, count);
    if (first >= team_count) continue;
    Sums weights, slopes;
    start_dots<kDepth>(weights, own, keys);
    start_dots<kWidth>(slopes, own + kDepthBytes, keys + kDepthBytes);
    const MaskTile masks(mask, queries, first);
    finish_sums<1>(weights);
    EACH(n, 8) EACH(i, 4) {
      weights[n][i] = weight_of(score_of(weights[n][i], masks.at(n, i)), logs[i / 2], 0);
    }
    fill_unseen(weights, first, own_counts, 0);
    finish_sums(slopes);
    EACH(n, 8) EACH(i, 4) {
      if (kHasMask) totals[i / 2] += weights[n][i];
      weights[n][i] *= replaces_score(masks.at(n, i)) ? 0 : slopes[n][i] - means[i / 2];
    }
    Factors factors;
    narrow(factors, weights);
    start_products(sums, factors, keys);
    finish_totals(sums);
  }
  if (count == 0) finish_tiles();

  if (first_row >= kQueries) return;
  Notes& own_notes = notes[place.head * kQueryTiles + first_row / kTile];
  EACH(row, 2) {
    float total = kHasMask ? sum_across_row(totals[row]) : 1;
    if (total == 0) total = 1;
    const u32 at = own_row(row);
    const bool exists = first_row + at < kQueries;
    if (exists)
      store_row<kDepth>(dq + queries[row].offset<DQ>(), sums, row,
                        bit_cast<float>(kScaleBits) / total);
    if (own_column() > 0) continue;
    own_notes.logs[at] = logs[row];
    own_notes.means[at] = means[row];
    own_notes.excesses[at] = log2f(total);
    own_notes.counts[at] = exists ? own_counts[row] : 0;
  }
}
