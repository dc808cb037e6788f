#include "microbench.cuh"

// Spins for a set number of cycles, and reports how long that took according to the device's timers.
extern "C" __global__ void hold(Span* span, u64 duration_cycles) {
  const u64 begin_ns = nanoseconds();
  const u64 begin_cycle = cycles();
  u64 now = begin_cycle;
#pragma unroll 1
  while (now - begin_cycle < duration_cycles) now = cycles();
  *span = {begin_cycle, now, begin_ns, nanoseconds(), sm_id()};
}
