// Matrix products, quantised matrix-vector products and a batched factorisation. Matrices are row-major.

using bf16 = unsigned short;
using fp16 = unsigned short;
constexpr unsigned FULL_MASK = 0xffffffffu;

__device__ __forceinline__ void multiply_element(const float* a, const float* b, float* c, int m, int n, int k, int row,
                                                 int column) {
  if (row >= m || column >= n) return;
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + column];
  c[row * n + column] = sum;
}

// C = A B with one element per thread, and threadIdx.x running down a column of C.
extern "C" __global__ void sgemm_by_columns(const float* a, const float* b, float* c, int m, int n, int k) {
  multiply_element(a, b, c, m, n, k, blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y);
}

// C = A B with one element per thread, and threadIdx.x running along a row of C.
extern "C" __global__ void sgemm_by_rows(const float* a, const float* b, float* c, int m, int n, int k) {
  multiply_element(a, b, c, m, n, k, blockIdx.y * blockDim.y + threadIdx.y, blockIdx.x * blockDim.x + threadIdx.x);
}

template <int PADDING>
__device__ __forceinline__ void multiply_tiles_nt(const float* a, const float* b, float* c, int n, int k) {
  constexpr int TILE = 32;
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE + PADDING];
  const int x = threadIdx.x, y = threadIdx.y;
  float sum = 0;
  for (int start = 0; start < k; start += TILE) {
    a_tile[y][x] = a[(blockIdx.y * TILE + y) * k + start + x];
    b_tile[y][x] = b[(blockIdx.x * TILE + y) * k + start + x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE; ++i) sum += a_tile[y][i] * b_tile[x][i];
    __syncthreads();
  }
  c[(blockIdx.y * TILE + y) * n + blockIdx.x * TILE + x] = sum;
}

// C = A B^T through 32 x 32 tiles of shared memory.
extern "C" __global__ void sgemm_nt_unpadded(const float* a, const float* b, float* c, int n, int k) {
  multiply_tiles_nt<0>(a, b, c, n, k);
}

// C = A B^T with the tile of B padded by one column.
extern "C" __global__ void sgemm_nt_padded(const float* a, const float* b, float* c, int n, int k) {
  multiply_tiles_nt<1>(a, b, c, n, k);
}

// C = A B in tiles of 128 x 128 x 8, with 8 x 8 sums per thread and the next tile prefetched into registers.
extern "C" __global__ void __launch_bounds__(256)
    sgemm_register_tiles(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n,
                         int k) {
  __shared__ __align__(16) float a_tile[8][132], b_tile[8][128];
  const int a_row = threadIdx.x / 2, a_column = threadIdx.x % 2 * 4;
  const int b_row = threadIdx.x / 32, b_column = threadIdx.x % 32 * 4;
  const int x = threadIdx.x % 16 * 4, y = threadIdx.x / 16 * 4;
  a += (blockIdx.y * 128 + a_row) * k + a_column;
  b += b_row * n + blockIdx.x * 128 + b_column;
  float4 next_a = *reinterpret_cast<const float4*>(a), next_b = *reinterpret_cast<const float4*>(b);
  float sums[8][8] = {};
  for (int end = 8; end <= k; end += 8) {
    a_tile[a_column][a_row] = next_a.x;
    a_tile[a_column + 1][a_row] = next_a.y;
    a_tile[a_column + 2][a_row] = next_a.z;
    a_tile[a_column + 3][a_row] = next_a.w;
    *reinterpret_cast<float4*>(&b_tile[b_row][b_column]) = next_b;
    __syncthreads();
    if (end < k) {
      next_a = *reinterpret_cast<const float4*>(a + end);
      next_b = *reinterpret_cast<const float4*>(b + end * n);
    }
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      float a_values[8], b_values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        a_values[i] = a_tile[step][i / 4 * 64 + y + i % 4];
        b_values[i] = b_tile[step][i / 4 * 64 + x + i % 4];
      }
#pragma unroll
      for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[i][j] += a_values[i] * b_values[j];
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float* row = c + (blockIdx.y * 128 + i / 4 * 64 + y + i % 4) * n + blockIdx.x * 128 + x;
    *reinterpret_cast<float4*>(row) = make_float4(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
    *reinterpret_cast<float4*>(row + 64) = make_float4(sums[i][4], sums[i][5], sums[i][6], sums[i][7]);
  }
}

