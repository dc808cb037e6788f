#pragma once
#include "microbench.cuh"

constexpr u32 SUM_WORDS = 1 << 15;

__device__ __forceinline__ u32 warp_sum(u32 sum) {
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  return sum;
}

// Adds every thread's sum to `sums`, spread out so that the atomics stay cheap.
__device__ __forceinline__ void deposit(u32* sums, u32 sum) {
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(&sums[(blockIdx.x * blockDim.x + threadIdx.x) / 4 % SUM_WORDS], sum);
}
