// Timers and seeded data for probe kernels. Every probe can `#include "microbench.cuh"`.
#pragma once

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

__device__ __forceinline__ u64 cycles() {
  u64 now;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(now)::"memory");
  return now;
}

__device__ __forceinline__ u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}

__device__ __forceinline__ u32 sm_id() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

// One timed region on one SM. Cycles over nanoseconds is the clock that the region really ran at.
struct Span {
  u64 begin_cycle, end_cycle, begin_ns, end_ns, sm;
};

// The two cycle reads bound the region that a timed() contract checks. The slower nanosecond reads lie outside it.
class Stopwatch {
  u64 begin_ns = nanoseconds();
  u64 begin_cycle = cycles();

 public:
  __device__ __forceinline__ Span stop() const {
    const u64 end_cycle = cycles();
    const u64 end_ns = nanoseconds();
    return {begin_cycle, end_cycle, begin_ns, end_ns, sm_id()};
  }
};

// Word `index` of the incompressible stream `seed`. microbench.gpu.data.random_words is its host twin.
// Each row of 2^20 hashed words is scaled by its own odd number, so the host can sum any length in a moment.
__device__ __forceinline__ u32 random_word(u32 index, u32 seed) {
  u32 word = (index & 0xFFFFF) * 0x9E3779B1u + seed;
  word = (word ^ (word >> 15)) * 0x85EBCA77u;
  return (word ^ (word >> 13)) * ((index >> 20) * 0xC2B2AE3Eu + 1);
}
