#include "microbench.cuh"

// The kernel's only store is the result that the host waits for.
extern "C" __global__ void answer(u32* word, u32 value) { *word = value; }
