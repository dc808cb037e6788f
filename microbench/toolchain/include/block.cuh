#pragma once
#include "microbench.cuh"

// Stops the clock once every warp of the block has computed its `result`. A plain barrier is not enough: a warp may run
// past it up to its next memory access, and read the clock early. Here the read depends on the barrier's return value.
__device__ __forceinline__ void stop_together(const Stopwatch& stopwatch, u32 result, Span* span) {
  if (__syncthreads_or(result != threadIdx.x)) {
    const Span took = stopwatch.stop();
    if (threadIdx.x == 0) *span = took;
  }
}
