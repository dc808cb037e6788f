// Thread block clusters and distributed shared memory, from sm_90 on.
#pragma once
#include "microbench.cuh"

__device__ __forceinline__ u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Waits for every thread of the cluster, and makes their writes visible.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Waits for every thread of the cluster, but orders no memory accesses, so it avoids the cost of a fence.
__device__ __forceinline__ void cluster_meet() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Maps a pointer into this block's shared memory to the same offset in block `rank` (distributed shared memory).
template <typename T>
__device__ __forceinline__ T* in_block(T* own, u32 rank) {
  T* theirs;
  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(own), "r"(rank));
  return theirs;
}
