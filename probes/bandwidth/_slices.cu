#include "_load.cuh"
#include "sums.cuh"

constexpr u32 WARP_BYTES = 32 * 4 * WORDS, STEPS_A_LOOK = 4;

// Each warp goes round and round a slice, a step of LOADS accesses at a time, until the time is up, and says how far it
// came. All SMs are thus busy to the end, however unequal their rates. With as many slices as warps, no line is read by
// two SMs, so no two requests can be served as one.
extern "C" __global__ void __launch_bounds__(1024, BLOCKS_AN_SM)
    read(const u32* words, u32 slices, u32 slice_bytes, u32 stagger, u32 limit_cycles, uint4* records) {
  const u32 warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const u64 first = u64(words) + u64(warp % slices) * slice_bytes + threadIdx.x % 32 * 4 * WORDS;
  u32 sum = 0, at = warp * stagger, steps = 0;
  const u32 begin = cycles();
#pragma unroll 1
  do {
#pragma unroll 1
    for (u32 step = 0; step < STEPS_A_LOOK; ++step) {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) sum += load_and_add(first + at + i * WARP_BYTES);
      at = at + LOADS * WARP_BYTES == slice_bytes ? 0 : at + LOADS * WARP_BYTES;
    }
    steps += STEPS_A_LOOK;
  } while (__all_sync(~0u, u32(cycles()) - begin < limit_cycles));
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) records[warp] = {sum, steps, sm_id(), 0};
}
