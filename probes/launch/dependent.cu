#include "_stir.cuh"

__device__ __forceinline__ void work_for(u32 duration_ns) {
  const u64 begin = nanoseconds();
#pragma unroll 1
  while (nanoseconds() - begin < duration_ns) {
  }
}

// The first half needs nothing from the kernel before. In a plain launch, the two control instructions do nothing.
extern "C" __global__ void link(u32* to, const volatile u32* from, u32 half_ns) {
  work_for(half_ns);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  const u32 word = from[(blockIdx.x + 1) % gridDim.x];  // another block's, and read before the second half
  work_for(half_ns);
  if (threadIdx.x == 0) to[blockIdx.x] = stir(word + 1);
}
