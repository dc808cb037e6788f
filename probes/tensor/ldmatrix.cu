#include "block.cuh"

// PTX is the instruction under test. Its operands are the registers VECTOR and the address %4.
constexpr u32 SLOT_BYTES = 512;  // the most that one instruction of a warp moves

// Word 0 of what a lane loads is its next address, so the cycles per load of a single chain are the latency.
// With enough chains and warps the loads queue up instead, and the same timing gives their throughput.
template <int CHAINS>
__device__ __forceinline__ void chase(const u32* ring, const u32* starts, uint4* ends, Span* span) {
  __shared__ alignas(128) u32 staged[SLOTS * SLOT_BYTES / 4];
  const u32 base = __cvta_generic_to_shared(staged);
  for (u32 i = threadIdx.x; i < SLOTS * SLOT_BYTES / 4; i += blockDim.x) staged[i] = ring[i];
  uint4 loaded[CHAINS] = {};
  for (int chain = 0; chain < CHAINS; ++chain) loaded[chain].x = starts[chain * 32 + threadIdx.x % 32];
  u32 dependency = 0;
  for (int chain = 0; chain < CHAINS; ++chain) dependency |= loaded[chain].x;
  if (__syncthreads_or(dependency % 4)) return;  // never taken; it waits for the start addresses
  const Stopwatch stopwatch;
  __syncthreads();
#pragma unroll 1
  for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
    for (int i = 0; i < MOVES_PER_ITERATION; ++i) {
      uint4& d = loaded[i % CHAINS];
      asm volatile(PTX " " VECTOR ", [%4];" : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w) : "r"(base + d.x) : "memory");
    }
  }
  dependency = 0;
  for (int chain = 0; chain < CHAINS; ++chain) dependency += loaded[chain].x;
  stop_together(stopwatch, dependency, span);
  for (int chain = 0; chain < CHAINS; ++chain) ends[chain * blockDim.x + threadIdx.x] = loaded[chain];
}

#if STORES
// Every warp stores the same words to every slot. Word 0 counts the iterations, so the result proves that all ran.
extern "C" __global__ void __launch_bounds__(1024) store(const uint4* words, const u32* starts, u32* output,
                                                         Span* span) {
  __shared__ alignas(128) u32 staged[MOVES_PER_ITERATION * SLOT_BYTES / 4];
  for (u32 i = threadIdx.x; i < MOVES_PER_ITERATION * SLOT_BYTES / 4; i += blockDim.x) staged[i] = 0;
  uint4 d = words[threadIdx.x % 32];
  const u32 address = __cvta_generic_to_shared(staged) + starts[threadIdx.x % 32];
  if (__syncthreads_or(address % 4 && d.x)) return;  // never taken; it waits for the words
  const Stopwatch stopwatch;
  __syncthreads();
#pragma unroll 1
  for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
    ++d.x;
#pragma unroll
    for (int i = 0; i < MOVES_PER_ITERATION; ++i)
      asm volatile(PTX " [%4], " VECTOR ";"
                   ::"r"(d.x), "r"(d.y), "r"(d.z), "r"(d.w), "r"(address + i * SLOT_BYTES) : "memory");
  }
  // The load cannot finish before the earlier stores have, so the timing includes them.
  stop_together(stopwatch, *const_cast<volatile u32*>(staged) | 1u << 31, span);
  for (u32 i = threadIdx.x; i < MOVES_PER_ITERATION * SLOT_BYTES / 4; i += blockDim.x) output[i] = staged[i];
}
#else
extern "C" __global__ void __launch_bounds__(1024) one_chain(const u32* ring, const u32* starts, uint4* ends, Span* span) {
  chase<1>(ring, starts, ends, span);
}

extern "C" __global__ void __launch_bounds__(1024) four_chains(const u32* ring, const u32* starts, uint4* ends, Span* span) {
  chase<4>(ring, starts, ends, span);
}
#endif
