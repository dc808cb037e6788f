#include "tensor.cuh"

// Each warpgroup adds TILES products to its accumulators, `rounds` times. The accumulators restart from zero whenever
// round & restart_mask is 0, as a GEMM's do for each output tile.
// With AWAIT_EACH, each result is awaited before the next instruction issues. Without it, nothing waits until the end,
// so the tensor cores never drain. In both cases the clock stops only after the last instruction has finished.
template <typename Form, int UNROLL, bool AWAIT_EACH>
__device__ __forceinline__ void repeat(const void* a, const void* b, const u32* metadata, void* products, Span* spans,
                                       u32 rounds, u32 restart_mask) {
  extern __shared__ __align__(1024) uint4 staged[];
  const Staged<Form::M, Form::A_ROW, SWIZZLE_BYTES> staged_a{staged};
  const Staged<Form::N, Form::B_ROW, SWIZZLE_BYTES> staged_b{staged + TILES * Form::A_WORDS / 4};
  typename Form::A a_tiles[TILES];
  u32 sparsity[TILES];
  UNROLLED for (int tile = 0; tile < TILES; ++tile) {
    const u32* a_tile = static_cast<const u32*>(a) + tile * Form::A_WORDS;
    if (A_IN_REGISTERS) Form::load_a(a_tiles[tile], a_tile);
    sparsity[tile] = const_cast<const volatile u32*>(metadata)[tile * 128 + threadIdx.x % 128];
    staged_a.fill(tile, a_tile);
    staged_b.fill(tile, static_cast<const u32*>(b) + tile * Form::B_WORDS);
  }
  typename Form::Sums sums = {};
  pin(sums);
  __syncthreads();

  const Stopwatch stopwatch;
  u32 round = 0;
#pragma unroll 1
  do {
    UNROLLED for (int step = 0; step < UNROLL * TILES; ++step) {
      const int tile = step % TILES;
      const u32 keep_sums = step ? 1 : round & restart_mask;
      if (AWAIT_EACH || step == 0) warpgroup_fence();
#if A_IN_REGISTERS
      Form::multiply(sums, a_tiles[tile], staged_b.descriptor(tile), sparsity[tile], keep_sums);
#else
      Form::multiply(sums, staged_a.descriptor(tile), staged_b.descriptor(tile), sparsity[tile], keep_sums);
#endif
      if (AWAIT_EACH) warpgroup_wait();
    }
  } while ((round += UNROLL) < rounds);
  if (!AWAIT_EACH) warpgroup_wait();
  pin(sums);
  const Span span = stopwatch.stop();

  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread % 32 == 0) spans[thread / 32] = span;
  Form::store_sums(static_cast<u32*>(products) + thread / 128 * Form::SUM_WORDS, sums);
}

#include "kernels.cuh"
