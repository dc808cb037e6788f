#include "microbench.cuh"

// These kernels scale and cast BF16 data, as a layer must before an FP8 GEMM. Each thread handles 8 * LOADS values and
// the grid covers the matrix exactly, so the contract applies to the whole kernel.
constexpr float LARGEST_E4M3 = 448;

__device__ __forceinline__ u64 vector_index(int step) {
  return (u64(blockIdx.x) * LOADS + step) * blockDim.x + threadIdx.x;
}

// Raises *largest to the bits of the largest magnitude (amax). Positive floats sort in the same order as their bits.
extern "C" __global__ void find_largest(const uint4* matrix, u32* largest) {
  u32 amax = 0;
#pragma unroll
  for (int step = 0; step < LOADS; ++step) {
    const uint4 pairs = matrix[vector_index(step)];
    const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
    for (const u32 pair : words) amax = max(amax, max(pair & 0x7FFF0000, pair << 16 & 0x7FFF0000));
  }
  amax = __reduce_max_sync(~0u, amax);
  // Few warps raise the maximum, so testing first avoids most atomics.
  if (threadIdx.x % 32 == 0 && amax > *const_cast<volatile u32*>(largest)) atomicMax(largest, amax);
}

__device__ __forceinline__ u32 to_e4m3_pair(u32 pair, float factor) {
  u16 bytes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
      : "=h"(bytes)
      : "f"(__uint_as_float(pair & 0xFFFF0000) * factor), "f"(__uint_as_float(pair << 16) * factor));
  return bytes;
}

// Scales by the power of two that brings the largest value just below E4M3's maximum, and stores the inverse scale.
extern "C" __global__ void cast(const uint4* matrix, const u32* largest, uint2* fp8, float* inverse_scale) {
  const u32 exponent = __float_as_uint(__uint_as_float(*largest) * (2 / LARGEST_E4M3)) & 0x7F800000;
  const float factor = __uint_as_float(0x7F000000 - exponent);
  uint4 pairs[LOADS];
#pragma unroll
  for (int step = 0; step < LOADS; ++step) pairs[step] = matrix[vector_index(step)];
#pragma unroll
  for (int step = 0; step < LOADS; ++step) {
    const auto [x, y, z, w] = pairs[step];
    fp8[vector_index(step)] = {to_e4m3_pair(x, factor) | to_e4m3_pair(y, factor) << 16,
                               to_e4m3_pair(z, factor) | to_e4m3_pair(w, factor) << 16};
  }
  if (vector_index(0) == 0) *inverse_scale = __uint_as_float(exponent);
}
