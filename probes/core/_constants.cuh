#pragma once
#include "microbench.cuh"

__constant__ u32 table[WORDS];

// Folds words at fixed addresses into `value`. On sm_90 each is read by a ULDC into a uniform register for an IMAD.
template <int first, int count, int stride>
__device__ __forceinline__ u32 fold_operands(u32 value, u32 factor) {
#pragma unroll
  for (int i = 0; i < count; ++i)
    asm volatile("mad.lo.u32 %0, %0, %1, %2;" : "+r"(value) : "r"(factor), "r"(table[first + i * stride]));
  return value;
}
