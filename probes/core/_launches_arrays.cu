// Streaming, strided, transposing, stencil, sparse and gathering kernels.

using bf16 = unsigned short;

__device__ __forceinline__ float low_bf16(unsigned pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_bf16(unsigned pair) { return __uint_as_float(pair & 0xffff0000u); }

// One Adam update, with one parameter per thread.
extern "C" __global__ void adam_step(const float* weights, const float* gradients, const float* means,
                                     const float* variances, float* new_weights, float* new_means,
                                     float* new_variances, int count, float rate) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float gradient = gradients[i];
  const float mean = 0.9f * means[i] + 0.1f * gradient;
  const float variance = 0.999f * variances[i] + 0.001f * gradient * gradient;
  new_weights[i] = weights[i] - rate * mean / (sqrtf(variance) + 1e-8f);
  new_means[i] = mean;
  new_variances[i] = variance;
}

__device__ __forceinline__ float silu(float x) { return __fdividef(x, 1.0f + __expf(-x)); }

__device__ __forceinline__ unsigned swiglu_pair(unsigned gate, unsigned up) {
  const float low = silu(low_bf16(gate)) * low_bf16(up), high = silu(high_bf16(gate)) * high_bf16(up);
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// The SwiGLU activation in BF16, with one block per token and 16-byte accesses.
extern "C" __global__ void swiglu(const bf16* __restrict__ gate_and_up, bf16* __restrict__ out, int hidden) {
  const int vectors = hidden / 8;
  const uint4* row = reinterpret_cast<const uint4*>(gate_and_up) + size_t(blockIdx.x) * 2 * vectors;
  uint4* out_row = reinterpret_cast<uint4*>(out) + size_t(blockIdx.x) * vectors;
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    const uint4 gate = row[i], up = row[vectors + i];
    out_row[i] = make_uint4(swiglu_pair(gate.x, up.x), swiglu_pair(gate.y, up.y), swiglu_pair(gate.z, up.z),
                            swiglu_pair(gate.w, up.w));
  }
}

// Converts packed 8-bit RGB to luma, with one pixel per thread.
extern "C" __global__ void rgb_to_luma(const unsigned char* rgb, unsigned char* luma, int width, int height) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  const int pixel = y * width + x;
  luma[pixel] = (77 * rgb[3 * pixel] + 150 * rgb[3 * pixel + 1] + 29 * rgb[3 * pixel + 2] + 128) >> 8;
}

template <bool FEATURE_MAJOR>
__device__ __forceinline__ void assign_cluster(const float* points, const float* centroids, int* labels, int count,
                                               int features, int clusters) {
  const int point = blockIdx.x * blockDim.x + threadIdx.x;
  if (point >= count) return;
  float least = 3.4e38f;
  int label = 0;
  for (int cluster = 0; cluster < clusters; ++cluster) {
    float distance = 0;
    for (int feature = 0; feature < features; ++feature) {
      const float value = points[FEATURE_MAJOR ? feature * count + point : point * features + feature];
      const float difference = value - centroids[cluster * features + feature];
      distance += difference * difference;
    }
    if (distance < least) {
      least = distance;
      label = cluster;
    }
  }
  labels[point] = label;
}

// The assignment step of k-means, on an array of structures.
extern "C" __global__ void kmeans_point_major(const float* points, const float* centroids, int* labels, int count,
                                              int features, int clusters) {
  assign_cluster<false>(points, centroids, labels, count, features, clusters);
}

// The assignment step of k-means, on a structure of arrays.
extern "C" __global__ void kmeans_feature_major(const float* points, const float* centroids, int* labels, int count,
                                                int features, int clusters) {
  assign_cluster<true>(points, centroids, labels, count, features, clusters);
}

constexpr int MAX_UNKNOWNS = 64;

template <bool INTERLEAVED>
__device__ __forceinline__ void solve_tridiagonal(const float* lower, const float* diagonal, const float* upper,
                                                  const float* right, float* solution, int systems, int unknowns) {
  const int system = blockIdx.x * blockDim.x + threadIdx.x;
  if (system >= systems) return;
  const int first = INTERLEAVED ? system : system * unknowns, stride = INTERLEAVED ? systems : 1;
  float factors[MAX_UNKNOWNS], values[MAX_UNKNOWNS];
  float factor = 0, value = 0;
  for (int i = 0; i < unknowns; ++i) {
    const int at = first + i * stride;
    const float inverse = 1.0f / (diagonal[at] - lower[at] * factor);
    factors[i] = factor = upper[at] * inverse;
    values[i] = value = (right[at] - lower[at] * value) * inverse;
  }
  float next = 0;
  for (int i = unknowns - 1; i >= 0; --i) {
    next = values[i] - factors[i] * next;
    solution[first + i * stride] = next;
  }
}

