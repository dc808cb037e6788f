#include "sums.cuh"

// Adding 1.0 to the float with these bits adds 1 to the bits, so FP32 arithmetic can increment a word exactly.
constexpr u32 TWO_TO_THE_23 = 0x4B000000;

// Makes one pass. Each block takes one listed 4 KiB page, and its first `lanes` threads take 16 bytes each. Every word
// grows by 1, plus 1 for each of its 16 * iterations FMAs. The words are then stored if `writes`, and otherwise summed.
extern "C" __global__ void visit(u32* words, const u32* pages, u32 lanes, u32 iterations, float one, u32 writes,
                                 u32* sums) {
  uint4* const address = reinterpret_cast<uint4*>(words) + 256 * u64(pages[blockIdx.x]) + threadIdx.x;
  u32 sum = 0;
  if (threadIdx.x < lanes) {
    const uint4 loaded = *address;
    u32 word[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    float counter[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) counter[i] = __uint_as_float(TWO_TO_THE_23 | word[i] & 0xFF);
#pragma unroll 1
    for (u32 iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
      for (int step = 0; step < 64; ++step) counter[step % 4] = fmaf(counter[step % 4], one, 1.0f);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sum += word[i] = (word[i] & ~0xFFu) + (__float_as_uint(counter[i]) - TWO_TO_THE_23) + 1;
    if (writes) *address = {word[0], word[1], word[2], word[3]};
  }
  if (!writes) deposit(sums, sum);
}
