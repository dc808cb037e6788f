#include "cluster.cuh"

// For each block of the cluster, one thread of block 0 builds a circular pointer chain in that block's shared memory
// and chases it. A node holds the full generic address of the next, so each step is one load. The other blocks wait at
// the last barrier, because a block's shared memory is released when it exits.
extern "C" __global__ void __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
    chase(const u32* successors, Span* spans, u32* ends, u32* sms) {
  extern __shared__ u64 chain[];
  cluster_sync();
  sms[blockIdx.x] = sm_id();
  if (cluster_rank() == 0) {
#pragma unroll 1
    for (u32 rank = 0; rank < CLUSTER_BLOCKS; ++rank) {
      u64* target = in_block(chain, rank);
#pragma unroll 1
      for (u32 i = 0; i < NODES; ++i) target[i] = u64(target + successors[i]);
      __threadfence();
      u64 pointer = u64(target + threadIdx.x);
      const Stopwatch stopwatch;
#pragma unroll 1
      for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
        for (int i = 0; i < LOADS_PER_ITERATION; ++i) asm volatile("ld.u64 %0, [%0];" : "+l"(pointer)::"memory");
      }
      spans[blockIdx.x + rank] = stopwatch.stop();
      ends[blockIdx.x + rank] = reinterpret_cast<u64*>(pointer) - target;
    }
  }
  cluster_sync();
}
