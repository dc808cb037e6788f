#include "microbench.cuh"

// A chain of additions. Each way has its own addend, so that no two can be merged, and the result names the way.
template <u32 way>
__device__ __forceinline__ void body(float& value) {
#pragma unroll
  for (int i = 0; i < LENGTH; ++i) asm volatile("add.f32 %0, %0, %1;" : "+f"(value) : "f"(float(way + 1)));
}

// A tree of two-way branches. A jump table would add a constant load for each way.
template <u32 first, u32 count>
__device__ __forceinline__ void branch_to(u32 way, float& value) {
  if constexpr (count == 1) body<first>(value);
  else if (way & count / 2) branch_to<first + count / 2, count / 2>(way, value);
  else branch_to<first, count / 2>(way, value);
}

template <u32 each = 0>
__device__ __forceinline__ void predicate_on(u32 way, float& value) {
#pragma unroll
  for (int i = 0; i < LENGTH; ++i)
    asm volatile("{ .reg .pred own; setp.eq.u32 own, %1, %2; @own add.f32 %0, %0, %3; }"
                 : "+f"(value)
                 : "r"(way), "n"(each), "f"(float(each + 1)));
  if constexpr (each + 1 < WAYS) predicate_on<each + 1>(way, value);
}

// Each lane takes the ways in turn, one a lap. Lanes that start at different ways diverge in every lap, and lanes that
// start together run the same code and never do. The second pass overwrites the first, which fetches the code.
template <typename Lap>
__device__ __forceinline__ void laps_of(Lap lap, const u32* starts, u32 ways, Span* span, float* values) {
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    u32 way = starts[threadIdx.x];
    float value = threadIdx.x;
    values[threadIdx.x] = way;  // waits for the load
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 turn = 0; turn < LAPS; ++turn) {
      lap(way, value);
      __syncwarp();
      way = way + 1 == ways ? 0 : way + 1;
    }
    *span = stopwatch.stop();
    values[threadIdx.x] = value;
  }
}

extern "C" __global__ void branches(const u32* starts, u32 ways, Span* span, float* values) {
  laps_of([](u32 way, float& value) { branch_to<0, WAYS>(way, value); }, starts, ways, span, values);
}

extern "C" __global__ void predicates(const u32* starts, u32 ways, Span* span, float* values) {
  laps_of([](u32 way, float& value) { predicate_on(way, value); }, starts, ways, span, values);
}

// An `if` with no `else`: the warp issues the same instructions whether all of its lanes enter or only some.
extern "C" __global__ void lone_if(const u32* starts, u32 ways, Span* span, float* values) {
  laps_of([](u32 way, float& value) { if (way == 0) body<0>(value); }, starts, ways, span, values);
}
