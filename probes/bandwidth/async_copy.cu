#include "microbench.cuh"

__device__ __forceinline__ void stage(float* staged, const float* source) {
#if ASYNC
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(u32(__cvta_generic_to_shared(staged))), "l"(source)
               : "memory");
#else
  *staged = *source;
#endif
}

// A block of TILE x TILE threads computes one tile of the product. The synchronous version loads a tile of each operand
// and then multiplies them. The cp.async version is double-buffered: it copies the next tiles while it multiplies the
// current ones.
extern "C" __global__ void __launch_bounds__(TILE* TILE) multiply(const float* a, const float* b, float* product) {
  __shared__ alignas(16) float a_tiles[1 + ASYNC][TILE][TILE], b_tiles[1 + ASYNC][TILE][TILE];
  const u32 x = threadIdx.x, y = threadIdx.y, columns = gridDim.x * TILE;
  const u32 row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
  a += row * DEPTH + x;
  b += y * columns + column;
  const auto stage_tiles = [&](u32 tile) {
    stage(&a_tiles[tile & ASYNC][y][x], a + tile * TILE);
    stage(&b_tiles[tile & ASYNC][y][x], b + tile * TILE * columns);
  };
  if (ASYNC) {
    stage_tiles(0);
    asm volatile("cp.async.commit_group;");
  }
  float sum = 0;
#pragma unroll 1
  for (u32 tile = 0; tile < DEPTH / TILE; ++tile) {
    if (!ASYNC || tile + 1 < DEPTH / TILE) stage_tiles(tile + ASYNC);
    if (ASYNC) asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
#pragma unroll
    for (int k = 0; k < TILE; ++k) sum += a_tiles[tile & ASYNC][y][k] * b_tiles[tile & ASYNC][k][x];
    __syncthreads();
  }
  product[row * columns + column] = sum;
}
