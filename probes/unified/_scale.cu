#include "microbench.cuh"

// Reads and rewrites each word once, 16 bytes per thread. The grid covers the array exactly, and the same machine code
// runs on every placement, so only the pages differ.
extern "C" __global__ void scale(u32* words, u32 factor) {
  uint4& access = reinterpret_cast<uint4*>(words)[u64(blockIdx.x) * blockDim.x + threadIdx.x];
  const uint4 old = access;
  access = {old.x * factor, old.y * factor, old.z * factor, old.w * factor};
}
