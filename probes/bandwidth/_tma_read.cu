// Streams an array into shared memory with TMA: as runs of bytes, as boxes of a tensor, or to a whole cluster at once.
#include "sums.cuh"
#include "cluster.cuh"
#include "tma.cuh"

#if CLUSTER_BLOCKS > 1
#define PLACEMENT __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
#else
#define PLACEMENT
#endif

// `source` is the array, or its tensor map. With multicast, each block fetches its part of a copy for all.
__device__ __forceinline__ void fetch(char* staged, const u32* source, u32 copy, u32 bytes, CopyBarrier* barrier) {
  barrier->expect(bytes);
#if BOX_X
  constexpr u32 ACROSS = SIDE / BOX_X, DOWN = SIDE / BOX_Y;
  const u32 x = copy % ACROSS * BOX_X, y = copy / ACROSS % DOWN * BOX_Y, z = copy / ACROSS / DOWN * BOX_Z;
  asm volatile("cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
               :
               : "r"(shared_address(staged)), "l"(source), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier))
               : "memory");
#elif MULTICAST
  const u32 part = bytes / CLUSTER_BLOCKS, skipped = cluster_rank() * part;
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1], %2, [%3], %4;"
               :
               : "r"(shared_address(staged + skipped)), "l"(u64(source) + u64(copy) * bytes + skipped), "r"(part),
                 "r"(shared_address(barrier)), "h"(u16((1 << CLUSTER_BLOCKS) - 1))
               : "memory");
#else
  bulk_load(staged, source + u64(copy) * (bytes / 4), bytes, barrier);
#endif
}

// One thread keeps `stages` copies in flight. All threads add up each copy as it lands, which proves that it did.
// All blocks of a cluster receive the same copies.
extern "C" __global__ void PLACEMENT read(u32* sums, const u32* source, u32 copies, u32 bytes, u32 stages) {
  extern __shared__ __align__(128) char staged[];
  __shared__ CopyBarrier barriers[MOST_STAGES];
  const u32 first = blockIdx.x / CLUSTER_BLOCKS, apart = gridDim.x / CLUSTER_BLOCKS;
  if (threadIdx.x < stages) barriers[threadIdx.x].start();
  if (CLUSTER_BLOCKS > 1) cluster_sync();
  __syncthreads();
  if (threadIdx.x == 0) {
    if (BOX_X) asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(source) : "memory");
#pragma unroll 1
    for (u32 stage = 0; stage < stages && first + stage * apart < copies; ++stage)
      fetch(staged + stage * bytes, source, first + stage * apart, bytes, &barriers[stage]);
  }

  u32 sum = 0, stage = 0, parity = 0;
#pragma unroll 1
  for (u32 copy = first; copy < copies; copy += apart) {
    const bool landed = barriers[stage].wait(parity);
    const uint4* words = reinterpret_cast<const uint4*>(staged + stage * bytes);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < bytes / 16; i += THREADS) sum += words[i].x + words[i].y + words[i].z + words[i].w;
    if (!__syncthreads_and(landed)) break;
    if (CLUSTER_BLOCKS > 1) cluster_meet();
    if (threadIdx.x == 0 && copy + stages * apart < copies)
      fetch(staged + stage * bytes, source, copy + stages * apart, bytes, &barriers[stage]);
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  deposit(sums, sum);
}
