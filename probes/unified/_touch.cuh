#pragma once
#include "microbench.cuh"

// Each block is one thread, which loads its share of the listed words and times each load. A store to shared memory
// cannot issue before its value has arrived. So the first store keeps the index's latency out of the timing, and the
// second keeps the word's latency in it.
extern "C" __global__ void touch(const u32* words, const u32* indices, u32 count, u32* values, u32* elapsed) {
  __shared__ volatile u32 sink;
#pragma unroll 1
  for (u32 i = blockIdx.x; i < count; i += gridDim.x) {
    const u32 index = indices[i];
    sink = index;
    const u64 begin = cycles();
    u32 word;
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(word) : "l"(words + index) : "memory");
    sink = word;
    elapsed[i] = min(cycles() - begin, 0xFFFFFFFFull);
    values[i] = word;
  }
}
