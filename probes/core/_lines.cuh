#pragma once
#include "microbench.cuh"

// A line is 128 bytes of code: independent additions of 1, and a branch.
#define ADD(sum) "add.f32 %" #sum ", %" #sum ", 0f3F800000;"
#define SIX_ADDS ADD(0) ADD(1) ADD(2) ADD(3) ADD(4) ADD(5)
#define SUM_OPERANDS \
  "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6])
constexpr int SUMS = 7;

// Times each walk twice. The first run warms up the caches, and the second overwrites its results.
template <typename Walk>
__device__ __forceinline__ void time_walks(Walk walk, const u32* positions, const u32* iterations, u32 walks,
                                           Span* spans, float* totals) {
#pragma unroll 1
  for (u32 pass = 0; pass < 2 * walks; ++pass) {
    const u32 index = pass / 2, position = positions[index], count = iterations[index];
    float sums[SUMS];
    for (int i = 0; i < SUMS; ++i) sums[i] = i;
    totals[index * SUMS] = position + count;  // waits for the loads
    const Stopwatch stopwatch;
    walk(sums, position, count);
    spans[index] = stopwatch.stop();
    for (int i = 0; i < SUMS; ++i) totals[index * SUMS + i] = sums[i];
  }
}
