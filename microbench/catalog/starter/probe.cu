#include "microbench.cuh"

// Each addition depends on the previous one, so the cycles per addition are its latency.
extern "C" __global__ void chain(float* sum, Span* span, float step) {
  float running = 0;
  const Stopwatch stopwatch;
#pragma unroll
  for (int i = 0; i < LENGTH; ++i) running += step;
  *span = stopwatch.stop();
  *sum = running;  // without this store the compiler removes the chain, and the contract fails
}
