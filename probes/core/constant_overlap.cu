#include "_constants.cuh"

// Warp 0 reads constant operands that are `stride` words apart. Every other warp runs a dependent chain of additions,
// which leaves most issue slots free. Either side can be left idle. The first pass warms up the instruction and
// constant caches, and the second overwrites its results.
template <int stride>
__device__ __forceinline__ void read_and_add(const u32* inputs, Span* spans, u32* results) {
  const u32 warp = threadIdx.x / 32, factor = inputs[0], iterations = inputs[warp == 0 ? 1 : 2];
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    u32 value = threadIdx.x;
    float sum = threadIdx.x;
    // A warp can read the clock before a plain barrier opens. Branching on the result makes it wait, for the loads too.
    if (!__syncthreads_or(factor + iterations)) return;
    const Stopwatch stopwatch;
    if (warp == 0) {
      // This is not a loop, because the compiler would hoist as many reads out of one as it has uniform registers.
      if (iterations) value = fold_operands<0, READS, stride>(value, factor);
    } else {
#pragma unroll 1
      for (u32 iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
        for (int i = 0; i < ADDS; ++i) asm volatile("add.f32 %0, %0, 0f3F800000;" : "+f"(sum));
      }
    }
    spans[warp] = stopwatch.stop();
    results[threadIdx.x] = warp == 0 ? value : u32(sum);
  }
}

extern "C" __global__ void hits(const u32* inputs, Span* spans, u32* results) {
  read_and_add<HIT_STRIDE>(inputs, spans, results);
}

extern "C" __global__ void misses(const u32* inputs, Span* spans, u32* results) {
  read_and_add<MISS_STRIDE>(inputs, spans, results);
}
