#include "microbench.cuh"

// Each addition needs the last one's result, so cycles over additions is the latency.
extern "C" __global__ void chain(float* sum, Span* span, float step) {
  float running = 0;
  const Stopwatch stopwatch;
#pragma unroll
  for (int i = 0; i < LENGTH; ++i) running += step;
  *span = stopwatch.stop();
  *sum = running;  // without a sink the compiler removes the chain, and the contract fails
}
