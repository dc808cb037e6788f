// Dense and quantised products of row-major matrices.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

// Y = relu(X W^T + bias) for any sizes, with 16 x 16 threads and 4 x 4 outputs each.
extern "C" __global__ void linear_relu(float* y, const float* x, const float* w, const float* bias, int batch,
                                       int outputs, int inputs) {
    __shared__ float xs[64][17], ws[64][17];
    int tx = threadIdx.x, ty = threadIdx.y, b0 = blockIdx.y * 64, o0 = blockIdx.x * 64;
    float acc[4][4] = {};
    for (int i0 = 0; i0 < inputs; i0 += 16) {
        for (int part = 0; part < 4; part++) {
            int r = ty + 16 * part, i = i0 + tx;
            xs[r][tx] = b0 + r < batch && i < inputs ? x[(b0 + r) * inputs + i] : 0;
            ws[r][tx] = o0 + r < outputs && i < inputs ? w[(o0 + r) * inputs + i] : 0;
        }
        __syncthreads();
        for (int i = 0; i < 16; i++)
            for (int u = 0; u < 4; u++)
                for (int v = 0; v < 4; v++) acc[u][v] += xs[ty + 16 * u][i] * ws[tx + 16 * v][i];
        __syncthreads();
    }
    for (int u = 0; u < 4; u++)
        for (int v = 0; v < 4; v++) {
            int b = b0 + ty + 16 * u, o = o0 + tx + 16 * v;
            if (b < batch && o < outputs) y[b * outputs + o] = fmaxf(acc[u][v] + bias[o], 0);
        }
}

// Q K^T for heads of 64, in tiles of 64 x 64 on or below the diagonal. Each of four warps takes 16 queries.
extern "C" __global__ void attention_scores(__half2* scores, const uint4* q, const uint4* k, int length) {
    if (blockIdx.x > blockIdx.y) return;
    __shared__ uint4 qs[64 * 8], ks[64 * 8];
    unsigned q_base = __cvta_generic_to_shared(qs), k_base = __cvta_generic_to_shared(ks);
    auto swizzled = [](int row, int chunk) { return 16u * (row * 8 + (chunk ^ (row & 7))); };
    int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    size_t query0 = (size_t)blockIdx.z * length + blockIdx.y * 64, key0 = (size_t)blockIdx.z * length + blockIdx.x * 64;
    for (int i = threadIdx.x; i < 512; i += 128) {
        unsigned at = swizzled(i >> 3, i & 7);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(q_base + at), "l"(q + query0 * 8 + i)
                     : "memory");
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(k_base + at), "l"(k + key0 * 8 + i) : "memory");
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    float s[8][4] = {};
#pragma unroll
    for (int depth = 0; depth < 4; depth++) {
        unsigned a0, a1, a2, a3, b0, b1;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a0), "=r"(a1), "=r"(a2), "=r"(a3)
                     : "r"(q_base + swizzled(warp * 16 + (lane & 15), 2 * depth + (lane >> 4))));
#pragma unroll
        for (int n = 0; n < 8; n++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                         : "=r"(b0), "=r"(b1)
                         : "r"(k_base + swizzled(n * 8 + (lane & 7), 2 * depth + (lane >> 3 & 1))));
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
                         "{%0,%1,%2,%3};"
                         : "+f"(s[n][0]), "+f"(s[n][1]), "+f"(s[n][2]), "+f"(s[n][3])
                         : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
        }
    }
#pragma unroll
    for (int n = 0; n < 8; n++)
        for (int lower = 0; lower < 2; lower++) {
            size_t row = query0 + warp * 16 + lower * 8 + (lane >> 2);
            scores[row * (length / 2) + blockIdx.x * 32 + n * 4 + (lane & 3)] =
                __floats2half2_rn(0.125f * s[n][2 * lower], 0.125f * s[n][2 * lower + 1]);
        }
}

// X X^T in tiles of 64 x 64. The rows in shared memory are 128 bytes long, so a fragment's rows share their banks.
extern "C" __global__ void gram_wmma(float* gram, const uint4* x, int rows, int features) {
    namespace wmma = nvcuda::wmma;
    __shared__ __align__(32) __nv_bfloat16 upper[64 * 64], lower[64 * 64];
    int warp = threadIdx.x >> 5, chunks = features / 8;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc[4];
    for (auto& fragment : acc) wmma::fill_fragment(fragment, 0);
    for (int c0 = 0; c0 < chunks; c0 += 8) {
        for (int i = threadIdx.x; i < 512; i += 128) {
            reinterpret_cast<uint4*>(upper)[i] = x[(blockIdx.y * 64 + i / 8) * chunks + c0 + i % 8];
            reinterpret_cast<uint4*>(lower)[i] = x[(blockIdx.x * 64 + i / 8) * chunks + c0 + i % 8];
        }
        __syncthreads();
        for (int f = 0; f < 64; f += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, __nv_bfloat16, wmma::row_major> a;
            wmma::fragment<wmma::matrix_b, 16, 16, 16, __nv_bfloat16, wmma::col_major> b;
            wmma::load_matrix_sync(a, upper + warp * 16 * 64 + f, 64);
#pragma unroll
            for (int n = 0; n < 4; n++) {
                wmma::load_matrix_sync(b, lower + n * 16 * 64 + f, 64);
                wmma::mma_sync(acc[n], a, b, acc[n]);
            }
        }
        __syncthreads();
    }
    float* strip = gram + (blockIdx.y * 64 + warp * 16) * rows + blockIdx.x * 64;
#pragma unroll
    for (int n = 0; n < 4; n++) wmma::store_matrix_sync(strip + n * 16, acc[n], rows, wmma::mem_row_major);
}

__device__ float FP4_VALUES[16] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};

// Each warp takes a row of FP4 codes, eight to a word, with a scale for every 32.
extern "C" __global__ void gemv_fp4(float* y, const unsigned* __restrict__ codes,
                                    const __nv_bfloat16* __restrict__ scales, const uint4* __restrict__ x, int words) {
    __shared__ float decode[16];
    if (threadIdx.y == 0 && threadIdx.x < 16) decode[threadIdx.x] = FP4_VALUES[threadIdx.x];
    __syncthreads();
    size_t row = blockIdx.x * blockDim.y + threadIdx.y;
    float total = 0;
    for (int word = threadIdx.x; word < words; word += 32) {
        unsigned code = codes[row * words + word];
        uint4 packed = x[word];
        const __half2* pairs = reinterpret_cast<const __half2*>(&packed);
        float dot = 0;
        for (int p = 0; p < 4; p++, code >>= 8)
            dot += decode[code & 15] * __low2float(pairs[p]) + decode[code >> 4 & 15] * __high2float(pairs[p]);
        total += dot * __bfloat162float(scales[(row * words + word) / 4]);
    }
    for (int d = 16; d; d >>= 1) total += __shfl_down_sync(~0u, total, d);
    if (threadIdx.x == 0) y[row] = total;
}

// The square of one 8 x 8 matrix a thread, which does not fit the 64 registers that the launch bounds allow.
extern "C" __global__ void __launch_bounds__(1024, 1) square_small_matrices(double* out, const double* in, int count) {
    int item = threadIdx.x + blockDim.x * blockIdx.x;
    if (item >= count) return;
    double a[8][8];
#pragma unroll
    for (int e = 0; e < 64; e++) a[e / 8][e % 8] = in[e * count + item];
#pragma unroll
    for (int e = 0; e < 64; e++) {
        double total = 0;
#pragma unroll
        for (int i = 0; i < 8; i++) total += a[e / 8][i] * a[i][e % 8];
        out[e * count + item] = total;
    }
}
