#include "_hash.cuh"

constexpr u32 WIDTH = 1024, VECTORS_PER_ROW = WIDTH / 4;

// Block 0 is the first to be scheduled on an SM, so its start time is the kernel's.
__device__ __forceinline__ void record_start(u64* start) {
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) *start = nanoseconds();
}

// Multiplies a matrix by each sequence's vector, one warp per row. Sequences share the matrix if `matrix_stride` is 0.
extern "C" __global__ void project(u32* output, const uint4* matrix, const uint4* input, u64 matrix_stride,
                                   u64* start) {
  record_start(start);
  const u32 row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32, sequence = blockIdx.y;
  matrix += sequence * matrix_stride / 4 + row * VECTORS_PER_ROW + lane;
  input += sequence * VECTORS_PER_ROW + lane;
  u32 sum = 0;
#pragma unroll
  for (u32 offset = 0; offset < VECTORS_PER_ROW; offset += 32) {
    const uint4 weights = __ldg(matrix + offset), inputs = __ldg(input + offset);
    sum += weights.x * inputs.x + weights.y * inputs.y + weights.z * inputs.z + weights.w * inputs.w;
  }
  for (int lane_mask = 16; lane_mask > 0; lane_mask /= 2) sum += __shfl_xor_sync(~0u, sum, lane_mask);
  if (lane == 0) output[sequence * (gridDim.x * blockDim.x / 32) + row] = sum;
}

// Represents an activation and a residual connection: it hashes each piece of a projection into the state.
extern "C" __global__ void fold(u32* state, const u32* residual, const u32* projected, u32 pieces, u64* start) {
  record_start(start);
  const u32 column = blockIdx.x * blockDim.x + threadIdx.x, sequence = blockIdx.y;
  u32 word = residual[sequence * WIDTH + column];
#pragma unroll 1
  for (u32 piece = 0; piece < pieces; ++piece)
    word = hash_word(word + projected[(sequence * pieces + piece) * WIDTH + column]);
  state[sequence * WIDTH + column] = word;
}
