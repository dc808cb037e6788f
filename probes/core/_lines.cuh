#pragma once
#include "microbench.cuh"

// A line is 128 bytes of code: independent additions of 1, and a branch.
#define ADD(sum) "add.f32 %" #sum ", %" #sum ", 0f3F800000;"
#define SIX_ADDS ADD(0) ADD(1) ADD(2) ADD(3) ADD(4) ADD(5)
#define EACH_SUM \
  "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6])
constexpr int SUMS = 7;

// Each walk runs twice. The first fills the caches, and the second overwrites its results.
template <typename Walk>
__device__ __forceinline__ void time_each(Walk walk, const u32* places, const u32* laps, u32 walks, Span* spans,
                                          float* totals) {
#pragma unroll 1
  for (u32 pass = 0; pass < 2 * walks; ++pass) {
    const u32 own = pass / 2, place = places[own], count = laps[own];
    float sums[SUMS];
    for (int i = 0; i < SUMS; ++i) sums[i] = i;
    totals[own * SUMS] = place + count;  // waits for the loads
    const Stopwatch stopwatch;
    walk(sums, place, count);
    spans[own] = stopwatch.stop();
    for (int i = 0; i < SUMS; ++i) totals[own * SUMS + i] = sums[i];
  }
}
