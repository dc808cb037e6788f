#include "microbench.cuh"

// Each warp waits until `wait` cycles after its start, and then stores for how long it has run.
extern "C" __global__ void linger(u32 wait, u32* lifetimes) {
  const u32 begin = clock();
  u32* lifetime = lifetimes + blockIdx.x * 32 + threadIdx.x / 32;
#pragma unroll 1
  for (u32 i = 0; i < wait && u32(clock()) - begin < wait; ++i) {
  }
  *lifetime = u32(clock()) - begin;
}
