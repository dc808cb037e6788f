// Times a user's PTX. "snippet.cuh" is generated from it, and holds the kernels and a struct for each. The struct
// declares and loads the registers, runs one pass over the lines, and stores the loop-carried registers.
#include "microbench.cuh"

// Each lane loads its own operands, so the compiler knows nothing about their values. Segment 0 runs one iteration to
// warm the instruction cache, and segment 1 is the one that is kept. Iterations are counted in a float, since no
// compiler computes a floating-point loop's trip count in advance.
template <class Lines, int PASSES>
__device__ __forceinline__ void timed(const u64* operands, u64* results, float* counts, Span* spans, int segments,
                                      int iterations) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  Lines::load(operands + thread % 32);
  float count = 0;
  Span span;
#pragma unroll 1
  for (int segment = 0; segment < segments; ++segment) {
    // Without the shuffle, the conversion to float would be repeated in every iteration.
    const float last = __shfl_sync(~0u, 1.0f + segment * iterations, 0);
    __syncthreads();
    const Stopwatch stopwatch;
#pragma unroll 1
    do {
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) Lines::pass();
      asm volatile("add.rn.f32 %0, %0, 1.0;" : "+f"(count));
    } while (count < last);
    span = stopwatch.stop();
  }
  Lines::store(results + thread % 32);
  counts[thread / 32] = count;
  spans[thread / 32] = span;
}

// Shows what one pass compiles to when there is no other pass to merge it with. It is never launched.
template <class Lines, int PASSES>
__device__ __forceinline__ void isolated(const u64* operands, u64* results) {
  Lines::load(operands + threadIdx.x);
  if (PASSES) Lines::pass();
  Lines::store(results + threadIdx.x);
}

#include "snippet.cuh"
