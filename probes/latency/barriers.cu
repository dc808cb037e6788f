#include "cluster.cuh"

#if SCOPE_CLUSTER
#define CLUSTER_DIMS __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
#else
#define CLUSTER_DIMS
#endif

// For a grid-wide barrier, one thread per block increments a counter and polls it until every block has arrived. The
// polling is bounded, so that the kernel cannot hang.
__device__ __forceinline__ void barrier(u32* arrivals, u32& expected_arrivals) {
#if RELAXED
  cluster_meet();
#elif SCOPE_CLUSTER
  cluster_sync();
#else
  __syncthreads();
#endif
#if SCOPE_GRID
  expected_arrivals += gridDim.x;
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    u32 arrived, polls = 0;
#pragma unroll 1
    do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(arrived) : "l"(arrivals) : "memory");
    while (arrived < expected_arrivals && ++polls < 4096);
  }
  __syncthreads();
#endif
}

// First tests the barrier: in each round a delayed thread writes a word, and every thread must see it after the
// barrier. Then times the same barrier back to back.
extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(1024)
    time_barriers(u32* arrivals, volatile u32* message, u32* received, u32 iterations, Span* spans) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  u32 expected_arrivals = 0, sum = 0;
#pragma unroll 1
  for (u32 round = 1; round <= MESSAGES; ++round) {
    if (thread == round * 997 % (gridDim.x * blockDim.x)) {
      __nanosleep(2000);
      *message = round;
      if (RELAXED) __threadfence();
    }
    __syncwarp();
    barrier(arrivals, expected_arrivals);
    sum += *message;
    if (RELAXED) __threadfence();
    barrier(arrivals, expected_arrivals);
  }
  received[thread] = sum;
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
    for (int i = 0; i < BARRIERS_PER_ITERATION; ++i) barrier(arrivals, expected_arrivals);
  }
  const Span span = stopwatch.stop();
  if (threadIdx.x == 0) spans[blockIdx.x] = span;
}
