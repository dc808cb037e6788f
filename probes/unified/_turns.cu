#include "sums.cuh"

// Adding one to this float adds one to its bits, so a word can be counted up exactly by FP32 arithmetic.
constexpr u32 TWO_TO_THE_23 = 0x4B000000;

// One pass: a block takes one listed 4 KiB page, and its first `lanes` threads take 16 bytes each. Every word gains one,
// and one more for each of its 16 * laps FMAs. The words are then stored, or else summed.
extern "C" __global__ void visit(u32* words, const u32* pages, u32 lanes, u32 laps, float one, u32 writes, u32* sums) {
  uint4* const at = reinterpret_cast<uint4*>(words) + 256 * u64(pages[blockIdx.x]) + threadIdx.x;
  u32 sum = 0;
  if (threadIdx.x < lanes) {
    const uint4 got = *at;
    u32 word[4] = {got.x, got.y, got.z, got.w};
    float counter[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) counter[i] = __uint_as_float(TWO_TO_THE_23 | word[i] & 0xFF);
#pragma unroll 1
    for (u32 lap = 0; lap < laps; ++lap) {
#pragma unroll
      for (int step = 0; step < 64; ++step) counter[step % 4] = fmaf(counter[step % 4], one, 1.0f);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sum += word[i] = (word[i] & ~0xFFu) + (__float_as_uint(counter[i]) - TWO_TO_THE_23) + 1;
    if (writes) *at = {word[0], word[1], word[2], word[3]};
  }
  if (!writes) deposit(sums, sum);
}
