#include "microbench.cuh"

extern "C" __global__ void number(u32* words, u32 count) {
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) words[i] = i;
}

// The footprint is `rows` rows, a power of two, and a warp's request is to one row, with its lanes at `offsets`. The
// warps take neighbouring rows. Loads bypass L1.
extern "C" __global__ void __launch_bounds__(1024, 2)
    request(u32* words, const u32* offsets, u32 row_words, u32 rows, u32 iterations, u32* total) {
  const u32 warps = gridDim.x * blockDim.x / 32, offset = offsets[threadIdx.x % 32];
  u32 row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, sum = 0;
#pragma unroll 1
  for (u32 iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
    for (int i = 0; i < REQUESTS_PER_ITERATION; ++i, row += warps) {
      const u32 index = (row & (rows - 1)) * row_words + offset;
#if LOAD
      sum += __ldcg(words + index);
#elif STORE && WIDTH == 16
      __stwb(reinterpret_cast<uint4*>(words + index), make_uint4(index + 1, index + 2, index + 3, index + 4));
#elif STORE
      __stwb(words + index, index + 1);
#else
      atomicAdd(words + index, 1);
#endif
    }
  }
#if LOAD
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  if (threadIdx.x % 32 == 0) total[(blockIdx.x * blockDim.x + threadIdx.x) / 32] = sum;
#endif
}
