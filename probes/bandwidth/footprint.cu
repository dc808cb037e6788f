#include "_load.cuh"
#include "sums.cuh"

constexpr u32 WARP_BYTES = 32 * 16, STEP_BYTES = LOADS * WARP_BYTES;

// Each block makes repeated passes over a private slice. Its warps take chunks from a shared counter, so the slice is
// read in order. Otherwise a warp that hits could run ahead on its lines and keep them cached.
extern "C" __global__ void __launch_bounds__(THREADS, 1) read(u32* sums, const u32* words, u32 chunks, u32 passes) {
  __shared__ u32 next_ticket;
  if (threadIdx.x == 0) next_ticket = THREADS / 32;
  __syncthreads();
  const u64 first = u64(words) + u64(blockIdx.x) * chunks * STEPS * STEP_BYTES + threadIdx.x % 32 * 16;
  u32 sum = 0;
#pragma unroll 1
  for (u32 ticket = threadIdx.x / 32; ticket < chunks * passes; ticket = __shfl_sync(~0u, ticket, 0)) {
    const u64 chunk = first + u64(ticket % chunks) * STEPS * STEP_BYTES;
    if (threadIdx.x % 32 == 0) ticket = atomicInc(&next_ticket, ~0u);
#pragma unroll 1
    for (u32 step = 0; step < STEPS; ++step) {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) sum += load_and_add(chunk + step * STEP_BYTES + i * WARP_BYTES);
    }
  }
  deposit(sums, sum);
}
