#pragma once
#include "microbench.cuh"

// Returns true in exactly one block, the first to run on `sm`. Latency differs between SMs and CUDA cannot pin a block
// to one, so the host launches many one-warp blocks and all others exit. Each launch has a higher ticket than the last,
// so `claimed` never needs a reset.
__device__ __forceinline__ bool claim_sm(u32 sm, u32* claimed, u32 ticket) {
  const bool first = threadIdx.x == 0 && sm_id() == sm && atomicMax(claimed, ticket) < ticket;
  return __any_sync(~0u, first);
}

__device__ __forceinline__ void busy_wait(u32 ns) {
  const u64 deadline = nanoseconds() + ns;
  while (nanoseconds() < deadline) {
  }
}

// Equals threadIdx.x in a one-warp block, but the compiler cannot deduce that it is 0 where only one thread is active.
__device__ __forceinline__ u32 lane_id() {
  u32 id;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(id));
  return id;
}

// Returns the elapsed cycles, saturated to 32 bits. With a plain truncation, the compiler would read only the clock's
// low word, through a slower instruction that nothing waits for.
__device__ __forceinline__ u32 cycles_since(u64 begin) { return min(cycles() - begin, 0xFFFFFFFFull); }