// The Thomas algorithm, with one system per thread and each system contiguous.
extern "C" __global__ void thomas_contiguous(const float* lower, const float* diagonal, const float* upper,
                                             const float* right, float* solution, int systems, int unknowns) {
  solve_tridiagonal<false>(lower, diagonal, upper, right, solution, systems, unknowns);
}

// The Thomas algorithm, with one system per thread and the systems interleaved.
extern "C" __global__ void thomas_interleaved(const float* lower, const float* diagonal, const float* upper,
                                              const float* right, float* solution, int systems, int unknowns) {
  solve_tridiagonal<true>(lower, diagonal, upper, right, solution, systems, unknowns);
}

template <int PADDING>
__device__ __forceinline__ void transpose_tile(const float* in, float* out, int rows, int columns) {
  __shared__ float tile[32][32 + PADDING];
  const int first_row = blockIdx.y * 32, first_column = blockIdx.x * 32;
#pragma unroll
  for (int i = 0; i < 32; i += 4)
    tile[threadIdx.y + i][threadIdx.x] = in[(first_row + threadIdx.y + i) * columns + first_column + threadIdx.x];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 32; i += 4)
    out[(first_column + threadIdx.y + i) * rows + first_row + threadIdx.x] = tile[threadIdx.x][threadIdx.y + i];
}

// Transposes through a square tile of shared memory, in blocks of 32 x 4 threads.
extern "C" __global__ void transpose_unpadded(const float* in, float* out, int rows, int columns) {
  transpose_tile<0>(in, out, rows, columns);
}

// Transposes through a tile of shared memory with one column of padding.
extern "C" __global__ void transpose_padded(const float* in, float* out, int rows, int columns) {
  transpose_tile<1>(in, out, rows, columns);
}

__device__ __forceinline__ void relax(const double* in, double* out, int size, int row, int column) {
  if (row >= size || column >= size) return;
  const int at = row * size + column;
  const bool inside = row > 0 && column > 0 && row < size - 1 && column < size - 1;
  out[at] = inside ? 0.25 * (in[at - size] + in[at + size] + in[at - 1] + in[at + 1]) : in[at];
}

// A Jacobi sweep in FP64, with threadIdx.x running down a column.
extern "C" __global__ void jacobi_by_columns(const double* in, double* out, int size) {
  relax(in, out, size, blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y);
}

// A Jacobi sweep in FP64, with threadIdx.x running along a row.
extern "C" __global__ void jacobi_by_rows(const double* in, double* out, int size) {
  relax(in, out, size, blockIdx.y * blockDim.y + threadIdx.y, blockIdx.x * blockDim.x + threadIdx.x);
}

