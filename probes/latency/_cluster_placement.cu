#include "cluster.cuh"

// Each block records its SM and its rank in the cluster. It first spins for a few microseconds, so that later clusters
// have to be scheduled on other SMs.
extern "C" __global__ void __cluster_dims__(CLUSTER_BLOCKS, 1, 1) record_placement(u32* sms, u32* ranks) {
  const u64 deadline = nanoseconds() + 5000 + 1000 * (blockIdx.x / CLUSTER_BLOCKS % 7);
  while (nanoseconds() < deadline) {
  }
  sms[blockIdx.x] = sm_id();
  ranks[blockIdx.x] = cluster_rank();
}
