// Hopper's engine that copies tiles of tensors to shared memory, and the barriers that it signals.
// Shared memory is named by its 32-bit addresses.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

inline void init_barrier(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

inline void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// The barrier's phase then also waits for this many bytes to be copied.
inline void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Waits for the end of the barrier's current phase, or last one, whichever has this parity.
inline void await_phase(u32 barrier, u32 parity) {
  u32 has_ended;
  do {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        " selp.u32 %0, 1, 0, p; }"
        : "=r"(has_ended)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (!has_ended);
}

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Coordinates start with the innermost. What lies outside the tensor is copied as zeros.
inline void copy_tile(u32 to, u32 barrier, const TensorMap& map, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z)
      : "memory");
}

// One pixel of each of a run of windows, the first of which has its corner at (left, top).
inline void copy_windows(u32 to, u32 barrier, const TensorMap& map, int channel, int left, int top,
                         int image, u16 across, u16 down) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(left), "r"(top), "r"(image), "h"(across), "h"(down)
      : "memory");
}

// The same, for a map with an axis of groups.
inline void copy_windows(u32 to, u32 barrier, const TensorMap& map, int channel, int left, int top,
                         int image, int group, u16 across, u16 down) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(left), "r"(top), "r"(image), "r"(group),
      "h"(across), "h"(down), "h"(u16(0))
      : "memory");
}
