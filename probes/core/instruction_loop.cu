#include "_lines.cuh"

#define LINE(count) "setp.eq.u32 turn, %7, " #count ";" SIX_ADDS "@turn bra.uni top;\n"
#include "lines.h"  // LINES: each LINE in turn

// An ordinary loop, which turns back after so many lines. All that it runs lies in one piece.
extern "C" __global__ void loop(const u32* lengths, const u32* laps, u32 walks, Span* spans, float* totals) {
  const auto walk = [](float* sums, u32 length, u32 count) {
    asm volatile("{ .reg .pred turn, done; .reg .s32 left; mov.s32 left, %8;"
                 "top: .pragma \"nounroll\"; sub.s32 left, left, 1; setp.lt.s32 done, left, 0; @done bra.uni out;\n"
                 LINES "out: }"
                 : EACH_SUM
                 : "r"(length), "r"(count)
                 : "memory");
  };
  time_each(walk, lengths, laps, walks, spans, totals);
}
