#include "tensor.cuh"

// Each warp adds TILES products to each of its CHAINS accumulators, `rounds` times. One untimed iteration of UNROLL
// rounds comes first and loads the operands and the code, so the timed region holds only the MMAs and a loop counter.
// Each chain starts from different values, which stops the compiler from merging the chains. Each also takes the tiles
// of b in a different order, so that both operands change as they would in a real GEMM.
template <typename Form, int CHAINS, int UNROLL>
__device__ __forceinline__ void repeat(const void* a, const void* b, const void* c, const u32* metadata, void* products,
                                       Span* spans, u32 rounds, u32 zero) {
  using Word = typename Form::Word;
  const u32 warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  typename Form::A a_tiles[TILES];
  typename Form::B b_tiles[TILES];
  typename Form::Sums sums[CHAINS];
  u32 sparsity[TILES];
  UNROLLED for (int tile = 0; tile < TILES; ++tile) {
    Form::load_a(a_tiles[tile], static_cast<const Word*>(a) + tile * Form::A_WORDS);
    Form::load_b(b_tiles[tile], static_cast<const Word*>(b) + tile * Form::B_WORDS);
    sparsity[tile] = const_cast<const volatile u32*>(metadata)[tile * 32 + lane];
  }
  UNROLLED for (int chain = 0; chain < CHAINS; ++chain)
    Form::load_sums(sums[chain], static_cast<const Word*>(c) + chain * Form::SUM_WORDS);

  Span span;
#pragma unroll 1
  for (u32 pass = zero; pass < 2; ++pass) {
    u32 rounds_left = pass ? rounds : UNROLL;
    __syncthreads();
    const Stopwatch stopwatch;
#pragma unroll 1
    do {
      UNROLLED for (int step = 0; step < UNROLL * TILES * CHAINS; ++step) {
        const int chain = step % CHAINS, tile = step / CHAINS % TILES;
        auto &a_tile = a_tiles[tile];
        auto &b_tile = b_tiles[(tile + chain) % TILES];
        if (EMULATED) {  // hide that the operands repeat, or the compiler would hoist the emulation out of the loop
          UNROLLED for (Word& word : a_tile.words) word += zero;
          UNROLLED for (Word& word : b_tile.words) word += zero;
        }
        Form::multiply(sums[chain], a_tile, b_tile, sparsity[tile]);
      }
    } while (rounds_left -= UNROLL);
    span = stopwatch.stop();
  }

  if (lane == 0) spans[warp] = span;
  UNROLLED for (int chain = 0; chain < CHAINS; ++chain)
    Form::store_sums(static_cast<Word*>(products) + (warp * CHAINS + chain) * Form::SUM_WORDS, sums[chain]);
}

#include "kernels.cuh"
