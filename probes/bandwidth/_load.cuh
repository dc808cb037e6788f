#pragma once
#include "microbench.cuh"

// Issues one LOAD instruction of WORDS 32-bit words, and returns their sum. Using the sum keeps the compiler from
// eliminating the load.
__device__ __forceinline__ u32 load_and_add(u64 address) {
  u32 x, y = 0, z = 0, w = 0;
#if WORDS == 1
  asm volatile(LOAD ".u32 %0, [%1];" : "=r"(x) : "l"(address) : "memory");
#elif WORDS == 2
  asm volatile(LOAD ".v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(address) : "memory");
#else
  asm volatile(LOAD ".v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(address) : "memory");
#endif
  return x + y + z + w;
}
