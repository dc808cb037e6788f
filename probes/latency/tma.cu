#include "_one_sm.cuh"
#include "tma.cuh"

// The same pointer chase as in chase.cu. With TMA, each step copies the node into shared memory, waits on the mbarrier,
// and reads the next pointer from there. The baseline step is a plain load that bypasses L1, as TMA does.
extern "C" __global__ void chase(u32 sm, u64* starts, u32 warmup_iterations, u32 segments, Span* spans, u64* ends) {
  __shared__ alignas(128) u64 staged[2];
  __shared__ CopyBarrier barrier;
  u64 pointer = sm_id() == sm ? atomicExch(&starts[threadIdx.x], 0) : 0;
  if (pointer == 0) return;
  for (u32 iteration = 0; iteration < warmup_iterations; ++iteration)
    pointer = __ldcg(reinterpret_cast<const u64*>(pointer + 8));
  if (threadIdx.x != 0) return;
  barrier.start();
  const u32 destination = shared_address(staged) + lane_id();  // lane_id() keeps it from being recomputed at each step

#pragma unroll 1
  for (u32 segment = 0; segment < segments; ++segment) {
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 i = 0; i < LOADS_PER_SEGMENT; ++i) {
#if USE_TMA
      bulk_load(staged, reinterpret_cast<const void*>(pointer), sizeof staged, &barrier);
      barrier.expect(sizeof staged);
      if (!barrier.wait(i % 2)) break;
      asm volatile("ld.volatile.shared.u64 %0, [%1];" : "=l"(pointer) : "r"(destination) : "memory");
#else
      pointer = __ldcg(reinterpret_cast<const u64*>(pointer));
#endif
    }
    spans[segment] = stopwatch.stop();
    ends[segment] = pointer;
  }
}
