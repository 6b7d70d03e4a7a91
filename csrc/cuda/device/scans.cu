// Each line is cut into kChunks chunks of kChunk elements, and kLanes threads (1 or 32) take each.
// The chunks' totals are scanned in their turn, and carried into the chunks that follow.
using State = Reduction::State;

struct Worker {
  u32 id = thread_index() / kLanes, lane = thread_index() % kLanes;
  u32 line = id / kInner / kChunks * kInner + id % kInner, chunk = id / kInner % kChunks;
  u32 first = chunk * kChunk, end = at_most(first + kChunk, kLength);

  State read(const T* x, u32 position) const {
    return position < end ? widen(x[element(line, position)]) : Reduction::start();
  }
};

KERNEL total_chunks(State* __restrict__ totals, const T* __restrict__ x) {
  const Worker worker;
  if (worker.id >= kLines * kChunks) return;
  State total = Reduction::start();
#pragma unroll 8
  for (u32 at = worker.first; at < worker.end; at += kLanes) {
    total = Reduction::join(total, worker.read(x, at + worker.lane));
  }
  total = join_lanes<Reduction, kLanes, 1, kLanes>(total);
  if (worker.lane == 0) totals[worker.id] = total;
}

KERNEL scan_chunks(T* __restrict__ out, const T* __restrict__ x,
                   const State* __restrict__ carries) {
  const Worker worker;
  if (worker.id >= kLines * kChunks) return;
  State carry = worker.chunk > 0 ? carries[worker.id - kInner] : Reduction::start();
#pragma unroll 4
  for (u32 at = worker.first; at < worker.end; at += kLanes) {
    State value = worker.read(x, at + worker.lane);
    EACH(bit, kLanes == 1 ? 0 : 5) {
      const State earlier = from_lane(value, (worker.lane - (1u << bit)) % 32);
      if (worker.lane >= 1u << bit) value = Reduction::join(earlier, value);
    }
    value = Reduction::join(carry, value);
    if (at + worker.lane < worker.end) out[element(worker.line, at + worker.lane)] = T(value);
    carry = kLanes == 1 ? value : from_lane(value, 31);
  }
}
