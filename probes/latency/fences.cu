#include "microbench.cuh"

// Each fence waits for the store before it, and the next store waits for the fence. The stores are spaced out, so that
// they reach both near and far parts of L2.
extern "C" __global__ void store_and_fence(u32* words, u32 stamp, Span* span) {
  u32* address = words + threadIdx.x;
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
    for (int i = 0; i < FENCES_PER_ITERATION; ++i) {
      asm volatile("st.volatile.global.u32 [%0], %1;" ::"l"(address + i * SPACING_WORDS), "r"(stamp) : "memory");
      asm volatile(FENCE ::: "memory");
    }
    address += FENCES_PER_ITERATION * SPACING_WORDS;
  }
  *span = stopwatch.stop();
}
