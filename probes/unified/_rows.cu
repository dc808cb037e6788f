#include "microbench.cuh"

// Packs the rows that begin at `starts`, a word a thread. Rotating the threads within a row undoes a start that lies
// off a 128-byte line, so that a warp's loads fall into one line where they can.
extern "C" __global__ void pack(u32* packed, const u32* table, const u32* starts, u32 row_shift, u32 rotate) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  const u32 row = thread >> row_shift, start = starts[row];
  const u32 column = (thread - rotate * (start % 32)) % (1 << row_shift);
  packed[(row << row_shift) + column] = table[start + column];
}
