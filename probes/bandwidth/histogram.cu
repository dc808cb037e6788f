#include "cluster.cuh"

// Builds a histogram of the words' top bits. A cluster partitions one histogram across its blocks' shared memory, and
// at the end each block adds its part to the totals. A cluster of one block is the usual version, with a private copy
// of the whole histogram per block.
extern "C" __global__ void __cluster_dims__(CLUSTER_BLOCKS, 1, 1) __launch_bounds__(1024)
    count(const u32* words, u32 length, u32 bits, u32* totals) {
  extern __shared__ u32 local_bins[];
  const u32 bins_per_block = (1 << bits) / CLUSTER_BLOCKS;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < bins_per_block; i += blockDim.x) local_bins[i] = 0;
  cluster_sync();
#pragma unroll 1
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < length / 8; i += gridDim.x * blockDim.x) {
    const uint4 a = reinterpret_cast<const uint4*>(words)[i], b = reinterpret_cast<const uint4*>(words)[i + length / 8];
    const u32 batch[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
    for (const u32 word : batch) {
      const u32 bin = word >> (32 - bits);
#if CLUSTER_BLOCKS == 1
      atomicAdd(&local_bins[bin], 1);
#else
      const u32 address = __cvta_generic_to_shared(local_bins + (bin & (bins_per_block - 1)));
      asm volatile("{ .reg .u32 at; mapa.shared::cluster.u32 at, %0, %1;"
                   "  red.relaxed.cluster.shared::cluster.add.u32 [at], 1; }"
                   :
                   : "r"(address), "r"(__umulhi(word, CLUSTER_BLOCKS))
                   : "memory");
#endif
    }
  }
  cluster_sync();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < bins_per_block; i += blockDim.x)
    atomicAdd(&totals[cluster_rank() * bins_per_block + i], local_bins[i]);
}
