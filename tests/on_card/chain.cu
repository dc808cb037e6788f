#include "microbench.cuh"

extern "C" __global__ void chain(float* sum, Span* span) {
  float running = threadIdx.x, step = threadIdx.x + 1;
  const Stopwatch stopwatch;
#pragma unroll
  for (int i = 0; i < 64; ++i) asm volatile("add.f32 %0, %0, %1;" : "+f"(running) : "f"(step));
  *span = stopwatch.stop();
  sum[threadIdx.x] = running;
}
