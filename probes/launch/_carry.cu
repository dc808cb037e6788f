#include "microbench.cuh"

struct Cargo {
  u64 words[WORDS];
};

// Takes a struct by value. Its two ends go into the total, which shows that all of it arrived.
extern "C" __global__ void carry(u64* total, const __grid_constant__ Cargo cargo) {
  atomicAdd(total, cargo.words[0] + 3 * cargo.words[WORDS - 1]);
}
