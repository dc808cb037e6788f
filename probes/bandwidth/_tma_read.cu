// Streams an array into shared memory with TMA: as 1D bulk copies, as boxes of a tensor map, or by multicast to a whole
// cluster.
#include "sums.cuh"
#include "cluster.cuh"
#include "tma.cuh"

#if CLUSTER_BLOCKS > 1
#define CLUSTER_DIMS __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
#else
#define CLUSTER_DIMS
#endif

// Starts one copy. `source` is the array, or its tensor map. With multicast, each block fetches one part of the copy
// for the whole cluster.
__device__ __forceinline__ void fetch(char* staged, const u32* source, u32 copy, u32 bytes, CopyBarrier* barrier) {
  barrier->expect(bytes);
#if BOX_X
  constexpr u32 BOXES_X = SIDE / BOX_X, BOXES_Y = SIDE / BOX_Y;
  const u32 x = copy % BOXES_X * BOX_X, y = copy / BOXES_X % BOXES_Y * BOX_Y, z = copy / BOXES_X / BOXES_Y * BOX_Z;
  asm volatile("cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
               :
               : "r"(shared_address(staged)), "l"(source), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier))
               : "memory");
#elif MULTICAST
  const u32 part_bytes = bytes / CLUSTER_BLOCKS, part_offset = cluster_rank() * part_bytes;
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1], %2, [%3], %4;"
               :
               : "r"(shared_address(staged + part_offset)), "l"(u64(source) + u64(copy) * bytes + part_offset),
                 "r"(part_bytes), "r"(shared_address(barrier)), "h"(u16((1 << CLUSTER_BLOCKS) - 1))
               : "memory");
#else
  bulk_load(staged, source + u64(copy) * (bytes / 4), bytes, barrier);
#endif
}

// One thread keeps `stages` copies in flight. All threads sum each copy once it has arrived, so that the host can
// verify the data. All blocks of a cluster receive the same copies.
extern "C" __global__ void CLUSTER_DIMS read(u32* sums, const u32* source, u32 copies, u32 bytes, u32 stages) {
  extern __shared__ __align__(128) char staged[];
  __shared__ CopyBarrier barriers[MAX_STAGES];
  const u32 first = blockIdx.x / CLUSTER_BLOCKS, copy_stride = gridDim.x / CLUSTER_BLOCKS;
  if (threadIdx.x < stages) barriers[threadIdx.x].start();
  if (CLUSTER_BLOCKS > 1) cluster_sync();
  __syncthreads();
  if (threadIdx.x == 0) {
    if (BOX_X) asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(source) : "memory");
#pragma unroll 1
    for (u32 stage = 0; stage < stages && first + stage * copy_stride < copies; ++stage)
      fetch(staged + stage * bytes, source, first + stage * copy_stride, bytes, &barriers[stage]);
  }

  u32 sum = 0, stage = 0, parity = 0;
#pragma unroll 1
  for (u32 copy = first; copy < copies; copy += copy_stride) {
    const bool arrived = barriers[stage].wait(parity);
    const uint4* words = reinterpret_cast<const uint4*>(staged + stage * bytes);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < bytes / 16; i += THREADS) sum += words[i].x + words[i].y + words[i].z + words[i].w;
    if (!__syncthreads_and(arrived)) break;
    if (CLUSTER_BLOCKS > 1) cluster_meet();
    if (threadIdx.x == 0 && copy + stages * copy_stride < copies)
      fetch(staged + stage * bytes, source, copy + stages * copy_stride, bytes, &barriers[stage]);
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  deposit(sums, sum);
}
