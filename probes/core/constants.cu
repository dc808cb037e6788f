#include "_constants.cuh"

// The table starts with a pointer chain of POINTERS words, each the byte offset of the next. The words from FILLER on
// are read only to evict that chain from the caches.
constexpr int FILLER_LINES = (WORDS - FILLER) / LINE_WORDS;

// The address is in a register, so each read is an LDC.
__device__ __forceinline__ u32 word_at(u32 offset) {
  return *reinterpret_cast<const u32*>(reinterpret_cast<const char*>(table) + offset);
}

template <bool by_operand>
__device__ __forceinline__ u32 read_pointers(u32 value, u32 factor) {
  if (by_operand) return fold_operands<0, POINTERS, STRIDE>(value, factor);
#pragma unroll
  for (int i = 0; i < POINTERS; ++i) value = word_at(value);
  return value;
}

// Each pass flushes the caches of both paths, reads the pointers through one path or neither, and times a second read.
// The untimed reads are in loops that run once or not at all, because a predicated-off instruction might still fetch.
// The inputs come from global memory, because a kernel parameter is a constant too and would miss in the timed region.
template <bool by_operand>
__device__ __forceinline__ void time_second_read(const u32* inputs, Span* spans, u32* results) {
  const u32 zero = inputs[0] * threadIdx.x, factor = inputs[1], loads = inputs[2], operands = inputs[3];
#pragma unroll 1
  for (u32 pass = 0; pass < PASSES; ++pass) {
    u32 before = 0;
#pragma unroll 1
    for (u32 line = 0; line < FILLER_LINES; ++line) before += word_at(4 * (FILLER + line * LINE_WORDS) + zero);
    before = fold_operands<FILLER, FILLER_LINES, LINE_WORDS>(before, factor);
#pragma unroll 1
    for (u32 i = 0; i < loads; ++i) before += read_pointers<false>(before & zero, factor);
#pragma unroll 1
    for (u32 i = 0; i < operands; ++i) before = read_pointers<true>(before, factor);
    u32* pass_results = results + 2 * pass;
    pass_results[0] = before;  // a store waits for its value, here and before the second clock read
    const Stopwatch stopwatch;
    pass_results[1] = read_pointers<by_operand>(before & zero, factor);
    spans[pass] = stopwatch.stop();
  }
}

extern "C" __global__ void load(const u32* inputs, Span* spans, u32* results) {
  time_second_read<false>(inputs, spans, results);
}

extern "C" __global__ void operand(const u32* inputs, Span* spans, u32* results) {
  time_second_read<true>(inputs, spans, results);
}
