#include "microbench.cuh"

// Each warp stores its block's index, waits until `wait` cycles after its start, and stores for how long it has run.
// The first store keeps the compiler from working out the address after the last read of the clock.
extern "C" __global__ void linger(u32 wait, u32* records) {
  const u32 begin = clock();
  u32* record = records + 2 * (blockIdx.x * 32 + threadIdx.x / 32);
  record[0] = blockIdx.x;
#pragma unroll 1
  for (u32 i = 0; i < wait && u32(clock()) - begin < wait; ++i) {
  }
  record[1] = u32(clock()) - begin;
}
