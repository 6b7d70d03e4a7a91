// A team takes 64 keys past the queries of all the heads that share them. Its matrices are
// transposed: a row for each key, and a column for each query.
KERNEL __launch_bounds__(kThreads, kResident)
    key_gradients(T* dk, T* dv, const Notes* notes, const T* q, const T* k, const T* v,
                  const T* mask, const T* dy) {
  constexpr u32 kTurns = (kKeys + kBlockRows - 1) / kBlockRows;
  constexpr u32 kStageBytes = kKeyTileBytes + sizeof(Notes);
  const Turn place(blockIdx.x, kBatch * kKeyHeads, kTurns);
  const u32 batch = place.head / kKeyHeads, key_head = place.head % kKeyHeads, team = own_team();
  const u32 first_key = place.turn * kBlockRows + team * kTile;
  const u32 first_tile = kIsCausal ? at_most(place.turn * kTeams, kQueryTiles) : 0;
  const u32 steps = (kQueryTiles - first_tile) * kGroup;
  char* const own = shared_panels() + team * kKeyTileBytes;
  char* const stages = shared_panels() + kTeams * kKeyTileBytes;
  const auto first_query_of = [&](u32 step) {
    return Query{batch, key_head * kGroup + step % kGroup, (first_tile + step / kGroup) * kTile};
  };
  const auto start_queries = [&](u32 step) {
    const Query first = first_query_of(step);
    char* to = stages + step % 2 * kStageBytes;
    start_tile<kDepth, kThreads>(to, threadIdx.x, kQueries - first.position, [&](u32 row) {
      return q + first.offset<Q>() + Q::offset(0, 0, row);
    });
    start_tile<kWidth, kThreads>(
        to + kDepthBytes, threadIdx.x, kQueries - first.position,
        [&](u32 row) { return dy + first.offset<DY>() + DY::offset(0, 0, row); });
    if (threadIdx.x >= sizeof(Notes) / 16) return;
    const Notes* from =
        notes + (batch * kHeads + first.head) * kQueryTiles + first.position / kTile;
    start_copy(to + kKeyTileBytes + 16 * threadIdx.x,
               reinterpret_cast<const char*>(from) + 16 * threadIdx.x, true);
  };

  await_inputs();
  start_tile<kDepth, kTeam>(own, threadIdx.x % kTeam, kKeys - first_key, [&](u32 row) {
    return k + K::offset(batch, key_head, first_key + row);
  });
  start_tile<kWidth, kTeam>(
      own + kDepthBytes, threadIdx.x % kTeam, kKeys - first_key,
      [&](u32 row) { return v + V::offset(batch, key_head, first_key + row); });
  if (steps > 0) start_queries(0);
  Sums key_sums[panels_of(kDepth)] = {}, value_sums[panels_of(kWidth)] = {};

  for (u32 step = 0; step < steps; ++step) {
    const char* queries = stages + step % 2 * kStageBytes;
    const Notes& noted = *reinterpret_cast<const Notes*>(queries + kKeyTileBytes);
    const Query first = first_query_of(step);
    finish_tiles();
    if (step + 1 < steps) start_queries(step + 1);
    if (kIsCausal && first.position < first_key) continue;
    Sums weights, slopes;
    start_dots<kDepth>(weights, own, queries);
    start_dots<kWidth>(slopes, own + kDepthBytes, queries + kDepthBytes);
    const auto key_of = [&](int i) { return first_key + own_row(i / 2); };
    const auto column_of = [&](int n, int i) { return n * 8 + own_column() + i % 2; };
    const auto mask_at = [&](int n, int i) {
      const u32 position = at_most(first.position + column_of(n, i), kQueries - 1);
      const u32 at =
          M::offset(batch, first.head, position) + at_most(key_of(i), kKeys - 1) * M::step;
      return kHasMask ? widen(mask[at]) : 0;
    };
    // What a query does not see may hold anything, so it is replaced, and not multiplied by 0.
    const auto clear_unseen = [&](Sums& sums) {
      const bool is_at_edge =
          (kIsCausal && first.position == first_key) || first.position + kTile > kQueries;
      if (!kHasCounts && !is_at_edge) return;
      EACH(n, 8) EACH(i, 4) if (key_of(i) >= noted.counts[column_of(n, i)]) sums[n][i] = 0;
    };
    finish_sums<1>(weights);
    EACH(n, 8) EACH(i, 4) {
      const u32 at = column_of(n, i);
      weights[n][i] = weight_of(score_of(weights[n][i], mask_at(n, i)), noted.logs[at],
                                kHasMask ? noted.excesses[at] : 0);
    }
    clear_unseen(weights);
    Factors of_values, of_keys;
    narrow(of_values, weights);
    finish_sums(slopes);
    EACH(n, 8) EACH(i, 4) {
      weights[n][i] *=
          replaces_score(mask_at(n, i)) ? 0 : slopes[n][i] - noted.means[column_of(n, i)];
    }
    clear_unseen(weights);
    narrow(of_keys, weights);
    start_products(value_sums, of_values, queries + kDepthBytes);
    start_products(key_sums, of_keys, queries);
    finish_totals(value_sums);
    finish_totals(key_sums);
  }
  if (steps == 0) finish_tiles();

  EACH(row, 2) {
    const u32 key = first_key + own_row(row);
    if (key >= kKeys) continue;
    store_row<kDepth>(dk + DK::offset(batch, key_head, key), key_sums, row,
                      bit_cast<float>(kScaleBits));
    store_row<kWidth>(dv + DV::offset(batch, key_head, key), value_sums, row, 1);
  }
}
