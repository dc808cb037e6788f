// Smith-Waterman with affine gaps. A thread aligns a query of COLUMNS letters, which stays in registers, with a subject
// that it reads a letter at a time. So a trip of the loop is one row of cells, and nearly all of it is arithmetic.
#include "microbench.cuh"

// Each way of working out a cell. `across` and `down` are the best scores that end in a gap, and `opened` is a cell's
// score less the cost of opening one. The substitution scores have that cost added back.
struct Dpx32 {
  static constexpr int PAIRS = 1;
  static constexpr u32 ZERO = 0;
  static __device__ u32 spread(int value) { return value; }
  static __device__ u32 add(u32 a, u32 b, u32 one) { return a * one + b; }  // an IMAD, which leaves DPX its pipe
  static __device__ u32 gap(u32 gap, u32 opened, u32) { return __viaddmax_s32(gap, -EXTEND, opened); }
  static __device__ u32 cell(u32 diagonal, u32 across, u32 down) { return __vimax3_s32_relu(diagonal, across, down); }
  static __device__ u32 best(u32 a, u32 b, u32 c) { return __vimax3_s32(a, b, c); }
};

// Two alignments at once, in the halves of each word.
struct Dpx16 {
  static constexpr int PAIRS = 2;
  static constexpr u32 ZERO = 0;
  static __device__ u32 spread(int value) { return (value & 0xFFFF) * 0x10001u; }
  static __device__ u32 add(u32 a, u32 b, u32) { return __vadd2(a, b); }
  static __device__ u32 gap(u32 gap, u32 opened, u32) { return __viaddmax_s16x2(gap, spread(-EXTEND), opened); }
  static __device__ u32 cell(u32 diagonal, u32 across, u32 down) { return __vimax3_s16x2_relu(diagonal, across, down); }
  static __device__ u32 best(u32 a, u32 b, u32 c) { return __vimax3_s16x2(a, b, c); }
};

// Ordinary C++, in which the compiler finds DPX by itself.
struct Compiled : Dpx32 {
  static __device__ u32 add(u32 a, u32 b, u32) { return a + b; }
  static __device__ u32 gap(int gap, int opened, u32) { return max(gap - EXTEND, opened); }
  static __device__ u32 cell(int diagonal, int across, int down) { return max(max(max(diagonal, across), down), 0); }
  static __device__ u32 best(int a, int b, int c) { return max(max(a, b), c); }
};

// The same operations, written so that it cannot. Additions multiply by a `one` that only the host knows. Scores are
// lifted above zero, so that signed and unsigned maxima can take turns. Neither costs an instruction.
struct Plain : Dpx32 {
  static constexpr u32 ZERO = 1024;
  static __device__ u32 as_signed(int a, int b) { return max(a, b); }
  static __device__ u32 gap(u32 gap, u32 opened, u32 one) { return as_signed(add(gap, spread(-EXTEND), one), opened); }
  static __device__ u32 cell(u32 diagonal, u32 across, u32 down) {
    return max(as_signed(max(diagonal, ZERO), across), down);
  }
  static __device__ u32 best(u32 a, u32 b, u32 c) { return max(as_signed(b, c), a); }
};

// A byte for each letter of the query: its score against this letter of the subject.
__device__ __forceinline__ u32 scores_against(u32 letter) {
  constexpr u32 same = (MATCH + OPEN) & 0xFF, other = (MISMATCH + OPEN) & 0xFF;
  return other * 0x01010101u ^ (same ^ other) << 8 * letter;
}

// Letters are by position, then thread, with a second alignment's in the upper half. `subjects` has one row to spare.
template <class Way>
__device__ __forceinline__ void align(const u32* queries, const u32* subjects, u32* scores, Span* spans, int rows, u32 one) {
  u32 pick[COLUMNS], opened[COLUMNS], down[COLUMNS], best = Way::ZERO;
  const u32 edge = Way::spread(int(Way::ZERO) - OPEN);
#pragma unroll
  for (int j = 0; j < COLUMNS; ++j) {
    // A selector for prmt: the letter's byte, then its sign.
    const u32 letters = queries[j * THREADS + threadIdx.x], low = letters & 3, high = 4 + (letters >> 16);
    pick[j] = Way::PAIRS == 1 ? low * 0x1111 + 0x8880 : low * 0x11 + high * 0x1100 + 0x8080;
    opened[j] = down[j] = edge;
  }
  const u32* subject = subjects + threadIdx.x;
  u32 letters = *subject;
  __syncthreads();
  const Stopwatch stopwatch;
#pragma unroll 1
  do {
    const u32 low = scores_against(letters & 3), high = Way::PAIRS == 1 ? 0 : scores_against(letters >> 16);
    letters = *(subject += THREADS);
    u32 diagonal = edge, left = edge, across = edge, last = 0;
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
      u32 score;
      asm("prmt.b32 %0, %1, %2, %3;" : "=r"(score) : "r"(low), "r"(high), "r"(pick[j]));
      down[j] = Way::gap(down[j], opened[j], one);
      if (j) across = Way::gap(across, left, one);
      const u32 cell = Way::cell(Way::add(diagonal, score, one), down[j], across);
      if (j % 2) best = Way::best(best, last, cell);
      last = cell;
      diagonal = opened[j];
      left = opened[j] = Way::add(cell, Way::spread(-OPEN), one);
    }
  } while (--rows > 0);
  const Span span = stopwatch.stop();
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  spans[thread / 32] = span;
  scores[thread] = best - Way::ZERO;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    plain(const u32* queries, const u32* subjects, u32* scores, Span* spans, int rows, u32 one) {
  align<Plain>(queries, subjects, scores, spans, rows, one);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    compiled(const u32* queries, const u32* subjects, u32* scores, Span* spans, int rows, u32 one) {
  align<Compiled>(queries, subjects, scores, spans, rows, one);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dpx(const u32* queries, const u32* subjects, u32* scores, Span* spans, int rows, u32 one) {
  align<Dpx32>(queries, subjects, scores, spans, rows, one);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    dpx_16x2(const u32* queries, const u32* subjects, u32* scores, Span* spans, int rows, u32 one) {
  align<Dpx16>(queries, subjects, scores, spans, rows, one);
}
