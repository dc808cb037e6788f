// Optimisers, layout changes, row reductions, stencils and sparse products.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void adam_step(float2* __restrict__ weights, float2* __restrict__ momentum,
                                     float2* __restrict__ variance, const __nv_bfloat162* __restrict__ gradient,
                                     float rate, int pairs) {
    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t p = (size_t)blockIdx.x * blockDim.x + threadIdx.x; p < pairs; p += stride) {
        float2 g = __bfloat1622float2(gradient[p]), w = weights[p], m = momentum[p], v = variance[p];
        auto update = [rate](float& w, float& m, float& v, float g) {
            m = 0.9f * m + 0.1f * g;
            v = 0.999f * v + 0.001f * g * g;
            w -= rate * m / (sqrtf(v) + 1e-8f);
        };
        update(w.x, m.x, v.x, g.x);
        update(w.y, m.y, v.y, g.y);
        weights[p] = w;
        momentum[p] = m;
        variance[p] = v;
    }
}

extern "C" __global__ void distance_to_query(double* distances, const double* points, const double* query,
                                             int dimensions, int count) {
    int point = threadIdx.x + blockDim.x * blockIdx.x;
    if (point < count) {
        double total = 0;
        for (int d = 0; d < dimensions; d++) {
            double difference = points[(size_t)point * dimensions + d] - query[d];
            total += difference * difference;
        }
        distances[point] = total;
    }
}

// NCHW to NHWC in tiles of 64 x 64, with blocks of 64 x 4 threads and one image for each blockIdx.z.
extern "C" __global__ void channels_last(__half* dst, const __half* src, int channels, int pixels) {
    __shared__ __half staged[64][64];
    size_t image = (size_t)blockIdx.z * channels * pixels;
    int p0 = blockIdx.x * 64, c0 = blockIdx.y * 64;
    for (int c = threadIdx.y; c < 64; c += blockDim.y)
        if (c0 + c < channels && p0 + threadIdx.x < pixels)
            staged[c][threadIdx.x] = src[image + (c0 + c) * pixels + p0 + threadIdx.x];
    __syncthreads();
    for (int p = threadIdx.y; p < 64; p += blockDim.y)
        if (p0 + p < pixels && c0 + threadIdx.x < channels)
            dst[image + (p0 + p) * channels + c0 + threadIdx.x] = staged[threadIdx.x][p];
}

struct Best {
    float value;
    int index;

    __device__ void offer(float v, int i) {
        if (v > value || (v == value && i < index)) value = v, index = i;
    }

    __device__ void reduce_in_warp() {
        for (int d = 16; d; d >>= 1) {
            float v = __shfl_down_sync(~0u, value, d);
            int i = __shfl_down_sync(~0u, index, d);
            offer(v, i);
        }
    }
};

extern "C" __global__ void argmax_rows(int* winners, const float4* __restrict__ logits, int quads) {
    __shared__ Best of_warp[32];
    const float4* row = logits + (size_t)blockIdx.x * quads;
    Best best{-3e38f, 0};
    for (int q = threadIdx.x; q < quads; q += blockDim.x) {
        float4 v = row[q];
        best.offer(v.x, 4 * q);
        best.offer(v.y, 4 * q + 1);
        best.offer(v.z, 4 * q + 2);
        best.offer(v.w, 4 * q + 3);
    }
    best.reduce_in_warp();
    if ((threadIdx.x & 31) == 0) of_warp[threadIdx.x >> 5] = best;
    __syncthreads();
    if (threadIdx.x < 32) {
        if (threadIdx.x < blockDim.x >> 5) best = of_warp[threadIdx.x];
        best.reduce_in_warp();
        if (threadIdx.x == 0) winners[blockIdx.x] = best.index;
    }
}

// A warp takes one query, which sees only the keys up to its own position.
extern "C" __global__ void causal_softmax(__nv_bfloat16* weights, const __nv_bfloat16* scores, int length) {
    int query = blockIdx.x * blockDim.y + threadIdx.y;
    if (query >= length) return;
    size_t row = ((size_t)blockIdx.y * length + query) * length;
    float peak = -1e30f, mass = 0;
    for (int key = threadIdx.x; key <= query; key += 32) {
        float s = __bfloat162float(scores[row + key]), higher = fmaxf(peak, s);
        mass = mass * __expf(peak - higher) + __expf(s - higher);
        peak = higher;
    }
    for (int d = 1; d < 32; d *= 2) {
        float other_peak = __shfl_xor_sync(~0u, peak, d), other_mass = __shfl_xor_sync(~0u, mass, d);
        float higher = fmaxf(peak, other_peak);
        mass = mass * __expf(peak - higher) + other_mass * __expf(other_peak - higher);
        peak = higher;
    }
    for (int key = threadIdx.x; key < length; key += 32) {
        float w = key <= query ? __fdividef(__expf(__bfloat162float(scores[row + key]) - peak), mass) : 0.0f;
        weights[row + key] = __float2bfloat16(w);
    }
}

__constant__ float SECOND_DERIVATIVE[5] = {-205.0f / 72, 8.0f / 5, -1.0f / 5, 8.0f / 315, -1.0f / 560};

// A thread walks down 32 rows with its column's neighbours in registers. The edges are periodic.
extern "C" __global__ void wave_step(float* __restrict__ next, const float* __restrict__ now,
                                     const float* __restrict__ before, float courant, int height, int width) {
    __shared__ float line[128 + 8];
    int t = threadIdx.x, x = blockIdx.x * 128 + t, y0 = blockIdx.y * 32;
    float column[9];
    for (int r = 1; r < 9; r++) column[r] = now[(y0 + r - 5 + height) % height * width + x];
    for (int y = y0; y < min(y0 + 32, height); y++) {
        for (int r = 0; r < 8; r++) column[r] = column[r + 1];
        column[8] = now[(y + 4) % height * width + x];
        line[t + 4] = column[4];
        if (t < 4) {
            line[t] = now[y * width + (x - 4 + width) % width];
            line[t + 132] = now[y * width + (x + 128) % width];
        }
        __syncthreads();
        float laplacian = 2 * SECOND_DERIVATIVE[0] * column[4];
        for (int r = 1; r <= 4; r++)
            laplacian += SECOND_DERIVATIVE[r] * (column[4 - r] + column[4 + r] + line[t + 4 - r] + line[t + 4 + r]);
        next[y * width + x] = 2 * column[4] - before[y * width + x] + courant * laplacian;
        __syncthreads();
    }
}

// ELLPACK, stored by columns. A negative index ends a row.
extern "C" __global__ void spmv_ell(double* __restrict__ y, const int* __restrict__ indices,
                                    const double* __restrict__ entries, const double* __restrict__ x, int slots,
                                    int rows) {
    int r = threadIdx.x + blockDim.x * blockIdx.x;
    if (r >= rows) return;
    double total = 0;
    for (int s = 0; s < slots; s++) {
        int c = indices[s * rows + r];
        if (c < 0) break;
        total = fma(entries[s * rows + r], x[c], total);
    }
    y[r] = total;
}
