#include "microbench.cuh"

// Makes one load and one store, so that a GPU phase costs only the launch and any page migration.
extern "C" __global__ void bump(u32* counter) { ++*counter; }
