#pragma once
#include "microbench.cuh"

// This hash is bijective and nonlinear, so a step that is lost, repeated or out of order changes the result.
// _hash.py has the CPU reference.
__device__ __forceinline__ u32 hash_word(u32 word) {
  word *= 0x9E3779B1u;
  return word ^ (word >> 15);
}
