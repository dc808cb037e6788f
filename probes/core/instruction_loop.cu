#include "_lines.cuh"

#define LINE(count) "setp.eq.u32 repeat, %7, " #count ";" SIX_ADDS "@repeat bra.uni top;\n"
#include "lines.h"  // defines LINES, all the lines in order

// An ordinary loop, which branches back to its top after `length` lines. The code that it runs is contiguous.
extern "C" __global__ void loop(const u32* lengths, const u32* iterations, u32 walks, Span* spans, float* totals) {
  const auto walk = [](float* sums, u32 length, u32 count) {
    asm volatile("{ .reg .pred repeat, done; .reg .s32 left; mov.s32 left, %8;"
                 "top: .pragma \"nounroll\"; sub.s32 left, left, 1; setp.lt.s32 done, left, 0; @done bra.uni out;\n"
                 LINES "out: }"
                 : SUM_OPERANDS
                 : "r"(length), "r"(count)
                 : "memory");
  };
  time_walks(walk, lengths, iterations, walks, spans, totals);
}
