// Kernels with room for a hand-made sequence. Each holds a file of registers, and runs its region a few times, so that
// the last round finds the code in the nearest cache.
#include "microbench.cuh"

// `before` and `after` hold each thread's registers, a quad to a row, and one more row each. Only the warps in the mask
// `warps` take part.
template <int ROOM>
__device__ __forceinline__ void bench(const uint4* before, uint4* after, u32 warps, u32 rounds) {
  __shared__ volatile u32 words[MOST_THREADS], left[MOST_THREADS];
  if (!(warps >> (threadIdx.x / 32) & 1)) return;
  const u32* in_global = reinterpret_cast<const u32*>(before + QUADS * MOST_THREADS) + threadIdx.x;
  const u32 in_shared = __cvta_generic_to_shared(const_cast<u32*>(words + threadIdx.x));
  words[threadIdx.x] = __ldg(in_global);
  left[threadIdx.x] = rounds;  // in memory, or the compiler would count inside the region

  uint4 held[QUADS];
#pragma unroll
  for (int quad = 0; quad < QUADS; ++quad) {
    uint4& to = held[quad];
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "l"(before + quad * MOST_THREADS + threadIdx.x)
                 : "memory");
  }
  u64 sink = 0;
  // A warp may run on past a plain barrier. This one's outcome is needed, so the warps start together.
#pragma unroll 1
  while (__syncthreads_or(left[threadIdx.x])) {
    u32 word;
    const u64 begin = cycles();
    // A sequence's loads borrow the addresses of these two. The events only keep room.
    asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(word) : "r"(in_shared) : "memory");
    asm volatile("ld.relaxed.cta.global.u32 %0, [%1];" : "=r"(word) : "l"(in_global) : "memory");
#pragma unroll
    for (int slot = 2; slot < ROOM; ++slot) asm volatile("pmevent 0;");
    const u64 end = cycles();
    __syncthreads();  // a warp that is done takes no turns from the others
    sink ^= begin ^ end ^ word;
    left[threadIdx.x] = left[threadIdx.x] - 1;
  }

  u32 warp_slot;
  asm volatile("mov.u32 %0, %%warpid;" : "=r"(warp_slot));
#pragma unroll
  for (int quad = 0; quad < QUADS; ++quad) after[quad * MOST_THREADS + threadIdx.x] = held[quad];
  after[QUADS * MOST_THREADS + threadIdx.x] = {warp_slot, 0, u32(sink), u32(sink >> 32)};
}

#include "benches.cuh"
