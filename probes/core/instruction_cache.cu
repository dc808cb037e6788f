#include "_lines.cuh"

// Each line ends in a conditional branch to the previous one, so the same code can run forward or backward.
#define LINE(label, previous) #label ":" SIX_ADDS ADD(6) "@down bra.uni " #previous ";\n"
// This defines LINES, all the lines in order, of which the first branches to `out`, and ENTRIES, the entry labels.
#include "lines.h"

// An iteration jumps to its entry and runs until it falls off either end of the lines, so the entry sets the footprint.
extern "C" __global__ void walk_lines(const u32* entries, const u32* iterations, u32 walks, Span* spans,
                                      float* totals, u32 descending) {
  const auto walk = [=](float* sums, u32 entry, u32 count) {
#pragma unroll 1
    do {
      asm volatile("{ .reg .pred down; setp.ne.u32 down, %8, 0;"
                   "entries: .branchtargets " ENTRIES "; brx.idx.uni %7, entries;\n" LINES "out: }"
                   : SUM_OPERANDS
                   : "r"(entry), "r"(descending)
                   : "memory");
    } while (--count);
  };
  time_walks(walk, entries, iterations, walks, spans, totals);
}
