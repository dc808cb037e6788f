#include "microbench.cuh"

// One warp runs a loop whose only variable cost is `step`. The first pass fills the instruction cache.
template <typename Step>
__device__ __forceinline__ void time_loop(Step step, Span* span, u32* values) {
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    u32 value = threadIdx.x;
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 i = 0; i < ITERATIONS; ++i) value = step(3 * value);
    *span = stopwatch.stop();
    values[threadIdx.x] = value;
  }
}

extern "C" __global__ void branch(Span* span, u32* values) {
  time_loop([](u32 value) { return value + 1; }, span, values);
}

// The SM's number can change, so the compiler reads it in every iteration.
extern "C" __global__ void special_register(Span* span, u32* values) {
  time_loop([](u32 value) { return value + sm_id(); }, span, values);
}