__device__ __forceinline__ void load_matrices(unsigned (&to)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

template <bool SWIZZLED>
__device__ __forceinline__ void multiply_bf16(const bf16* a, const bf16* b, float* c, int n, int k) {
  constexpr int STAGES = 3, TILE_BYTES = 128 * 64;
  __shared__ __align__(128) unsigned char tiles[STAGES * 2 * TILE_BYTES];
  const unsigned base = __cvta_generic_to_shared(tiles);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, steps = k / 32;
  const int warp_row = warp / 4 * 64, warp_column = warp % 4 * 32;
  const auto offset = [](int row, int chunk) { return row * 64 + (SWIZZLED ? chunk ^ (row / 2 % 4) : chunk) * 16; };
  const auto prefetch = [&](int step) {
    if (step < steps) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = half * 64 + threadIdx.x / 4, chunk = threadIdx.x % 4, column = step * 32 + chunk * 8;
        const unsigned to = base + step % STAGES * 2 * TILE_BYTES + offset(row, chunk);
        const bf16* from_a = a + (blockIdx.y * 128 + row) * k + column;
        const bf16* from_b = b + (blockIdx.x * 128 + row) * k + column;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from_a) : "memory");
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + TILE_BYTES), "l"(from_b) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  float sums[4][4][4] = {};
  for (int step = 0; step < STAGES - 1; ++step) prefetch(step);
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
    prefetch(step + STAGES - 1);
    const unsigned a_tile = base + step % STAGES * 2 * TILE_BYTES, b_tile = a_tile + TILE_BYTES;
#pragma unroll
    for (int chunk = 0; chunk < 4; chunk += 2) {
      unsigned a_fragments[4][4], b_fragments[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        load_matrices(a_fragments[i], a_tile + offset(warp_row + i * 16 + lane % 16, chunk + lane / 16));
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int row = warp_column + j * 16 + lane / 16 * 8 + lane % 8;
        load_matrices(b_fragments[j], b_tile + offset(row, chunk + lane / 8 % 2));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j)
          asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
              "{%0, %1, %2, %3};"
              : "+f"(sums[i][j][0]), "+f"(sums[i][j][1]), "+f"(sums[i][j][2]), "+f"(sums[i][j][3])
              : "r"(a_fragments[i][0]), "r"(a_fragments[i][1]), "r"(a_fragments[i][2]), "r"(a_fragments[i][3]),
                "r"(b_fragments[j / 2][j % 2 * 2]), "r"(b_fragments[j / 2][j % 2 * 2 + 1]));
    }
  }
  c += (blockIdx.y * 128 + warp_row + lane / 4) * n + blockIdx.x * 128 + warp_column + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      *reinterpret_cast<float2*>(c + i * 16 * n + j * 8) = make_float2(sums[i][j][0], sums[i][j][1]);
      *reinterpret_cast<float2*>(c + (i * 16 + 8) * n + j * 8) = make_float2(sums[i][j][2], sums[i][j][3]);
    }
}

// C = A B^T in BF16 by cp.async, ldmatrix and mma.sync, in three stages of 128 x 128 x 32.
extern "C" __global__ void __launch_bounds__(256, 2)
    mma_unswizzled(const bf16* a, const bf16* b, float* c, int n, int k) {
  multiply_bf16<false>(a, b, c, n, k);
}

// The same product, with each row's 16-byte chunks swizzled in shared memory.
extern "C" __global__ void __launch_bounds__(256, 2)
    mma_swizzled(const bf16* a, const bf16* b, float* c, int n, int k) {
  multiply_bf16<true>(a, b, c, n, k);
}

// C = A B^T in INT8. Each of four warps loads the fragments of a 32 x 32 tile straight from global memory.
extern "C" __global__ void mma_int8_direct(const signed char* __restrict__ a, const signed char* __restrict__ b,
                                           int* __restrict__ c, int n, int k) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, words = k / 4;
  const int row = blockIdx.y * 64 + warp / 2 * 32 + lane / 4, first_column = blockIdx.x * 64 + warp % 2 * 32;
  const int* a_words = reinterpret_cast<const int*>(a) + row * words + lane % 4;
  const int* b_words = reinterpret_cast<const int*>(b) + (first_column + lane / 4) * words + lane % 4;
  int sums[2][4][4] = {};
  for (int word = 0; word < words; word += 8) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int *from_a = a_words + i * 16 * words + word, *from_b = b_words + j * 8 * words + word;
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sums[i][j][0]), "+r"(sums[i][j][1]), "+r"(sums[i][j][2]), "+r"(sums[i][j][3])
            : "r"(from_a[0]), "r"(from_a[8 * words]), "r"(from_a[4]), "r"(from_a[8 * words + 4]), "r"(from_b[0]),
              "r"(from_b[4]));
      }
  }
  c += row * n + first_column + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 2; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      *reinterpret_cast<int2*>(c + i * 16 * n + j * 8) = make_int2(sums[i][j][0], sums[i][j][1]);
      *reinterpret_cast<int2*>(c + (i * 16 + 8) * n + j * 8) = make_int2(sums[i][j][2], sums[i][j][3]);
    }
}

