#include "microbench.cuh"

__device__ __forceinline__ u64 load(u64 address) {
  u64 value;
  asm volatile("ld.global.ca.u64 %0, [%1];" : "=l"(value) : "l"(address));
  return value;
}

// Pointer chasing. Each node of a circular chain holds the address of the next, so every step is one dependent load
// with no address arithmetic, and no load can issue before the previous one has returned.
//
// A full warp first warms the caches, untimed. It loads 32 consecutive nodes at a time, following each node's second
// pointer, which skips 32 nodes ahead. That leaves the caches as a single thread's traversal would, in 1/32 of the
// time. One thread then runs the timed segments back to back.
extern "C" __global__ void chase(u32 sm, u64* starts, u32 warmup_iterations, u32 segments, Span* spans, u64* ends) {
  // Latency differs between SMs, so the first block to run on `sm` takes the start pointers, and all others exit.
  u64 pointer = sm_id() == sm ? atomicExch(&starts[threadIdx.x], 0) : 0;
  if (pointer == 0) return;
  for (u32 iteration = 0; iteration < warmup_iterations; ++iteration) pointer = load(pointer + 8);
  if (threadIdx.x != 0) return;

#pragma unroll 1
  for (u32 segment = 0; segment < segments; ++segment) {
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
      for (int i = 0; i < LOADS_PER_ITERATION; ++i) pointer = load(pointer);
    }
    spans[segment] = stopwatch.stop();
    ends[segment] = pointer;
  }
}