// An eighth-order step of the 3D wave equation. Blocks of 32 x 8 threads march along z, and the arrays have a halo.
extern "C" __global__ void wave_step(const float* __restrict__ previous, const float* __restrict__ current,
                                     const float* __restrict__ velocity, float* __restrict__ next, int nx, int ny,
                                     int nz) {
  constexpr int RADIUS = 4, WIDTH = 32, HEIGHT = 8;
  const float weights[RADIUS + 1] = {-205.0f / 24, 8.0f / 5, -1.0f / 5, 8.0f / 315, -1.0f / 560};
  __shared__ float tile[HEIGHT + 2 * RADIUS][WIDTH + 2 * RADIUS];
  const int pitch = nx + 2 * RADIUS, plane = pitch * (ny + 2 * RADIUS);
  const int x = threadIdx.x + RADIUS, y = threadIdx.y + RADIUS;
  int at = (blockIdx.y * HEIGHT + y) * pitch + blockIdx.x * WIDTH + x;
  float column[2 * RADIUS + 1];
#pragma unroll
  for (int i = 0; i < 2 * RADIUS; ++i) column[i + 1] = current[at + i * plane];
  at += RADIUS * plane;
  for (int z = 0; z < nz; ++z, at += plane) {
#pragma unroll
    for (int i = 0; i < 2 * RADIUS; ++i) column[i] = column[i + 1];
    column[2 * RADIUS] = current[at + RADIUS * plane];
    __syncthreads();
    tile[y][x] = column[RADIUS];
    if (threadIdx.y < RADIUS) {
      tile[y - RADIUS][x] = current[at - RADIUS * pitch];
      tile[y + HEIGHT][x] = current[at + HEIGHT * pitch];
    }
    if (threadIdx.x < RADIUS) {
      tile[y][x - RADIUS] = current[at - RADIUS];
      tile[y][x + WIDTH] = current[at + WIDTH];
    }
    __syncthreads();
    float laplacian = weights[0] * column[RADIUS];
#pragma unroll
    for (int i = 1; i <= RADIUS; ++i)
      laplacian += weights[i] * (column[RADIUS - i] + column[RADIUS + i] + tile[y - i][x] + tile[y + i][x] +
                                 tile[y][x - i] + tile[y][x + i]);
    next[at] = 2 * column[RADIUS] - previous[at] + velocity[at] * laplacian;
  }
}

// A bilateral filter that reads its window from global memory, clamped at the edges.
extern "C" __global__ void bilateral_filter(const float* __restrict__ image, float* __restrict__ out, int width,
                                            int height, int radius, float space_scale, float range_scale) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  const float centre = image[y * width + x];
  float sum = 0, total_weight = 0;
  for (int dy = -radius; dy <= radius; ++dy) {
    for (int dx = -radius; dx <= radius; ++dx) {
      const float value = image[min(max(y + dy, 0), height - 1) * width + min(max(x + dx, 0), width - 1)];
      const float contrast = value - centre;
      const float weight = __expf(-space_scale * (dx * dx + dy * dy) - range_scale * contrast * contrast);
      sum += weight * value;
      total_weight += weight;
    }
  }
  out[y * width + x] = sum / total_weight;
}

template <bool COLUMN_MAJOR>
__device__ __forceinline__ void multiply_ell(const float* values, const int* columns, const float* x, float* y,
                                             int rows, int width) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int i = 0; i < width; ++i) {
    const int at = COLUMN_MAJOR ? i * rows + row : row * width + i;
    sum += values[at] * x[columns[at]];
  }
  y[row] = sum;
}

// A sparse matrix-vector product in ELLPACK format, stored row by row.
extern "C" __global__ void ell_row_major(const float* values, const int* columns, const float* x, float* y, int rows,
                                         int width) {
  multiply_ell<false>(values, columns, x, y, rows, width);
}

// A sparse matrix-vector product in ELLPACK format, stored column by column.
extern "C" __global__ void ell_column_major(const float* values, const int* columns, const float* x, float* y,
                                            int rows, int width) {
  multiply_ell<true>(values, columns, x, y, rows, width);
}

// A sparse matrix-vector product in CSR format, with one warp per row.
extern "C" __global__ void csr_vector(const int* __restrict__ offsets, const int* __restrict__ columns,
                                      const float* __restrict__ values, const float* __restrict__ x,
                                      float* __restrict__ y, int rows) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (row >= rows) return;
  float sum = 0;
  for (int i = offsets[row] + lane; i < offsets[row + 1]; i += 32) sum += values[i] * x[columns[i]];
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffffu, sum, offset);
  if (lane == 0) y[row] = sum;
}

// Sums each bag's rows of an embedding table. A row has blockDim.x elements, and the indices wait in shared memory.
extern "C" __global__ void embedding_bag(const float* __restrict__ table, const int* __restrict__ indices,
                                         float* __restrict__ out, int bag_size) {
  extern __shared__ int staged_indices[];
  const int bag = blockIdx.x * blockDim.y + threadIdx.y;
  int* bag_indices = staged_indices + threadIdx.y * bag_size;
  for (int i = threadIdx.x; i < bag_size; i += blockDim.x) bag_indices[i] = indices[bag * bag_size + i];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < bag_size; ++i) sum += table[size_t(bag_indices[i]) * blockDim.x + threadIdx.x];
  out[bag * blockDim.x + threadIdx.x] = sum;
}
