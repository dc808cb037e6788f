#include "block.cuh"

// Times a chain of dependent atomics. Each adds one, but the compiler cannot know that, because one integer instruction
// derives the operand from the previous result. With a stride of 0, all threads contend for one counter.
extern "C" __global__ void __launch_bounds__(1024) count(u32* counters, u32 stride, Span* spans) {
  __shared__ u32 staged[1024];
  u32* global = counters + (blockIdx.x * blockDim.x + threadIdx.x) * stride;
  u32* counter = IN_SHARED ? staged + threadIdx.x * stride : global;
  staged[threadIdx.x] = 0;
  u32 previous = IN_SHARED ? 0 : __ldcg(global);  // brings the line into L2 and its page into the TLB
  if (__syncthreads_or(previous >> 31)) return;  // never taken, but it makes the clock wait for the load
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
    for (int i = 0; i < ATOMICS_PER_ITERATION; ++i) previous = atomicAdd(counter, 1 + (previous >> 31));
  }
  stop_together(stopwatch, previous, &spans[blockIdx.x]);
  if (IN_SHARED) *global = *counter;
}
