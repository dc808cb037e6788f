#include "_one_sm.cuh"

__constant__ u32 constants[16384];

// Each node holds exactly the operand that the next load needs, an address or an index, so a step is one instruction.
#if PATH_SHARED
using Pointer = u32;
#define DEPENDENT_LOAD asm volatile("ld.shared.u32 %0, [%0];" : "+r"(pointer)::"memory")
#elif PATH_CONSTANT
using Pointer = u32;
#define DEPENDENT_LOAD pointer = *reinterpret_cast<const u32*>(reinterpret_cast<const char*>(constants) + pointer)
#elif PATH_TEXTURE
using Pointer = u32;
#define DEPENDENT_LOAD \
  asm volatile("{ .reg .u32 y, z, w; tex.1d.v4.u32.s32 {%0, y, z, w}, [%1, {%0}]; }" : "+r"(pointer) : "l"(texture))
#else
using Pointer = u64;
#define DEPENDENT_LOAD asm volatile("ld.global.nc.u64 %0, [%0];" : "+l"(pointer))
#endif

// One thread traverses the chain untimed to warm the cache, then times one segment of dependent loads.
extern "C" __global__ void chase(u32 sm, u32* claimed, u32 ticket, const u32* chain, u32 words, u64 texture, u64 start,
                                 u32 warmup_loads, Span* span, u64* end) {
  extern __shared__ u32 staged[];
  if (!claim_sm(sm, claimed, ticket)) return;
  const u32 origin = PATH_SHARED ? __cvta_generic_to_shared(staged) : 0;
  for (u32 i = threadIdx.x; PATH_SHARED && i < words; i += 32) staged[i] = origin + chain[i];
  busy_wait(50'000);  // wait until the other blocks have exited
  __syncwarp();
  if (threadIdx.x != 0) return;

  Pointer pointer = origin + start + lane_id();  // lane_id() keeps the compiler off the uniform datapath
#pragma unroll 1
  for (u32 i = 0; i < warmup_loads; ++i) DEPENDENT_LOAD;
  const Stopwatch stopwatch;
#pragma unroll 1
  for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
    for (int i = 0; i < LOADS_PER_ITERATION; ++i) DEPENDENT_LOAD;
  }
  *span = stopwatch.stop();
  *end = pointer - origin;
}
