#include "microbench.cuh"

// Packs the rows that begin at `starts`, one word per thread. If a row does not start on a 128-byte cache line,
// `rotate` shifts the threads within the row so that a warp's loads still coalesce into one line where they can.
extern "C" __global__ void pack(u32* packed, const u32* table, const u32* starts, u32 row_shift, u32 rotate) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  const u32 row = thread >> row_shift, start = starts[row];
  const u32 column = (thread - rotate * (start % 32)) % (1 << row_shift);
  packed[(row << row_shift) + column] = table[start + column];
}
