#include "microbench.cuh"

// One thread reports how the kernel was launched: its cluster's size, and whether it may synchronise its whole grid.
extern "C" __global__ void report(u64* total) {
  u32 cluster_blocks = 1, workspace_high, workspace_low;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster_blocks));
#endif
  // The driver passes the address of a cooperative launch's barrier here.
  asm("mov.u32 %0, %%envreg1;" : "=r"(workspace_high));
  asm("mov.u32 %0, %%envreg2;" : "=r"(workspace_low));
  const u64 cooperative = (workspace_high | workspace_low) != 0;
  if (blockIdx.x == 0 && threadIdx.x == 0) atomicAdd(total, (cooperative << 32) + cluster_blocks);
}
