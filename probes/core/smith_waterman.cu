// Smith-Waterman with affine gaps. A thread aligns a query of COLUMNS letters, which stays in registers, with a subject
// that it reads one letter at a time. An iteration of the loop computes one row of cells, and is nearly all arithmetic.
#include "microbench.cuh"

// Each of the four structs is a variant of the cell update. `across` and `down` are the best scores that end in a gap.
// `opened` is a cell's score minus the gap opening penalty, and the substitution scores have that penalty added back.
struct Dpx32 {
  static constexpr int PAIRS = 1;
  static constexpr u32 ZERO = 0;
  static __device__ u32 broadcast(int value) { return value; }
  static __device__ u32 add(u32 a, u32 b, u32 one) { return a * one + b; }  // an IMAD, which stays off DPX's pipe
  static __device__ u32 gap(u32 gap, u32 opened, u32) { return __viaddmax_s32(gap, -EXTEND, opened); }
  static __device__ u32 cell(u32 diagonal, u32 across, u32 down) { return __vimax3_s32_relu(diagonal, across, down); }
  static __device__ u32 best(u32 a, u32 b, u32 c) { return __vimax3_s32(a, b, c); }
};

// This variant runs two alignments at once, in the 16-bit halves of each word.
struct Dpx16 {
  static constexpr int PAIRS = 2;
  static constexpr u32 ZERO = 0;
  static __device__ u32 broadcast(int value) { return (value & 0xFFFF) * 0x10001u; }
  static __device__ u32 add(u32 a, u32 b, u32) { return __vadd2(a, b); }
  static __device__ u32 gap(u32 gap, u32 opened, u32) { return __viaddmax_s16x2(gap, broadcast(-EXTEND), opened); }
  static __device__ u32 cell(u32 diagonal, u32 across, u32 down) { return __vimax3_s16x2_relu(diagonal, across, down); }
  static __device__ u32 best(u32 a, u32 b, u32 c) { return __vimax3_s16x2(a, b, c); }
};

// This variant is ordinary C++, which the compiler fuses into DPX instructions by itself.
struct Compiled : Dpx32 {
  static __device__ u32 add(u32 a, u32 b, u32) { return a + b; }
  static __device__ u32 gap(int gap, int opened, u32) { return max(gap - EXTEND, opened); }
  static __device__ u32 cell(int diagonal, int across, int down) { return max(max(max(diagonal, across), down), 0); }
  static __device__ u32 best(int a, int b, int c) { return max(max(a, b), c); }
};

// This variant prevents that fusion. Additions multiply by a `one` whose value only the host knows. Scores are offset
// to stay positive, so that signed and unsigned maxima can alternate. Neither trick costs an instruction.
struct Plain : Dpx32 {
  static constexpr u32 ZERO = 1024;
  static __device__ u32 signed_max(int a, int b) { return max(a, b); }
  static __device__ u32 gap(u32 gap, u32 opened, u32 one) {
    return signed_max(add(gap, broadcast(-EXTEND), one), opened);
  }
  static __device__ u32 cell(u32 diagonal, u32 across, u32 down) {
    return max(signed_max(max(diagonal, ZERO), across), down);
  }
  static __device__ u32 best(u32 a, u32 b, u32 c) { return max(signed_max(b, c), a); }
};

// Returns one byte for each of the four query letters, which is its score against this letter of the subject.
__device__ __forceinline__ u32 scores_against(u32 letter) {
  constexpr u32 same = (MATCH + OPEN) & 0xFF, other = (MISMATCH + OPEN) & 0xFF;
  return other * 0x01010101u ^ (same ^ other) << 8 * letter;
}

// Letters are indexed by position and then thread, and a second alignment's are in the upper half of each word.
// `subjects` has one row of padding, because the loop loads a letter ahead.
template <class Variant>
__device__ __forceinline__ void align(
    const u32* queries, const u32* subjects, u32* scores, Span* spans, int rows, u32 one) {
  u32 selectors[COLUMNS], opened[COLUMNS], down[COLUMNS], best = Variant::ZERO;
  const u32 edge = Variant::broadcast(int(Variant::ZERO) - OPEN);
#pragma unroll
  for (int j = 0; j < COLUMNS; ++j) {
    // The prmt selector picks the letter's byte and sign-extends it.
    const u32 letters = queries[j * THREADS + threadIdx.x], low = letters & 3, high = 4 + (letters >> 16);
    selectors[j] = Variant::PAIRS == 1 ? low * 0x1111 + 0x8880 : low * 0x11 + high * 0x1100 + 0x8080;
    opened[j] = down[j] = edge;
  }
  const u32* subject = subjects + threadIdx.x;
  u32 letters = *subject;
  __syncthreads();
  const Stopwatch stopwatch;
#pragma unroll 1
  do {
    const u32 low = scores_against(letters & 3), high = Variant::PAIRS == 1 ? 0 : scores_against(letters >> 16);
    letters = *(subject += THREADS);
    u32 diagonal = edge, left = edge, across = edge, last = 0;
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
      u32 score;
      asm("prmt.b32 %0, %1, %2, %3;" : "=r"(score) : "r"(low), "r"(high), "r"(selectors[j]));
      down[j] = Variant::gap(down[j], opened[j], one);
      if (j) across = Variant::gap(across, left, one);
      const u32 cell = Variant::cell(Variant::add(diagonal, score, one), down[j], across);
      if (j % 2) best = Variant::best(best, last, cell);
      last = cell;
      diagonal = opened[j];
      left = opened[j] = Variant::add(cell, Variant::broadcast(-OPEN), one);
    }
  } while (--rows > 0);
  const Span span = stopwatch.stop();
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  spans[thread / 32] = span;
  scores[thread] = best - Variant::ZERO;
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
