// Repeatedly reads a few kilobytes from L1, from shared memory, or from the next block of the cluster (distributed
// shared memory).
#include "_load.cuh"
#include "sums.cuh"
#include "block.cuh"

#if CLUSTER_BLOCKS
#include "cluster.cuh"
#define CLUSTER_DIMS __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
#define SYNC cluster_sync
#else
#define CLUSTER_DIMS
#define SYNC __syncthreads
#endif

constexpr u32 WARP_BYTES = 32 * 4 * WORDS;

// In each iteration, a warp reads one chunk of LOADS coalesced accesses. The chunk advances by a run-time step, so the
// compiler cannot hoist any load out of the loop. The barriers keep every warp's loads between thread 0's two clock
// reads.
extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(1024, 1)
    read(const u32* words, u32 footprint, u32 step, u32 iterations, u32* sums, Span* spans) {
  extern __shared__ uint4 staged[];
#if CLUSTER_BLOCKS
  words += cluster_rank() * (footprint / 4);  // blocks hold different words, so the sum identifies the source
  const u64 origin = u64(in_block(staged, (cluster_rank() + 1) % CLUSTER_BLOCKS));
#else
  const u64 origin = IN_SHARED ? __cvta_generic_to_shared(staged) : u64(words);
#endif
  for (u32 i = threadIdx.x; IN_SHARED && i < footprint / 16; i += blockDim.x)
    staged[i] = reinterpret_cast<const uint4*>(words)[i];
  u32 sum = 0;
  for (u32 offset = 4 * WORDS * threadIdx.x; !IN_SHARED && offset < footprint; offset += 4 * WORDS * blockDim.x)
    sum += load_and_add(origin + offset);
  SYNC();

  const u64 first = origin + threadIdx.x % 32 * 4 * WORDS;
  u32 chunk = threadIdx.x / 32 * LOADS * WARP_BYTES % footprint;
  asm volatile("" : "+r"(chunk));  // keeps the division ahead of the first clock read
  const Stopwatch stopwatch;
  __syncthreads();
#pragma unroll 1
  for (u32 iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) sum += load_and_add(first + chunk + i * WARP_BYTES);
    chunk = min(chunk + step, chunk + step - footprint);
  }
  stop_together(stopwatch, sum, &spans[blockIdx.x]);
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(&sums[blockIdx.x], sum);
  SYNC();
}
