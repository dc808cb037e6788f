// Kernels whose time goes on moving data.

extern "C" __global__ void triad_float4(float4* __restrict__ out, const float4* __restrict__ a,
                                        const float4* __restrict__ b, float scale, int vectors) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x) {
        float4 x = a[i], y = b[i];
        out[i] = make_float4(x.x + scale * y.x, x.y + scale * y.y, x.z + scale * y.z, x.w + scale * y.w);
    }
}

struct Particle {
    float x, y, z, vx, vy, vz, mass, charge;
};

extern "C" __global__ void kinetic_energy_aos(float* energy, const Particle* particles, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const Particle& p = particles[i];
    energy[i] = 0.5f * p.mass * (p.vx * p.vx + p.vy * p.vy + p.vz * p.vz);
}

extern "C" __global__ void transpose_naive(float* out, const float* in, int rows, int cols) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) out[col * rows + row] = in[row * cols + col];
}

template <int PAD>
__device__ void transpose_tile(float* __restrict__ out, const float* __restrict__ in, int rows, int cols) {
    __shared__ float tile[32][32 + PAD];
    int top = blockIdx.y * 32, left = blockIdx.x * 32;
    int x = threadIdx.x;
#pragma unroll
    for (int step = 0; step < 32; step += 8) {
        int y = threadIdx.y + step;
        if (top + y < rows && left + x < cols) tile[y][x] = in[(top + y) * cols + left + x];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < 32; step += 8) {
        int y = threadIdx.y + step;
        if (left + y < cols && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
    }
}

extern "C" __global__ void transpose_unpadded(float* out, const float* in, int rows, int cols) {
    transpose_tile<0>(out, in, rows, cols);
}

extern "C" __global__ void transpose_padded(float* out, const float* in, int rows, int cols) {
    transpose_tile<1>(out, in, rows, cols);
}

extern "C" __global__ void heat_3d(float* __restrict__ next, const float* __restrict__ u, float alpha, int nx, int ny,
                                   int nz) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x < 1 || y < 1 || z < 1 || x >= nx - 1 || y >= ny - 1 || z >= nz - 1) return;
    size_t plane = (size_t)nx * ny;
    size_t i = z * plane + y * nx + x;
    float neighbours = u[i - 1] + u[i + 1] + u[i - nx] + u[i + nx] + u[i - plane] + u[i + plane];
    next[i] = u[i] + alpha * (neighbours - 6.0f * u[i]);
}

__constant__ float BINOMIAL[5][5] = {
    {1, 4, 6, 4, 1}, {4, 16, 24, 16, 4}, {6, 24, 36, 24, 6}, {4, 16, 24, 16, 4}, {1, 4, 6, 4, 1},
};

// A block of 32 x 8 threads blurs a tile of 32 x 32 pixels.
extern "C" __global__ void blur_5x5(float* __restrict__ out, const float* __restrict__ in, int height, int width) {
    __shared__ float tile[36][36];
    int top = blockIdx.y * 32, left = blockIdx.x * 32;
    for (int i = threadIdx.y * 32 + threadIdx.x; i < 36 * 36; i += 256) {
        int y = min(max(top + i / 36 - 2, 0), height - 1);
        int x = min(max(left + i % 36 - 2, 0), width - 1);
        tile[i / 36][i % 36] = in[y * width + x];
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        int y = threadIdx.y * 4 + r;
        float sum = 0.0f;
#pragma unroll
        for (int dy = 0; dy < 5; ++dy)
#pragma unroll
            for (int dx = 0; dx < 5; ++dx) sum += BINOMIAL[dy][dx] * tile[y + dy][threadIdx.x + dx];
        if (top + y < height && left + threadIdx.x < width) out[(top + y) * width + left + threadIdx.x] = sum / 256.0f;
    }
}

extern "C" __global__ void gather_random(float* out, const float* table, const int* index, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = __ldg(table + index[i]);
}

extern "C" __global__ void spmv_thread_per_row(float* y, const int* starts, const int* columns, const float* values,
                                               const float* x, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0.0f;
    for (int j = starts[row]; j < starts[row + 1]; ++j) sum += values[j] * x[columns[j]];
    y[row] = sum;
}

extern "C" __global__ void spmv_warp_per_row(float* y, const int* starts, const int* columns, const float* values,
                                             const float* x, int rows) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    int lane = threadIdx.x % 32;
    if (row >= rows) return;
    float sum = 0.0f;
    for (int j = starts[row] + lane; j < starts[row + 1]; j += 32) sum += values[j] * x[columns[j]];
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
    if (lane == 0) y[row] = sum;
}

// The buffer is sized for the longest row that the kernel supports, which leaves room for two small blocks on an SM.
extern "C" __global__ void reverse_rows(float* out, const float* in, int cols) {
    extern __shared__ float row[];
    size_t start = (size_t)blockIdx.x * cols;
    for (int i = threadIdx.x; i < cols; i += blockDim.x) row[i] = in[start + i];
    __syncthreads();
    for (int i = threadIdx.x; i < cols; i += blockDim.x) out[start + i] = row[cols - 1 - i];
}
