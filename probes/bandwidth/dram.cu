#include "sums.cuh"

// One vectorised access of WORDS words. Each block covers a contiguous tile with UNROLL accesses per thread, and the
// grid covers the array exactly. With no loop and no bounds check, the contract can apply to the whole kernel.
struct alignas(4 * WORDS) Access {
  u32 words[WORDS];
};

#define FOR_EACH_ACCESS _Pragma("unroll") for (int step = 0; step < UNROLL; ++step)
#define FOR_EACH_WORD _Pragma("unroll") for (int word = 0; word < WORDS; ++word)

__device__ __forceinline__ u64 access_index(int step) {
  return (u64(blockIdx.x) * UNROLL + step) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ Access load(const u32* array, int step) {
  return reinterpret_cast<const Access*>(array)[access_index(step)];
}

__device__ __forceinline__ void store(u32* array, int step, const Access& access) {
  reinterpret_cast<Access*>(array)[access_index(step)] = access;
}

// Every word goes into a sum, or the compiler would eliminate the loads.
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
    FOR_EACH_WORD access.words[word] = random_word(u32(access_index(step)) * WORDS | word, seed);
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
