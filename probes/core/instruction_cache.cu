#include "_lines.cuh"

// A line may branch to the one before it, so the same code runs straight on, or from its end to its start.
#define LINE(own, before) #own ":" SIX_ADDS ADD(6) "@down bra.uni " #before ";\n"
#include "lines.h"  // LINES: each LINE in turn, the first leading to `out`. ENTRIES: those at which a lap may start

// A lap jumps to its entry and runs until it falls off either end of the lines, so the entry sets the footprint.
extern "C" __global__ void stretch(const u32* entries, const u32* laps, u32 walks, Span* spans, float* totals,
                                   u32 descending) {
  const auto walk = [=](float* sums, u32 entry, u32 count) {
#pragma unroll 1
    do {
      asm volatile("{ .reg .pred down; setp.ne.u32 down, %8, 0;"
                   "entries: .branchtargets " ENTRIES "; brx.idx.uni %7, entries;\n" LINES "out: }"
                   : EACH_SUM
                   : "r"(entry), "r"(descending)
                   : "memory");
    } while (--count);
  };
  time_each(walk, entries, laps, walks, spans, totals);
}
