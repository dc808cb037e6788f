#pragma once
#include "microbench.cuh"

// A pointer chase that works on any data, even zeros. The array is cut into CHASE_LOADS slots, which are visited once
// each in a scattered order, so no cache line is read twice. The words read so far choose the line within a slot, so
// no load can start before the previous one has returned.
extern "C" __global__ void chase(const u32* words, u32 lines_per_slot, u32 seed, u32* end, Span* span) {
  u32 state = seed;
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 load = 0; load < CHASE_LOADS; ++load) {
    const u32 line = load * 157 % CHASE_LOADS * lines_per_slot + __umulhi(state * 0x9E3779B1u, lines_per_slot);
    u32 word;
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(words + 32 * u64(line)) : "memory");
    state += word + 1;
  }
  *span = stopwatch.stop();
  *end = state;
}
