#include "microbench.cuh"

// A line is 128 bytes of code: seven independent additions, and a branch to the line before it. Not taken, the branches
// leave straight-line code. Taken, they walk the same code from its end to its start.
#define ADD(sum) "add.f32 %" #sum ", %" #sum ", 0f3F800000;"
#define LINE(own, before) #own ":" ADD(0) ADD(1) ADD(2) ADD(3) ADD(4) ADD(5) ADD(6) "@back bra.uni " #before ";\n"
#include "lines.h"  // LINES: every LINE in turn, the first leading to `out`. ENTRIES: the labels where a lap may start

constexpr int SUMS = 7;

// A lap jumps to its entry and runs until it falls off either end of the lines, so the entry sets the footprint.
// Each walk runs twice. The first fills the caches, and the second overwrites its results.
extern "C" __global__ void walk(const u32* entries, const u32* laps, u32 walks, u32 backward, Span* spans,
                                float* totals) {
#pragma unroll 1
  for (u32 pass = 0; pass < 2 * walks; ++pass) {
    const u32 own = pass / 2, entry = entries[own], count = laps[own];
    float sums[SUMS];
    for (int i = 0; i < SUMS; ++i) sums[i] = i;
    totals[own * SUMS] = entry + count;  // waits for the loads
    const Stopwatch stopwatch;
    u32 lap = 0;
#pragma unroll 1
    do {
      asm volatile("{ .reg .pred back; setp.ne.u32 back, %8, 0;"
                   "entries: .branchtargets " ENTRIES "; brx.idx.uni %7, entries;\n" LINES "out: }"
                   : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]),
                     "+f"(sums[6])
                   : "r"(entry), "r"(backward)
                   : "memory");
    } while (++lap < count);
    spans[own] = stopwatch.stop();
    for (int i = 0; i < SUMS; ++i) totals[own * SUMS + i] = sums[i];
  }
}
