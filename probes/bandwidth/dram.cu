#include "sums.cuh"

// One access of WORDS words. A block covers one contiguous tile, UNROLL accesses a thread, and the grid covers
// the array exactly: no loop and no bounds test, so the whole kernel is the region under contract.
struct alignas(4 * WORDS) Access {
  u32 words[WORDS];
};

#define FOR_EACH_ACCESS _Pragma("unroll") for (int step = 0; step < UNROLL; ++step)
#define FOR_EACH_WORD _Pragma("unroll") for (int word = 0; word < WORDS; ++word)

__device__ __forceinline__ u64 place(int step) { return (u64(blockIdx.x) * UNROLL + step) * blockDim.x + threadIdx.x; }

__device__ __forceinline__ Access load(const u32* array, int step) {
  return reinterpret_cast<const Access*>(array)[place(step)];
}

__device__ __forceinline__ void store(u32* array, int step, const Access& access) {
  reinterpret_cast<Access*>(array)[place(step)] = access;
}

// Every word ends up in a sum, or the compiler would drop the loads.
extern "C" __global__ void read(u32* sums, const u32* b) {
  u32 sum = 0;
  FOR_EACH_ACCESS {
    const Access access = load(b, step);
    FOR_EACH_WORD sum += access.words[word];
  }
  deposit(sums, sum);
}

// Writes hashed words, which no memory compression can shrink.
extern "C" __global__ void write(u32* a, u32 seed) {
  FOR_EACH_ACCESS {
    Access access;
    FOR_EACH_WORD access.words[word] = random_word(u32(place(step)) * WORDS | word, seed);
    store(a, step, access);
  }
}

// All loads come before the first store, so that they are in flight together.
extern "C" __global__ void copy(u32* a, const u32* b) {
  Access loaded[UNROLL];
  FOR_EACH_ACCESS loaded[step] = load(b, step);
  FOR_EACH_ACCESS store(a, step, loaded[step]);
}

extern "C" __global__ void triad(u32* a, const u32* b, const u32* c, u32 factor) {
  Access sums[UNROLL];
  FOR_EACH_ACCESS {
    const Access from_b = load(b, step), from_c = load(c, step);
    FOR_EACH_WORD sums[step].words[word] = from_b.words[word] + factor * from_c.words[word];
  }
  FOR_EACH_ACCESS store(a, step, sums[step]);
}
