#include "microbench.cuh"

// Block 0 chases pointers through cold cache lines, while the other blocks generate background traffic. Each of their
// warps requests a batch of LOADS_PER_THREAD x 512 bytes and waits for all of it before it requests the next, which
// fixes the bytes in flight. The host checks that the traffic lasted for the whole chase.
extern "C" __global__ void __launch_bounds__(1024, 1)
    chase_under_load(u64 pointer, Span* span, u64* end, const u32* words, u32 batches, u32 batches_per_pass,
                     u64* records) {
  const u64 begin_ns = nanoseconds();
  if (blockIdx.x == 0) {
    if (threadIdx.x != 0) return;
    while (nanoseconds() - begin_ns < 20'000) {
    }
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 iteration = 0; iteration < ITERATIONS; ++iteration) {
#pragma unroll
      for (int i = 0; i < LOADS_PER_ITERATION; ++i) asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(pointer));
    }
    *span = stopwatch.stop();
    *end = pointer;
    return;
  }

  const u32 warp = ((blockIdx.x - 1) * blockDim.x + threadIdx.x) / 32;
  const u64 accesses_per_batch = u64(gridDim.x - 1) * blockDim.x * LOADS_PER_THREAD;
  const uint4* first = reinterpret_cast<const uint4*>(words) + u64(warp) * 32 * LOADS_PER_THREAD + threadIdx.x % 32;
  u32 sum = 0, position = 0;
#pragma unroll 1
  for (u32 batch = 0; batch < batches; ++batch) {
    uint4 loaded[LOADS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < LOADS_PER_THREAD; ++i) loaded[i] = __ldcg(first + position * accesses_per_batch + 32 * i);
#pragma unroll
    for (int i = 0; i < LOADS_PER_THREAD; ++i) sum += loaded[i].x + loaded[i].y + loaded[i].z + loaded[i].w;
    if (++position == batches_per_pass) position = 0;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  if (threadIdx.x % 32 == 0) reinterpret_cast<ulonglong4*>(records)[warp] = {sum, begin_ns, nanoseconds(), sm_id()};
}
