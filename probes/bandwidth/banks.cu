#include "block.cuh"

// Lane i of every warp reads the byte at offset i * stride. Single-byte loads reveal the bank width as well as the bank
// count. With 32 warps the loads queue up, so the cycles per load are the time for which one load occupies the banks.
extern "C" __global__ void __launch_bounds__(1024) read(const u32* words, u32 stride, u32* sums, Span* span) {
  __shared__ u32 staged[STAGED_WORDS];
  for (u32 i = threadIdx.x; i < STAGED_WORDS; i += blockDim.x) staged[i] = words[i];
  const volatile unsigned char* address = reinterpret_cast<unsigned char*>(staged) + threadIdx.x % 32 * stride;
  u32 sum = 0;
  __syncthreads();
  const Stopwatch stopwatch;
  __syncthreads();
#pragma unroll 1
  for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
    for (int i = 0; i < LOADS_PER_ITERATION; ++i) sum += *address;
  }
  stop_together(stopwatch, sum, span);
  sums[threadIdx.x] = sum;
}
