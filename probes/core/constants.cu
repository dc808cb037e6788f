#include "_constants.cuh"

// The table starts with a chain of LINKS words, each the byte offset of the next. From FILLER on, it is read to evict.
constexpr int FILLER_LINES = (WORDS - FILLER) / LINE_WORDS;

// The address is in a register, so each read is an LDC.
__device__ __forceinline__ u32 word_at(u32 offset) {
  return *reinterpret_cast<const u32*>(reinterpret_cast<const char*>(table) + offset);
}

template <bool by_operand>
__device__ __forceinline__ u32 read_links(u32 value, u32 factor) {
  if (by_operand) return fold_operands<0, LINKS, STRIDE>(value, factor);
#pragma unroll
  for (int link = 0; link < LINKS; ++link) value = word_at(value);
  return value;
}

// Each pass empties both paths, reads the links through one of them or neither, then times reading them again.
// The untimed reads are in loops of one turn or none, since an instruction that is only predicated off might still fetch.
// Inputs come from global memory, since a parameter is a constant too, and would miss inside the timed region.
template <bool by_operand>
__device__ __forceinline__ void read_again(const u32* inputs, Span* spans, u32* results) {
  const u32 zero = inputs[0] * threadIdx.x, factor = inputs[1], loads = inputs[2], operands = inputs[3];
#pragma unroll 1
  for (u32 pass = 0; pass < PASSES; ++pass) {
    u32 before = 0;
#pragma unroll 1
    for (u32 line = 0; line < FILLER_LINES; ++line) before += word_at(4 * (FILLER + line * LINE_WORDS) + zero);
    before = fold_operands<FILLER, FILLER_LINES, LINE_WORDS>(before, factor);
#pragma unroll 1
    for (u32 turn = 0; turn < loads; ++turn) before += read_links<false>(before & zero, factor);
#pragma unroll 1
    for (u32 turn = 0; turn < operands; ++turn) before = read_links<true>(before, factor);
    u32* own = results + 2 * pass;
    own[0] = before;  // a store waits for its value, here and before the second clock read
    const Stopwatch stopwatch;
    own[1] = read_links<by_operand>(before & zero, factor);
    spans[pass] = stopwatch.stop();
  }
}

extern "C" __global__ void load(const u32* inputs, Span* spans, u32* results) {
  read_again<false>(inputs, spans, results);
}

extern "C" __global__ void operand(const u32* inputs, Span* spans, u32* results) {
  read_again<true>(inputs, spans, results);
}
