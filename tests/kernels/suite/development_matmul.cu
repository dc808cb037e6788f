// Matrix products. Matrices are row-major, and C is m x n.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

extern "C" __global__ void matmul_naive(float* c, const float* a, const float* b, int m, int n, int k) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= m || col >= n) return;
    float sum = 0.0f;
    for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + col];
    c[row * n + col] = sum;
}

// A block computes 128 x 128 values, 8 x 8 a thread. m and n are multiples of 128, and k of 8.
extern "C" __global__ void __launch_bounds__(256)
    matmul_register_tiles(float* __restrict__ c, const float* __restrict__ a, const float* __restrict__ b, int n,
                          int k) {
    __shared__ __align__(16) float a_tile[8][132];  // Transposed, and padded so that its stores do not conflict.
    __shared__ __align__(16) float b_tile[8][128];
    int t = threadIdx.x, tx = t % 16 * 4, ty = t / 16 * 4;
    int top = blockIdx.y * 128, left = blockIdx.x * 128;
    float sum[8][8] = {};
    for (int k0 = 0; k0 < k; k0 += 8) {
        float4 v = *(const float4*)&a[(top + t / 2) * k + k0 + t % 2 * 4];
        a_tile[t % 2 * 4 + 0][t / 2] = v.x;
        a_tile[t % 2 * 4 + 1][t / 2] = v.y;
        a_tile[t % 2 * 4 + 2][t / 2] = v.z;
        a_tile[t % 2 * 4 + 3][t / 2] = v.w;
        *(float4*)&b_tile[t / 32][t % 32 * 4] = *(const float4*)&b[(k0 + t / 32) * n + left + t % 32 * 4];
        __syncthreads();
#pragma unroll
        for (int step = 0; step < 8; ++step) {
            float x[8], y[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                x[i] = a_tile[step][i / 4 * 64 + ty + i % 4];
                y[i] = b_tile[step][i / 4 * 64 + tx + i % 4];
            }
#pragma unroll
            for (int i = 0; i < 8; ++i)
#pragma unroll
                for (int j = 0; j < 8; ++j) sum[i][j] += x[i] * y[j];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        float4* row = (float4*)&c[(top + i / 4 * 64 + ty + i % 4) * n + left + tx];
        row[0] = make_float4(sum[i][0], sum[i][1], sum[i][2], sum[i][3]);
        row[16] = make_float4(sum[i][4], sum[i][5], sum[i][6], sum[i][7]);
    }
}

// Each warp computes 16 x 16 values straight from global memory. A block has 2 x 2 warps.
extern "C" __global__ void matmul_wmma(float* c, const __half* a, const __half* b, int n, int k) {
    using namespace nvcuda;
    int warp = threadIdx.x / 32;
    int row = blockIdx.y * 32 + warp / 2 * 16, col = blockIdx.x * 32 + warp % 2 * 16;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> x;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> y;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0.0f);
    for (int i = 0; i < k; i += 16) {
        wmma::load_matrix_sync(x, a + row * k + i, k);
        wmma::load_matrix_sync(y, b + i * n + col, n);
        wmma::mma_sync(sum, x, y, sum);
    }
    wmma::store_matrix_sync(c + row * n + col, sum, n, wmma::mem_row_major);
}

__device__ unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

