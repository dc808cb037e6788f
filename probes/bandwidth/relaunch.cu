#include "microbench.cuh"

// Each thread moves two vectors, in many short blocks, as elementwise kernels do. A read stores one sum for each warp.
extern "C" __global__ void __launch_bounds__(256) stream(uint4* target, const uint4* source, u32* sums) {
  const u32 first = 2 * blockIdx.x * blockDim.x + threadIdx.x, second = first + blockDim.x;
#if READS
  const uint4 a = source[first], b = source[second];
#else
  const uint4 a = make_uint4(1, 1, 1, 1), b = a;
#endif
#if WRITES
  target[first] = a;
  target[second] = b;
#else
  u32 sum = a.x + a.y + a.z + a.w + b.x + b.y + b.z + b.w;
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  if (threadIdx.x % 32 == 0) sums[8 * blockIdx.x + threadIdx.x / 32] = sum;
#endif
}
