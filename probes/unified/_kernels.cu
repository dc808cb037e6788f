#include "_chase.cuh"
#include "sums.cuh"

// Each thread handles 16 bytes of an array, and the grid covers it exactly. The same machine code runs on every
// placement. `read` and `triad` add 1, so that even untouched memory, which holds zeros, gives a result to check.

__device__ __forceinline__ u64 thread_id() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

extern "C" __global__ void read(const u32* a, u32* sums) {
  const uint4 loaded = reinterpret_cast<const uint4*>(a)[thread_id()];
  deposit(sums, loaded.x + loaded.y + loaded.z + loaded.w + 1);
}

extern "C" __global__ void write(u32* a, u32 first_index, u32 seed) {
  const u32 index = first_index + 4 * thread_id();
  reinterpret_cast<uint4*>(a)[thread_id()] = {random_word(index, seed), random_word(index + 1, seed),
                                              random_word(index + 2, seed), random_word(index + 3, seed)};
}

extern "C" __global__ void triad(u32* a, const u32* b, const u32* c, u32 factor) {
  const uint4 from_b = reinterpret_cast<const uint4*>(b)[thread_id()],
              from_c = reinterpret_cast<const uint4*>(c)[thread_id()];
  reinterpret_cast<uint4*>(a)[thread_id()] = {from_b.x + factor * (from_c.x + 1), from_b.y + factor * (from_c.y + 1),
                                              from_b.z + factor * (from_c.z + 1), from_b.w + factor * (from_c.w + 1)};
}
