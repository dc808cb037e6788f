#include "microbench.cuh"

// Adds up the arrays' addresses and reads none of them, so that more arguments give the kernel no more to wait for.
template <class... Arrays>
__device__ void add_addresses(u64* total, Arrays... arrays) {
  atomicAdd(total, (u64(1) + ... + u64(arrays)));
}

#include "take.cuh"  // the kernel, with as many parameters as the point asks for
