#pragma once
#include "microbench.cuh"

// Stops the clock once every warp of the block has its `result`. A plain barrier would not do: a warp may run on past
// it up to its next memory access, and so read the clock early. This one's outcome is needed first.
__device__ __forceinline__ void stop_together(const Stopwatch& stopwatch, u32 result, Span* span) {
  if (__syncthreads_or(result != threadIdx.x)) {
    const Span took = stopwatch.stop();
    if (threadIdx.x == 0) *span = took;
  }
}
