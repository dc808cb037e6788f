#include "microbench.cuh"

// The grid is small, so that a kernel for each direction can be resident at once.
extern "C" __global__ void move(u32* target, const u32* source, u64 accesses) {
#pragma unroll 1
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < accesses; i += u64(gridDim.x) * blockDim.x)
    reinterpret_cast<uint4*>(target)[i] = reinterpret_cast<const uint4*>(source)[i];
}
