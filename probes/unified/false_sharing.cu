#include "microbench.cuh"

// One load and one store, so that a turn costs only the launch and whatever the page needs.
extern "C" __global__ void bump(u32* counter) { ++*counter; }
