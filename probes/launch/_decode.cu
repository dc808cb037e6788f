#include "_stir.cuh"

constexpr u32 WIDTH = 1024, QUADS = WIDTH / 4;

// The first block is the first to be handed to an SM, so its start is the kernel's.
__device__ __forceinline__ void note_start(u64* start) {
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) *start = nanoseconds();
}

// A matrix times each sequence's vector, with a warp to a row. Sequences share the matrix if `matrix_stride` is 0.
extern "C" __global__ void project(u32* to, const uint4* matrix, const uint4* from, u64 matrix_stride, u64* start) {
  note_start(start);
  const u32 row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32, sequence = blockIdx.y;
  matrix += sequence * matrix_stride / 4 + row * QUADS + lane;
  from += sequence * QUADS + lane;
  u32 sum = 0;
#pragma unroll
  for (u32 at = 0; at < QUADS; at += 32) {
    const uint4 weights = __ldg(matrix + at), inputs = __ldg(from + at);
    sum += weights.x * inputs.x + weights.y * inputs.y + weights.z * inputs.z + weights.w * inputs.w;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  if (lane == 0) to[sequence * (gridDim.x * blockDim.x / 32) + row] = sum;
}

// Stands for an activation and a residual: stirs each piece of a projection into the state.
extern "C" __global__ void fold(u32* state, const u32* residual, const u32* projected, u32 pieces, u64* start) {
  note_start(start);
  const u32 column = blockIdx.x * blockDim.x + threadIdx.x, sequence = blockIdx.y;
  u32 word = residual[sequence * WIDTH + column];
#pragma unroll 1
  for (u32 piece = 0; piece < pieces; ++piece)
    word = stir(word + projected[(sequence * pieces + piece) * WIDTH + column]);
  state[sequence * WIDTH + column] = word;
}
