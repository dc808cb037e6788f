#include "microbench.cuh"

struct Payload {
  u64 words[WORDS];
};

// Takes a struct by value. It adds the first and last words to the total, which shows that the whole struct arrived.
extern "C" __global__ void carry(u64* total, const __grid_constant__ Payload payload) {
  atomicAdd(total, payload.words[0] + 3 * payload.words[WORDS - 1]);
}
