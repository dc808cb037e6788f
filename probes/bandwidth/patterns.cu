#include "sums.cuh"

// Which of 2^bits words is the i-th to be read. Each pattern reads every word once, so that the host knows the sum.
__device__ __forceinline__ u32 word_of(u32 i, u32 bits, u32 size) {
  const u32 all = ~0u >> (32 - bits);
#if PATTERN_STRIDE  // of 2^size words; each pass over the array starts one word later
  return (i << size | i >> 1 >> (bits - size - 1)) & all;
#elif PATTERN_OFFSET  // of `size` words
  return (i + size) & all;
#else  // runs of 2^size words, shuffled by steps that can each be undone
  const u32 runs = all >> size, half = (bits - size) / 2;
  u32 run = (i >> size) * 0x9E3779B1u & runs;
  run = (run ^ run >> half) * 0x85EBCA77u & runs;
  return (run ^ run >> half) << size | (i & ~(~0u << size));
#endif
}

extern "C" __global__ void read(u32* sums, const u32* words, u32 bits, u32 size) {
  u32 sum = 0;
#pragma unroll
  for (int step = 0; step < LOADS; ++step)
    sum += words[word_of((blockIdx.x * LOADS + step) * blockDim.x + threadIdx.x, bits, size)];
  deposit(sums, sum);
}
