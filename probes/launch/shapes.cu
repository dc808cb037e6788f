#include "microbench.cuh"

// One thread reports the grid size and the shared memory that the launch really had. The others exit immediately.
extern "C" __global__ void report(u64* total) {
  u32 shared_bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
  if (blockIdx.x + 1 == gridDim.x && threadIdx.x == 0) atomicAdd(total, (u64(shared_bytes) << 32) + gridDim.x);
}
