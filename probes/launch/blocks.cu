#include "microbench.cuh"

// Each warp waits until `wait` cycles after its start. Then it stores a word, in every block or only in the last.
extern "C" __global__ void linger(u32 wait, u32* words) {
  const u32 begin = clock();
#pragma unroll 1
  for (u32 i = 0; i < wait && u32(clock()) - begin < wait; ++i) {
  }
  if (threadIdx.x % 32 == 0 && (STORES || blockIdx.x + 1 == gridDim.x))
    words[blockIdx.x * 32 + threadIdx.x / 32] = blockIdx.x + wait;
}
