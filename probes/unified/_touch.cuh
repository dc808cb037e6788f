#pragma once
#include "microbench.cuh"

// The first thread of each block loads its share of the listed words, one at a time. A store to shared memory cannot
// issue before its value has arrived, so one on each side keeps the wait for the index out, and that for the word in.
extern "C" __global__ void touch(const u32* words, const u32* indices, u32 count, u32* values, u32* took) {
  __shared__ volatile u32 sink;
#pragma unroll 1
  for (u32 i = blockIdx.x; i < count; i += gridDim.x) {
    const u32 index = indices[i];
    sink = index;
    const u64 begin = cycles();
    u32 word;
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(words + index) : "memory");
    sink = word;
    took[i] = min(cycles() - begin, 0xFFFFFFFFull);
    values[i] = word;
  }
}
