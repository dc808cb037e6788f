#include "block.cuh"

// PTX is the instruction, on the registers VECTOR and the address %4. It moves WORDS words a lane.
constexpr u32 SLOT_BYTES = 512;  // the most that a warp moves at once

// Word 0 of what a lane loads is its next address, so a chain's cycles over its hops is the latency.
// With enough chains and warps the loads queue up instead, and the same time gives their rate.
template <int CHAINS>
__device__ __forceinline__ void chase(const u32* ring, const u32* starts, uint4* ends, Span* span) {
  __shared__ alignas(128) u32 staged[SLOTS * SLOT_BYTES / 4];
  const u32 base = __cvta_generic_to_shared(staged);
  for (u32 i = threadIdx.x; i < SLOTS * SLOT_BYTES / 4; i += blockDim.x) staged[i] = ring[i];
  uint4 loaded[CHAINS] = {};
  for (int chain = 0; chain < CHAINS; ++chain) loaded[chain].x = starts[chain * 32 + threadIdx.x % 32];
  u32 all = 0;
  for (int chain = 0; chain < CHAINS; ++chain) all |= loaded[chain].x;
  if (__syncthreads_or(all % 4)) return;  // never, but the starts have now arrived
  const Stopwatch stopwatch;
  __syncthreads();
#pragma unroll 1
  for (u32 lap = 0; lap < LAPS; ++lap) {
#pragma unroll
    for (int i = 0; i < MOVES_A_LAP; ++i) {
      uint4& d = loaded[i % CHAINS];
      asm volatile(PTX " " VECTOR ", [%4];" : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w) : "r"(base + d.x) : "memory");
    }
  }
  all = 0;
  for (int chain = 0; chain < CHAINS; ++chain) all += loaded[chain].x;
  stop_together(stopwatch, all, span);
  for (int chain = 0; chain < CHAINS; ++chain) ends[chain * blockDim.x + threadIdx.x] = loaded[chain];
}

#if STORES
// Every warp stores the same words to each slot in turn. They grow with each lap, so the last lap is what stays.
extern "C" __global__ void __launch_bounds__(1024) store(const uint4* words, const u32* starts, u32* left, Span* span) {
  __shared__ alignas(128) u32 staged[MOVES_A_LAP * SLOT_BYTES / 4];
  for (u32 i = threadIdx.x; i < MOVES_A_LAP * SLOT_BYTES / 4; i += blockDim.x) staged[i] = 0;
  uint4 d = words[threadIdx.x % 32];
  const u32 place = __cvta_generic_to_shared(staged) + starts[threadIdx.x % 32];
  if (__syncthreads_or(place % 4 && d.x)) return;  // never, but the words have now arrived
  const Stopwatch stopwatch;
  __syncthreads();
#pragma unroll 1
  for (u32 lap = 0; lap < LAPS; ++lap) {
    ++d.x;
#pragma unroll
    for (int i = 0; i < MOVES_A_LAP; ++i)
      asm volatile(PTX " [%4], " VECTOR ";" ::"r"(d.x), "r"(d.y), "r"(d.z), "r"(d.w), "r"(place + i * SLOT_BYTES) : "memory");
  }
  // A load waits behind the stores before it.
  stop_together(stopwatch, *const_cast<volatile u32*>(staged) | 1u << 31, span);
  for (u32 i = threadIdx.x; i < MOVES_A_LAP * SLOT_BYTES / 4; i += blockDim.x) left[i] = staged[i];
}
#else
extern "C" __global__ void __launch_bounds__(1024) one_chain(const u32* ring, const u32* starts, uint4* ends, Span* span) {
  chase<1>(ring, starts, ends, span);
}

extern "C" __global__ void __launch_bounds__(1024) four_chains(const u32* ring, const u32* starts, uint4* ends, Span* span) {
  chase<4>(ring, starts, ends, span);
}
#endif
