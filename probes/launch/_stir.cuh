#pragma once
#include "microbench.cuh"

// One to one and not linear, so a step that is lost, repeated or out of order changes the result. See _stir.py.
__device__ __forceinline__ u32 stir(u32 word) {
  word *= 0x9E3779B1u;
  return word ^ (word >> 15);
}
