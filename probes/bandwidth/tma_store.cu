#include "tma.cuh"

// The block fills a stage of shared memory with hashed words, and one thread starts its TMA store while the next stage
// is filled. A stage is refilled only after TMA has finished reading it.
extern "C" __global__ void write(u32* a, u32 seed, u32 copies, u32 bytes) {
  extern __shared__ __align__(128) char staged[];
  u32 stage = 0;
#pragma unroll 1
  for (u32 copy = blockIdx.x; copy < copies; copy += gridDim.x) {
    if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(STAGES - 1) : "memory");
    __syncthreads();
    uint4* words = reinterpret_cast<uint4*>(staged + stage * bytes);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < bytes / 16; i += blockDim.x) {
      const u32 index = 4 * (copy * (bytes / 16) + i);
      words[i] = {random_word(index, seed), random_word(index | 1, seed), random_word(index | 2, seed),
                  random_word(index | 3, seed)};
    }
    fence_for_tma();
    __syncthreads();
    if (threadIdx.x == 0)
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
                   :
                   : "l"(a + u64(copy) * (bytes / 4)), "r"(shared_address(words)), "r"(bytes)
                   : "memory");
    stage = (stage + 1) % STAGES;
  }
  if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
