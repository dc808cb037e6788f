#include "tensor.cuh"
#include "form.cuh"

constexpr u32 CASES = FORM::M < FORM::N ? FORM::M : FORM::N;

// Each block computes CASES dot products. Case i is row i of both tiles, so its result is on the diagonal.
// a and b hold `rows` rows for each of the `steps` instructions of a chain. The accumulators stay in their registers
// from one instruction to the next, and no other arithmetic touches them.
extern "C" __global__ void dots(const u32* a, const u32* b, const u32* c, u32* d, u32 rows, u32 steps) {
  __shared__ alignas(32) u32 tile[FORM::SUM_WORDS];
  const u32 first = blockIdx.x * CASES, diagonal = threadIdx.x * (FORM::N + 1);
#pragma unroll 1
  for (u32 i = threadIdx.x; i < FORM::SUM_WORDS; i += blockDim.x) tile[i] = 0;
  __syncthreads();
  if (threadIdx.x < CASES) tile[diagonal] = c[first + threadIdx.x];
  __syncthreads();
  FORM::Sums sums;
  FORM::load_sums(sums, tile);
#pragma unroll 1
  for (u32 step = 0; step < steps; ++step) {
    const u64 offset = (u64(step) * rows + first) * FORM::A_ROW;
#if WARPGROUP
    __shared__ alignas(1024) uint4 staged[2][FORM::A_WORDS / 4];
    const Staged<64, FORM::A_ROW, 16> staged_a{staged[0]}, staged_b{staged[1]};
    __syncthreads();
    staged_a.fill(0, a + offset);
    staged_b.fill(0, b + offset);
    __syncthreads();
    pin(sums);
    warpgroup_fence();
    FORM::multiply(sums, staged_a.descriptor(0), staged_b.descriptor(0), 0, 1);
    warpgroup_wait();
    pin(sums);
#else
    FORM::A a_tile;
    FORM::B b_tile;
    FORM::load_a(a_tile, a + offset);
    FORM::load_b(b_tile, b + offset);
    FORM::multiply(sums, a_tile, b_tile, 0);
#endif
  }
  __syncthreads();
  FORM::store_sums(tile, sums);
  __syncthreads();
  if (threadIdx.x < CASES) d[first + threadIdx.x] = tile[diagonal];
}
