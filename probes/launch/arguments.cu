#include "microbench.cuh"

// Sums the arrays' addresses without dereferencing them, so that more arguments add no memory latency to the kernel.
template <class... Arrays>
__device__ void add_addresses(u64* total, Arrays... arrays) {
  atomicAdd(total, (u64(1) + ... + u64(arrays)));
}

#include "take.cuh"  // the kernel, with as many parameters as the point asks for
