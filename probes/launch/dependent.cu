#include "_hash.cuh"

__device__ __forceinline__ void spin_for(u32 duration_ns) {
  const u64 begin = nanoseconds();
#pragma unroll 1
  while (nanoseconds() - begin < duration_ns) {
  }
}

// The first half does not depend on the previous kernel. In a plain launch, the griddepcontrol instructions do nothing.
extern "C" __global__ void link(u32* output, const volatile u32* input, u32 half_ns) {
  spin_for(half_ns);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  const u32 word = input[(blockIdx.x + 1) % gridDim.x];  // another block's result, read before the second half
  spin_for(half_ns);
  if (threadIdx.x == 0) output[blockIdx.x] = hash_word(word + 1);
}
