// Times a user's PTX. "snippet.cuh" is written from it: for each kernel, a struct that declares and loads the registers,
// makes one pass over the lines, and stores what is carried.
#include "microbench.cuh"

// Operands are loaded by lane, so the compiler knows nothing of them. Lap 0 is one trip, to fetch the code; lap 1 is
// the one that counts. The trips are tallied in a float, whose sum no compiler works out in advance.
template <class Lines, int PASSES>
__device__ __forceinline__ void timed(const u64* operands, u64* kept, float* tallies, Span* spans, int laps, int trips) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  Lines::load(operands + thread % 32);
  float tally = 0;
  Span span;
#pragma unroll 1
  for (int lap = 0; lap < laps; ++lap) {
    const float last = __shfl_sync(~0u, 1.0f + lap * trips, 0);  // or it would be converted anew on every trip
    __syncthreads();
    const Stopwatch stopwatch;
#pragma unroll 1
    do {
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) Lines::pass();
      asm volatile("add.rn.f32 %0, %0, 1.0;" : "+f"(tally));
    } while (tally < last);
    span = stopwatch.stop();
  }
  Lines::store(kept + thread % 32);
  tallies[thread / 32] = tally;
  spans[thread / 32] = span;
}

// What one pass becomes when nothing is next to it. It is never launched.
template <class Lines, int PASSES>
__device__ __forceinline__ void alone(const u64* operands, u64* kept) {
  Lines::load(operands + threadIdx.x);
  if (PASSES) Lines::pass();
  Lines::store(kept + threadIdx.x);
}

#include "snippet.cuh"
