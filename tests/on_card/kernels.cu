#include "microbench.cuh"

extern "C" __global__ void chain(float* out, Span* span, float step, u32 iterations) {
  float sum = *out;
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
    for (int i = 0; i < 16; ++i) sum += step;
  }
  *span = stopwatch.stop();
  *out = sum;
}

extern "C" __global__ void write(uint4* out, u32 mask) {
  const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = {random_word(i, 0) & mask, random_word(i, 1) & mask, random_word(i, 2) & mask, random_word(i, 3) & mask};
}