__device__ __forceinline__ float widen(fp16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

// y = W x for 4-bit weights with a scale per 128, and FP16 x. A word holds weights 0, 2, 4, 6, 1, 3, 5 and 7.
extern "C" __global__ void gemv_int4(const unsigned* __restrict__ weights, const fp16* __restrict__ scales,
                                     const fp16* __restrict__ x, float* __restrict__ y, int columns) {
  const int row = blockIdx.x * blockDim.y + threadIdx.y, vectors = columns / 32;
  float sum = 0;
  for (int vector = threadIdx.x; vector < vectors; vector += 32) {
    const uint4 packed = reinterpret_cast<const uint4*>(weights)[row * vectors + vector];
    const unsigned words[4] = {packed.x, packed.y, packed.z, packed.w};
    unsigned pair_sum = 0;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const uint4 eight = reinterpret_cast<const uint4*>(x)[vector * 4 + word];
      const unsigned x_pairs[4] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // 0x6400 is 1024, whose last bit is worth 1. Subtracting 1032 leaves the weight minus its zero point of 8.
        unsigned pair = (words[word] >> 4 * i & 0x000f000fu) | 0x64006400u;
        asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64086408u));
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(pair_sum) : "r"(pair), "r"(x_pairs[i]));
      }
    }
    sum += widen(scales[(row * vectors + vector) / 4]) * (widen(pair_sum & 0xffff) + widen(pair_sum >> 16));
  }
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(FULL_MASK, sum, offset);
  if (threadIdx.x == 0) y[row] = sum;
}

// y = W x for INT8 weights and activations by dp4a, with one block of four warps per row and a scale per row.
extern "C" __global__ void gemv_int8(const signed char* __restrict__ weights, const float* __restrict__ scales,
                                     const signed char* __restrict__ x, float* __restrict__ y, int columns) {
  __shared__ int warp_sums[4];
  const int2* row = reinterpret_cast<const int2*>(weights + size_t(blockIdx.x) * columns);
  int sum = 0;
  for (int i = threadIdx.x; i < columns / 8; i += blockDim.x) {
    const int2 weight = row[i], activation = reinterpret_cast<const int2*>(x)[i];
    sum = __dp4a(weight.y, activation.y, __dp4a(weight.x, activation.x, sum));
  }
  sum = __reduce_add_sync(FULL_MASK, sum);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0)
    y[blockIdx.x] = scales[blockIdx.x] * (warp_sums[0] + warp_sums[1] + warp_sums[2] + warp_sums[3]);
}

template <int PADDING>
__device__ __forceinline__ void factorise(const double* matrices, double* factors) {
  constexpr int SIZE = 32, WARPS = 4;
  __shared__ double staged[WARPS][SIZE][SIZE + PADDING];
  auto& matrix = staged[threadIdx.y];
  const int lane = threadIdx.x, first = (blockIdx.x * WARPS + threadIdx.y) * SIZE * SIZE;
  for (int row = 0; row < SIZE; ++row) matrix[row][lane] = matrices[first + row * SIZE + lane];
  __syncwarp();
#pragma unroll 1
  for (int column = 0; column < SIZE; ++column) {
    double value = matrix[lane][column];
    for (int i = 0; i < column; ++i) value -= matrix[lane][i] * matrix[column][i];
    const double scale = rsqrt(__shfl_sync(FULL_MASK, value, column));
    matrix[lane][column] = lane >= column ? value * scale : 0.0;
    __syncwarp();
  }
  for (int row = 0; row < SIZE; ++row) factors[first + row * SIZE + lane] = matrix[row][lane];
}

// Cholesky factors of 32 x 32 FP64 matrices in shared memory, with one warp per matrix and one lane per row.
extern "C" __global__ void cholesky_unpadded(const double* matrices, double* factors) {
  factorise<0>(matrices, factors);
}

// The same factorisation, with each row padded by one element.
extern "C" __global__ void cholesky_padded(const double* matrices, double* factors) {
  factorise<1>(matrices, factors);
}
