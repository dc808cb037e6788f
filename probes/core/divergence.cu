#include "microbench.cuh"

// A dependent chain of additions. Each path has a different addend, so no two can be merged, and the sum identifies it.
template <u32 path>
__device__ __forceinline__ void body(float& value) {
#pragma unroll
  for (int i = 0; i < LENGTH; ++i) asm volatile("add.f32 %0, %0, %1;" : "+f"(value) : "f"(float(path + 1)));
}

// A tree of two-way branches. A jump table would add a constant load for each path.
template <u32 first, u32 count>
__device__ __forceinline__ void branch_to(u32 path, float& value) {
  if constexpr (count == 1) body<first>(value);
  else if (path & count / 2) branch_to<first + count / 2, count / 2>(path, value);
  else branch_to<first, count / 2>(path, value);
}

template <u32 candidate = 0>
__device__ __forceinline__ void predicate_on(u32 path, float& value) {
#pragma unroll
  for (int i = 0; i < LENGTH; ++i)
    asm volatile("{ .reg .pred taken; setp.eq.u32 taken, %1, %2; @taken add.f32 %0, %0, %3; }"
                 : "+f"(value)
                 : "r"(path), "n"(candidate), "f"(float(candidate + 1)));
  if constexpr (candidate + 1 < WAYS) predicate_on<candidate + 1>(path, value);
}

// Each lane cycles through the first `ways` paths, one per iteration. Lanes that start on different paths diverge in
// every iteration. Lanes that start on the same path run the same code and never diverge. The first pass warms up the
// instruction cache, and the second overwrites its results.
template <typename Iteration>
__device__ __forceinline__ void time_loop(
    Iteration iteration, const u32* first_paths, u32 ways, Span* span, float* values) {
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    u32 path = first_paths[threadIdx.x];
    float value = threadIdx.x;
    values[threadIdx.x] = path;  // waits for the load
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 i = 0; i < ITERATIONS; ++i) {
      iteration(path, value);
      __syncwarp();
      path = path + 1 == ways ? 0 : path + 1;
    }
    *span = stopwatch.stop();
    values[threadIdx.x] = value;
  }
}

extern "C" __global__ void branches(const u32* first_paths, u32 ways, Span* span, float* values) {
  time_loop([](u32 path, float& value) { branch_to<0, WAYS>(path, value); }, first_paths, ways, span, values);
}

extern "C" __global__ void predicates(const u32* first_paths, u32 ways, Span* span, float* values) {
  time_loop([](u32 path, float& value) { predicate_on(path, value); }, first_paths, ways, span, values);
}

// An `if` with no `else`: the warp issues the same instructions whether all of its lanes enter or only some.
extern "C" __global__ void lone_if(const u32* first_paths, u32 ways, Span* span, float* values) {
  time_loop([](u32 path, float& value) { if (path == 0) body<0>(value); }, first_paths, ways, span, values);
}
