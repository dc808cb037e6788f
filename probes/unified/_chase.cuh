#pragma once
#include "microbench.cuh"

// A chase that runs on any words, zeros too. The array is cut into HOPS slots, visited once each in a scattered order,
// so no line is read twice. The words read so far choose the line within a slot, so no load can start before the last
// has returned.
extern "C" __global__ void chase(const u32* words, u32 lines_a_slot, u32 seed, u32* end, Span* span) {
  u32 state = seed;
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 hop = 0; hop < HOPS; ++hop) {
    const u32 line = hop * 157 % HOPS * lines_a_slot + __umulhi(state * 0x9E3779B1u, lines_a_slot);
    u32 word;
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(words + 32 * u64(line)) : "memory");
    state += word + 1;
  }
  *span = stopwatch.stop();
  *end = state;
}
