// The kernel template that hosts a hand-written SASS sequence. It loads the registers that the sequence may use, and
// runs the timed region for a few rounds, so that the last round hits in the first-level instruction cache.
#include "microbench.cuh"

// ROOM is the number of instruction slots in the timed region. Only the warps in the mask `warps` take part.
// Each row of `before` and `after` holds four registers (a quad) per thread. The extra row of `before` holds the words
// that loads return, and that of `after` holds the warp slots.
template <int ROOM>
__device__ __forceinline__ void bench(const uint4* before, uint4* after, u32 warps, u32 rounds) {
  __shared__ volatile u32 words[MOST_THREADS], left[MOST_THREADS];
  if (!(warps >> (threadIdx.x / 32) & 1)) return;
  const u32* in_global = reinterpret_cast<const u32*>(before + QUADS * MOST_THREADS) + threadIdx.x;
  const u32 in_shared = __cvta_generic_to_shared(const_cast<u32*>(words + threadIdx.x));
  words[threadIdx.x] = __ldg(in_global);
  left[threadIdx.x] = rounds;  // kept in memory, or the compiler would decrement it inside the timed region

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
  // A warp can run past a plain barrier. The loop depends on this barrier's result, so the warps start together.
#pragma unroll 1
  while (__syncthreads_or(left[threadIdx.x])) {
    u32 word;
    const u64 begin = cycles();
    // A sequence's loads copy their addresses from these two loads. The pmevent instructions are only placeholders.
    asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(word) : "r"(in_shared) : "memory");
    asm volatile("ld.relaxed.cta.global.u32 %0, [%1];" : "=r"(word) : "l"(in_global) : "memory");
#pragma unroll
    for (int slot = 2; slot < ROOM; ++slot) asm volatile("pmevent 0;");
    const u64 end = cycles();
    __syncthreads();  // keeps a finished warp from taking issue slots from the others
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
