#include "sums.cuh"

// Returns which of the 2^bits words access `i` reads. Each pattern is a permutation, so the host knows the sum.
__device__ __forceinline__ u32 word_index(u32 i, u32 bits, u32 size) {
  const u32 word_mask = ~0u >> (32 - bits);
#if PATTERN_STRIDE  // a stride of 2^size words; each pass over the array starts one word later
  return (i << size | i >> 1 >> (bits - size - 1)) & word_mask;
#elif PATTERN_OFFSET  // an offset of `size` words
  return (i + size) & word_mask;
#else  // contiguous runs of 2^size words, shuffled by an invertible hash
  const u32 run_mask = word_mask >> size, half = (bits - size) / 2;
  u32 run = (i >> size) * 0x9E3779B1u & run_mask;
  run = (run ^ run >> half) * 0x85EBCA77u & run_mask;
  return (run ^ run >> half) << size | (i & ~(~0u << size));
#endif
}

extern "C" __global__ void read(u32* sums, const u32* words, u32 bits, u32 size) {
  u32 sum = 0;
#pragma unroll
  for (int step = 0; step < LOADS; ++step)
    sum += words[word_index((blockIdx.x * LOADS + step) * blockDim.x + threadIdx.x, bits, size)];
  deposit(sums, sum);
}
