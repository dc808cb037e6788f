#include "microbench.cuh"

// One thread reports the size of the cluster that the launch really had.
extern "C" __global__ void report(u64* total) {
  u32 cluster_blocks = 1;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster_blocks));
#endif
  if (blockIdx.x == 0 && threadIdx.x == 0) atomicAdd(total, u64(cluster_blocks));
}
