#include "microbench.cuh"

// What a layer must do before an FP8 GEMM of BF16 data. Each thread takes LOADS times eight values, and the grid covers
// the matrix exactly, so a whole kernel is the region under contract.
constexpr float LARGEST_E4M3 = 448;

__device__ __forceinline__ u64 place(int step) { return (u64(blockIdx.x) * LOADS + step) * blockDim.x + threadIdx.x; }

// Raises *largest to the bits of the largest magnitude. For positive floats, that order is the order of integers.
extern "C" __global__ void find_largest(const uint4* matrix, u32* largest) {
  u32 top = 0;
#pragma unroll
  for (int step = 0; step < LOADS; ++step) {
    const uint4 pairs = matrix[place(step)];
    const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
    for (const u32 pair : words) top = max(top, max(pair & 0x7FFF0000, pair << 16 & 0x7FFF0000));
  }
  top = __reduce_max_sync(~0u, top);
  // Few warps raise it, so few pay for an atomic.
  if (threadIdx.x % 32 == 0 && top > *const_cast<volatile u32*>(largest)) atomicMax(largest, top);
}

__device__ __forceinline__ u32 narrowed(u32 pair, float factor) {
  u16 bytes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
      : "=h"(bytes)
      : "f"(__uint_as_float(pair & 0xFFFF0000) * factor), "f"(__uint_as_float(pair << 16) * factor));
  return bytes;
}

// Scales by the power of two that brings the largest value just under E4M3's, and stores the factor that undoes it.
extern "C" __global__ void cast(const uint4* matrix, const u32* largest, uint2* narrow, float* undo) {
  const u32 exponent = __float_as_uint(__uint_as_float(*largest) * (2 / LARGEST_E4M3)) & 0x7F800000;
  const float factor = __uint_as_float(0x7F000000 - exponent);
  uint4 pairs[LOADS];
#pragma unroll
  for (int step = 0; step < LOADS; ++step) pairs[step] = matrix[place(step)];
#pragma unroll
  for (int step = 0; step < LOADS; ++step) {
    const auto [x, y, z, w] = pairs[step];
    narrow[place(step)] = {narrowed(x, factor) | narrowed(y, factor) << 16, narrowed(z, factor) | narrowed(w, factor) << 16};
  }
  if (place(0) == 0) *undo = __uint_as_float(exponent);
}
