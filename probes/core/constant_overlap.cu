#include "_constants.cuh"

// Warp 0 reads operands `stride` words apart, while every other warp adds in a chain that leaves most cycles free.
// Either side may be left idle. The second pass overwrites the first, which fetches the code and the constants.
template <int stride>
__device__ __forceinline__ void side_by_side(const u32* inputs, Span* spans, u32* results) {
  const u32 warp = threadIdx.x / 32, factor = inputs[0], laps = inputs[warp == 0 ? 1 : 2];
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    u32 value = threadIdx.x;
    float sum = threadIdx.x;
    // A warp may read the clock before a plain barrier opens. This one's outcome is needed first, and so are the loads.
    if (!__syncthreads_or(factor + laps)) return;
    const Stopwatch stopwatch;
    if (warp == 0) {
      // Not a loop, out of which the compiler would lift as many reads as it has uniform registers.
      if (laps) value = fold_operands<0, READS, stride>(value, factor);
    } else {
#pragma unroll 1
      for (u32 lap = 0; lap < laps; ++lap) {
#pragma unroll
        for (int i = 0; i < ADDS; ++i) asm volatile("add.f32 %0, %0, 0f3F800000;" : "+f"(sum));
      }
    }
    spans[warp] = stopwatch.stop();
    results[threadIdx.x] = warp == 0 ? value : u32(sum);
  }
}

extern "C" __global__ void hits(const u32* inputs, Span* spans, u32* results) {
  side_by_side<HIT_STRIDE>(inputs, spans, results);
}

extern "C" __global__ void misses(const u32* inputs, Span* spans, u32* results) {
  side_by_side<MISS_STRIDE>(inputs, spans, results);
}
