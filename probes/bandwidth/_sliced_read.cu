#include "_load.cuh"
#include "sums.cuh"

constexpr u32 WARP_BYTES = 32 * 4 * WORDS, STEPS_PER_CLOCK_CHECK = 4;

// Each warp loops over its slice, in steps of LOADS coalesced accesses, until the time limit, and reports how many
// steps it completed. All SMs therefore stay busy to the end, however much their rates differ. With one slice per warp,
// no cache line is read by two SMs, so the hardware cannot merge requests.
extern "C" __global__ void __launch_bounds__(1024, BLOCKS_PER_SM)
    read(const u32* words, u32 slices, u32 slice_bytes, u32 stagger, u32 limit_cycles, uint4* records) {
  const u32 warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const u64 first = u64(words) + u64(warp % slices) * slice_bytes + threadIdx.x % 32 * 4 * WORDS;
  u32 sum = 0, offset = warp * stagger, steps = 0;
  const u32 begin = cycles();
#pragma unroll 1
  do {
#pragma unroll 1
    for (u32 step = 0; step < STEPS_PER_CLOCK_CHECK; ++step) {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) sum += load_and_add(first + offset + i * WARP_BYTES);
      offset = offset + LOADS * WARP_BYTES == slice_bytes ? 0 : offset + LOADS * WARP_BYTES;
    }
    steps += STEPS_PER_CLOCK_CHECK;
  } while (__all_sync(~0u, u32(cycles()) - begin < limit_cycles));
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) records[warp] = {sum, steps, sm_id(), 0};
}
