#include "hopper.cuh"

// A kernel with a fault runs only in the emulator.
enum Fault { NONE, NO_WAIT_FOR_FULL, NO_WAIT_FOR_EMPTY, EARLY_RELEASE, TOO_MANY_BYTES, TOO_FEW_BYTES, NO_RELEASE };
constexpr int TILE = 128, DEPTH = 64, STAGES = 3, CONSUMERS = 2, TILE_BYTES = TILE * DEPTH * 2;

// K-major, with a swizzle of 128 bytes, and 1024 bytes from eight rows to the next eight.
DEVICE u64 descriptor(u32 address) { return address >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; }

// c = a b', in BF16. One thread of the first warpgroup loads tiles, and each other warpgroup computes 64 rows.
extern "C" __global__ void __launch_bounds__(384, 1)
    pipeline(float* c, TENSOR_MAP a, TENSOR_MAP b, int m, int n, int k, int fault) {
  __shared__ u64 barriers[2][STAGES];
  const u32 full = address_of(barriers[0]), empty = address_of(barriers[1]), tiles = address_of(aligned_shared());
  const int warpgroup = threadIdx.x / 128, steps = (k + DEPTH - 1) / DEPTH;
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      init(full + 8 * stage, 1);
      init(empty + 8 * stage, CONSUMERS);
    }
    fence_async();
  }
  __syncthreads();
  if (warpgroup == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) {
      const u32 bytes = TILE_BYTES * (fault == TOO_MANY_BYTES ? 3 : fault == TOO_FEW_BYTES ? 1 : 2);
      for (int step = 0; step < steps; ++step) {
        const u32 stage = step % STAGES, tile = tiles + 2 * TILE_BYTES * stage;
        if (fault != NO_WAIT_FOR_EMPTY) wait(empty + 8 * stage, step / STAGES % 2 ^ 1);
        arrive_expecting(full + 8 * stage, bytes);
        load_box(tile, a, full + 8 * stage, DEPTH * step, TILE * blockIdx.y);
        load_box(tile + TILE_BYTES, b, full + 8 * stage, DEPTH * step, TILE * blockIdx.x);
      }
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const bool releases = threadIdx.x % 128 == 0 && !(fault == NO_RELEASE && warpgroup == 2);
    float sums[SUMS] = {};
    PIN_SUMS("+f");
    for (int step = 0; step < steps; ++step) {
      const u32 stage = step % STAGES, tile = tiles + 2 * TILE_BYTES * stage;
      if (fault != NO_WAIT_FOR_FULL) wait(full + 8 * stage, step / STAGES % 2);
      __syncwarp();
      wgmma_fence();
#pragma unroll
      for (int offset = 0; offset < 2 * DEPTH; offset += 32) {
        const u64 rows = descriptor(tile + (warpgroup - 1) * TILE_BYTES / CONSUMERS + offset);
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 " SUM_REGISTERS ", %64, %65, 1, 1, 1, 0, 0;"
                     : EACH_SUM("+f") : "l"(rows), "l"(descriptor(tile + TILE_BYTES + offset)) : "memory");
      }
      wgmma_commit();
      wgmma_wait<1>();
      const int finished = fault == EARLY_RELEASE ? step : step - 1;
      if (releases && finished >= 0) arrive(empty + 8 * (finished % STAGES));
    }
    wgmma_wait<0>();
    PIN_SUMS("+f");
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
      const int row = TILE * blockIdx.y + 64 * (warpgroup - 1) + row_of_sum(i);
      const int column = TILE * blockIdx.x + column_of_sum(i);
      if (row < m && column < n) c[row * n + column] = sums[i];
    }
  }
}
