// Kernels whose threads cooperate: reductions, scans, norms, histograms, atomics and sorts.
#include <cuda_fp16.h>

constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ float warp_sum(float value) {
    for (int mask = 16; mask > 0; mask >>= 1) value += __shfl_xor_sync(ALL_LANES, value, mask);
    return value;
}

__device__ float block_sum(float value) {
    __shared__ float partial[32];
    int lane = threadIdx.x % 32;
    value = warp_sum(value);
    if (lane == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < blockDim.x / 32 ? partial[lane] : 0.0f;
    __syncthreads();  // The next call writes the same words.
    return warp_sum(value);
}

extern "C" __global__ void sum_interleaved(float* sums, const float* in, int n) {
    extern __shared__ float values[];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    values[t] = i < n ? in[i] : 0.0f;
    __syncthreads();
    for (unsigned stride = 1; stride < blockDim.x; stride *= 2) {
        if (t % (2 * stride) == 0) values[t] += values[t + stride];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = values[0];
}

extern "C" __global__ void sum_shuffle(float* sums, const float4* __restrict__ in, int vectors) {
    float sum = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x) {
        float4 v = in[i];
        sum += (v.x + v.y) + (v.z + v.w);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// The first pass of an inclusive scan: 256 threads scan 1024 values and store their total.
extern "C" __global__ void scan_tiles(int4* __restrict__ out, int* totals, const int4* __restrict__ in) {
    __shared__ int warp_totals[8];
    int i = blockIdx.x * 256 + threadIdx.x, lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    int4 v = in[i];
    v.y += v.x;
    v.z += v.y;
    v.w += v.z;
    int running = v.w;
#pragma unroll
    for (int distance = 1; distance < 32; distance <<= 1) {
        int below = __shfl_up_sync(ALL_LANES, running, distance);
        if (lane >= distance) running += below;
    }
    if (lane == 31) warp_totals[warp] = running;
    __syncthreads();
    int before = running - v.w + __reduce_add_sync(ALL_LANES, lane < warp ? warp_totals[lane] : 0);
    out[i] = make_int4(v.x + before, v.y + before, v.z + before, v.w + before);
    if (threadIdx.x == 255) totals[blockIdx.x] = v.w + before;
}

struct alignas(16) Half8 {
    __half2 pair[4];
};

// A block normalises one row, and each thread keeps its eight values in registers.
extern "C" __global__ void layer_norm_half(Half8* __restrict__ out, const Half8* __restrict__ in,
                                           const Half8* __restrict__ gain, const Half8* __restrict__ bias,
                                           float epsilon) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float width = 8.0f * blockDim.x;
    Half8 x = in[i];
    float2 v[4];
    float sum = 0.0f, squares = 0.0f;
    for (int k = 0; k < 4; ++k) {
        v[k] = __half22float2(x.pair[k]);
        sum += v[k].x + v[k].y;
    }
    float mean = block_sum(sum) / width;
    for (int k = 0; k < 4; ++k) {
        v[k].x -= mean;
        v[k].y -= mean;
        squares += v[k].x * v[k].x + v[k].y * v[k].y;
    }
    float scale = rsqrtf(block_sum(squares) / width + epsilon);
    Half8 g = gain[threadIdx.x], b = bias[threadIdx.x];
    for (int k = 0; k < 4; ++k)
        x.pair[k] = __hfma2(__floats2half2_rn(v[k].x * scale, v[k].y * scale), g.pair[k], b.pair[k]);
    out[i] = x;
}

extern "C" __global__ void histogram_global(unsigned* bins, const unsigned char* bytes, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&bins[bytes[i]], 1u);
}

// Each block stores its own 256 counts, for a second pass to add up.
extern "C" __global__ void histogram_shared(unsigned* bins, const uint4* __restrict__ bytes, int vectors) {
    __shared__ unsigned counts[256];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < vectors; i += gridDim.x * 256) {
        uint4 v = bytes[i];
        unsigned words[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (int k = 0; k < 16; ++k) atomicAdd(&counts[(words[k / 4] >> (8 * (k % 4))) & 255], 1u);
    }
    __syncthreads();
    bins[blockIdx.x * 256 + threadIdx.x] = counts[threadIdx.x];
}

// The queue is a ring, so that repeated launches stay in bounds without a reset of the tail.
extern "C" __global__ void enqueue_above(float* queue, unsigned* tail, const float* in, float threshold, int n,
                                         int capacity) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x & 31;
    float value = i < n ? in[i] : threshold;
    bool keep = value > threshold;
    unsigned keepers = __ballot_sync(ALL_LANES, keep);
    if (keepers == 0) return;
    int leader = __ffs(keepers) - 1;
    unsigned first = 0;
    if (lane == leader) first = atomicAdd(tail, __popc(keepers));
    first = __shfl_sync(ALL_LANES, first, leader);
    if (keep) queue[(first + __popc(keepers & ((1u << lane) - 1))) % capacity] = value;
}

extern "C" __global__ void group_statistics(float* sums, int* largest, unsigned long long* squares, const int* groups,
                                            const int* values, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int group = groups[i], value = values[i];
        atomicAdd(&sums[group], (float)value);
        atomicMax(&largest[group], value);
        atomicAdd(&squares[group], (unsigned long long)((long long)value * value));
    }
}

// 512 threads sort 1024 keys.
extern "C" __global__ void bitonic_tiles(unsigned* out, const unsigned* in) {
    __shared__ unsigned keys[1024];
    int t = threadIdx.x, start = blockIdx.x * 1024;
    keys[t] = in[start + t];
    keys[t + 512] = in[start + t + 512];
    for (int size = 2; size <= 1024; size <<= 1) {
        for (int stride = size / 2; stride > 0; stride >>= 1) {
            __syncthreads();
            int low = 2 * t - (t & (stride - 1));
            unsigned a = keys[low], b = keys[low + stride];
            bool ascending = (low & size) == 0;
            keys[low] = ascending ? min(a, b) : max(a, b);
            keys[low + stride] = ascending ? max(a, b) : min(a, b);
        }
    }
    __syncthreads();
    out[start + t] = keys[t];
    out[start + t + 512] = keys[t + 512];
}

// The median of each pixel over at most 32 frames, by insertion sort.
extern "C" __global__ void median_of_frames(float* out, const float* in, int frames, int pixels) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    float sorted[32];
    for (int frame = 0; frame < frames; ++frame) {
        float value = in[frame * pixels + pixel];
        int j = frame;
        for (; j > 0 && sorted[j - 1] > value; --j) sorted[j] = sorted[j - 1];
        sorted[j] = value;
    }
    out[pixel] = sorted[frames / 2];
}
