#include "_one_sm.cuh"

// Each address holds a pointer to itself, so atomically adding zero is a pointer chase that stays on one line. An
// atomic always executes at the line's home in L2, never on a nearer copy, so its latency measures the distance from
// this SM to that home.
extern "C" __global__ void time_atomics(u32 sm, u32* claimed, u32 ticket, const u64* addresses, u32 count, u64 zero,
                                        u32* latencies, u64* ends) {
  __shared__ volatile u64 sink;
  if (!claim_sm(sm, claimed, ticket)) return;
  busy_wait(20'000);  // wait until the other blocks have exited
  if (threadIdx.x != 0) return;
#pragma unroll 1
  for (u32 i = 0; i < count; ++i) {
    u64 pointer = addresses[i + lane_id()];
#define DEPENDENT_ATOMIC asm volatile("atom.global.add.u64 %0, [%0], %1;" : "+l"(pointer) : "l"(zero) : "memory")
    DEPENDENT_ATOMIC;  // brings the line into L2 and its page into the TLB
    sink = pointer;
    const u64 begin = cycles();
#pragma unroll
    for (int j = 0; j < CHAIN_LENGTH; ++j) DEPENDENT_ATOMIC;
    sink = pointer;
    latencies[i] = cycles_since(begin);
    ends[i] = pointer;
  }
}