__device__ void copy_16_bytes_async(void* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

__device__ void load_matrices(unsigned (&r)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ void load_matrices_transposed(unsigned (&r)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ void mma_bf16(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A block of 2 x 4 warps computes 128 x 128 values, double-buffered. m and n are multiples of 128, and k of 32.
extern "C" __global__ void __launch_bounds__(256)
    matmul_mma_pipelined(float* __restrict__ c, const __nv_bfloat16* __restrict__ a,
                         const __nv_bfloat16* __restrict__ b, int n, int k) {
    // The padding of 16 bytes puts the eight rows of an ldmatrix in different banks.
    __shared__ __align__(16) __nv_bfloat16 a_tile[2][128][40];
    __shared__ __align__(16) __nv_bfloat16 b_tile[2][32][136];
    int t = threadIdx.x, lane = t % 32, warp_row = t / 128 * 64, warp_col = t / 32 % 4 * 32;
    int top = blockIdx.y * 128, left = blockIdx.x * 128;
    auto fetch = [&](int stage, int k0) {
#pragma unroll
        for (int pass = 0; pass < 2; ++pass) {
            int i = t + pass * 256;
            copy_16_bytes_async(&a_tile[stage][i / 4][i % 4 * 8], &a[(top + i / 4) * k + k0 + i % 4 * 8]);
            copy_16_bytes_async(&b_tile[stage][i / 16][i % 16 * 8], &b[(k0 + i / 16) * n + left + i % 16 * 8]);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
    float sum[4][4][4] = {};
    fetch(0, 0);
    for (int k0 = 0, stage = 0; k0 < k; k0 += 32, stage ^= 1) {
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncthreads();
        if (k0 + 32 < k) fetch(stage ^ 1, k0 + 32);
#pragma unroll
        for (int step = 0; step < 32; step += 16) {
            unsigned x[4][4], y[2][4];
#pragma unroll
            for (int i = 0; i < 4; ++i)
                load_matrices(x[i], &a_tile[stage][warp_row + i * 16 + lane % 16][step + lane / 16 * 8]);
#pragma unroll
            for (int j = 0; j < 2; ++j)
                load_matrices_transposed(y[j], &b_tile[stage][step + lane % 16][warp_col + j * 16 + lane / 16 * 8]);
#pragma unroll
            for (int i = 0; i < 4; ++i)
#pragma unroll
                for (int j = 0; j < 4; ++j) mma_bf16(sum[i][j], x[i], y[j / 2][j % 2 * 2], y[j / 2][j % 2 * 2 + 1]);
        }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            float* corner = &c[(top + warp_row + i * 16 + lane / 4) * n + left + warp_col + j * 8 + lane % 4 * 2];
            *(float2*)corner = make_float2(sum[i][j][0], sum[i][j][1]);
            *(float2*)(corner + 8 * n) = make_float2(sum[i][j][2], sum[i][j][3]);
        }
}

// A warp multiplies one row of int8 weights, with one scale for every 128, by an int8 vector.
extern "C" __global__ void gemv_int8(__half* __restrict__ y, const int4* __restrict__ weights,
                                     const __half* __restrict__ scales, const int4* __restrict__ x, int cols) {
    int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    int vectors = cols / 16;
    float sum = 0.0f;
#pragma unroll 4
    for (int i = lane; i < vectors; i += 32) {
        int4 w = weights[(size_t)row * vectors + i], v = x[i];
        int dot = __dp4a(w.x, v.x, __dp4a(w.y, v.y, __dp4a(w.z, v.z, __dp4a(w.w, v.w, 0))));
        sum += dot * __half2float(scales[row * (cols / 128) + i / 8]);
    }
    for (int mask = 16; mask > 0; mask /= 2) sum += __shfl_xor_sync(0xffffffff, sum, mask);
    if (lane == 0) y[row] = __float2half(sum);
}

// C = L B, where L is lower triangular, so the lower blocks do more work. n is a multiple of 16.
extern "C" __global__ void triangular_matmul_fp64(double* c, const double* l, const double* b, int n) {
    __shared__ double l_tile[16][16], b_tile[16][16];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
    double sum = 0.0;
    for (int k0 = 0; k0 <= blockIdx.y * 16; k0 += 16) {
        l_tile[y][x] = k0 + x <= row ? l[row * n + k0 + x] : 0.0;
        b_tile[y][x] = b[(k0 + y) * n + col];
        __syncthreads();
        for (int i = 0; i < 16; ++i) sum += l_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    c[row * n + col] = sum;
}
