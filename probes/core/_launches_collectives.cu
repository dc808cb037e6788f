// Reductions, scans, softmax and norms, histograms and sorting.

using bf16 = unsigned short;
using fp16 = unsigned short;
constexpr unsigned FULL_MASK = 0xffffffffu;
constexpr float LOWEST = -3.4e38f;

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_xor_sync(FULL_MASK, value, offset);
  return value;
}

__device__ __forceinline__ float block_sum(float value) {
  __shared__ float warp_sums[32];
  const int lane = threadIdx.x % 32;
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / 32 ? warp_sums[lane] : 0.0f);
}

// The first pass of a dot product: a grid-stride loop of 16-byte loads, and then shuffles.
extern "C" __global__ void dot_product(const float* __restrict__ x, const float* __restrict__ y,
                                       float* __restrict__ partial_sums, int count) {
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count / 4; i += gridDim.x * blockDim.x) {
    const float4 a = reinterpret_cast<const float4*>(x)[i], b = reinterpret_cast<const float4*>(y)[i];
    sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = sum;
}

// The textbook tree reduction in shared memory, with a barrier at every level.
extern "C" __global__ void tree_sum(const int* values, int* partial_sums, int count) {
  extern __shared__ int tree[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  tree[threadIdx.x] = i < count ? values[i] : 0;
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    if (threadIdx.x < stride) tree[threadIdx.x] += tree[threadIdx.x + stride];
    __syncthreads();
  }
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = tree[0];
}

__device__ __forceinline__ void warp_argmax(float& best, int& index) {
#pragma unroll
  for (int offset = 16; offset > 0; offset /= 2) {
    const float other = __shfl_xor_sync(FULL_MASK, best, offset);
    const int other_index = __shfl_xor_sync(FULL_MASK, index, offset);
    if (other > best || (other == best && other_index < index)) {
      best = other;
      index = other_index;
    }
  }
}

// Greedy decoding: one block of 1024 threads finds the largest logit of each sequence.
extern "C" __global__ void argmax_logits(const float* __restrict__ logits, int* __restrict__ tokens, int vocabulary) {
  __shared__ float warp_best[32];
  __shared__ int warp_index[32];
  const float* row = logits + size_t(blockIdx.x) * vocabulary;
  float best = LOWEST;
  int index = 0;
  for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) {
    if (row[i] > best) {
      best = row[i];
      index = i;
    }
  }
  warp_argmax(best, index);
  if (threadIdx.x % 32 == 0) {
    warp_best[threadIdx.x / 32] = best;
    warp_index[threadIdx.x / 32] = index;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  best = warp_best[threadIdx.x];
  index = warp_index[threadIdx.x];
  warp_argmax(best, index);
  if (threadIdx.x == 0) tokens[blockIdx.x] = index;
}

template <bool PADDED>
__device__ __forceinline__ void scan_tile(const int* in, int* out) {
  constexpr int THREADS = 128, ITEMS = 32, TILE = THREADS * ITEMS;
  __shared__ int tile[TILE + (PADDED ? TILE / 32 : 0)];
  __shared__ int warp_totals[THREADS / 32];
  constexpr int PITCH = ITEMS + PADDED;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first = blockIdx.x * TILE + threadIdx.x;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) tile[(i * THREADS / 32 + warp) * PITCH + lane] = in[first + i * THREADS];
  __syncthreads();
  int items[ITEMS], total = 0;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) items[i] = total += tile[threadIdx.x * PITCH + i];
  int inclusive = total;
#pragma unroll
  for (int offset = 1; offset < 32; offset *= 2) {
    const int earlier = __shfl_up_sync(FULL_MASK, inclusive, offset);
    if (lane >= offset) inclusive += earlier;
  }
  if (lane == 31) warp_totals[warp] = inclusive;
  __syncthreads();
  int prefix = inclusive - total;
  for (int i = 0; i < warp; ++i) prefix += warp_totals[i];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) tile[threadIdx.x * PITCH + i] = prefix + items[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) out[first + i * THREADS] = tile[(i * THREADS / 32 + warp) * PITCH + lane];
}

// An inclusive scan of each tile of 4096 items. Shared memory turns the striped arrangement into a blocked one.
extern "C" __global__ void scan_unpadded(const int* in, int* out) { scan_tile<false>(in, out); }

// The same scan, with a word of padding after each thread's items.
extern "C" __global__ void scan_padded(const int* in, int* out) { scan_tile<true>(in, out); }

// The gated linear recurrence of a recurrent layer. Each thread scans one channel through time.
extern "C" __global__ void linear_recurrence(const float* __restrict__ gates, const float* __restrict__ inputs,
                                             float* __restrict__ states, int steps, int channels) {
  size_t at = size_t(blockIdx.y) * steps * channels + blockIdx.x * blockDim.x + threadIdx.x;
  float state = 0;
#pragma unroll 8
  for (int step = 0; step < steps; ++step, at += channels) {
    state = gates[at] * state + inputs[at];
    states[at] = state;
  }
}

// Layer normalisation with one block per row, which dynamic shared memory keeps between the passes.
extern "C" __global__ void layer_norm(const float* __restrict__ in, const float* __restrict__ gain,
                                      const float* __restrict__ bias, float* __restrict__ out, int width) {
  extern __shared__ float cached_row[];
  const size_t first = size_t(blockIdx.x) * width;
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += cached_row[i] = in[first + i];
  const float mean = block_sum(sum) / width;
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += (cached_row[i] - mean) * (cached_row[i] - mean);
  const float scale = rsqrtf(block_sum(squares) / width + 1e-5f);
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    out[first + i] = (cached_row[i] - mean) * scale * gain[i] + bias[i];
}

// A causal softmax of FP16 attention scores. Each warp holds one row of 1024 in registers.
extern "C" __global__ void causal_softmax(const fp16* __restrict__ scores, fp16* __restrict__ out, float scale) {
  constexpr int WIDTH = 1024, ITEMS = WIDTH / 32;
  const int row = blockIdx.x * blockDim.y + threadIdx.y, last_visible = row % WIDTH;
  const size_t first = size_t(row) * WIDTH + threadIdx.x;
  float values[ITEMS], largest = LOWEST;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const bool visible = i * 32 + threadIdx.x <= last_visible;
    const fp16 score = visible ? scores[first + i * 32] : fp16(0xfc00);  // minus infinity
    asm("cvt.f32.f16 %0, %1;" : "=f"(values[i]) : "h"(score));
    values[i] *= scale;
    largest = fmaxf(largest, values[i]);
  }
#pragma unroll
  for (int offset = 16; offset > 0; offset /= 2) largest = fmaxf(largest, __shfl_xor_sync(FULL_MASK, largest, offset));
  float sum = 0;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) sum += values[i] = expf(values[i] - largest);
  const float inverse = 1.0f / warp_sum(sum);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    fp16 probability;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(probability) : "f"(values[i] * inverse));
    out[first + i * 32] = probability;
  }
}

__device__ __forceinline__ float4 load_four_bf16(const bf16* from) {
  const uint2 bits = *reinterpret_cast<const uint2*>(from);
  return make_float4(__uint_as_float(bits.x << 16), __uint_as_float(bits.x & 0xffff0000u),
                     __uint_as_float(bits.y << 16), __uint_as_float(bits.y & 0xffff0000u));
}

// Attention for one new token, with one block per head. Each of 16 warps keeps an online softmax of its keys.
extern "C" __global__ void decode_attention(const bf16* __restrict__ queries, const bf16* __restrict__ keys,
                                            const bf16* __restrict__ values, float* __restrict__ out, int length,
                                            float scale) {
  constexpr int HEAD = 128, WARPS = 16;
  __shared__ float warp_largest[WARPS], warp_weights[WARPS];
  __shared__ __align__(16) float warp_outputs[WARPS][HEAD];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const float4 query = load_four_bf16(queries + blockIdx.x * HEAD + 4 * lane);
  float largest = LOWEST, weights = 0;
  float4 sum = make_float4(0, 0, 0, 0);
  for (int token = warp; token < length; token += WARPS) {
    const size_t at = (size_t(blockIdx.x) * length + token) * HEAD + 4 * lane;
    const float4 key = load_four_bf16(keys + at), value = load_four_bf16(values + at);
    const float score = scale * warp_sum(query.x * key.x + query.y * key.y + query.z * key.z + query.w * key.w);
    const float new_largest = fmaxf(largest, score);
    const float decay = __expf(largest - new_largest), weight = __expf(score - new_largest);
    sum = make_float4(sum.x * decay + weight * value.x, sum.y * decay + weight * value.y,
                      sum.z * decay + weight * value.z, sum.w * decay + weight * value.w);
    weights = weights * decay + weight;
    largest = new_largest;
  }
  reinterpret_cast<float4*>(warp_outputs[warp])[lane] = sum;
  if (lane == 0) {
    warp_largest[warp] = largest;
    warp_weights[warp] = weights;
  }
  __syncthreads();
  if (threadIdx.x >= HEAD) return;
  for (int i = 0; i < WARPS; ++i) largest = fmaxf(largest, warp_largest[i]);
  float numerator = 0, denominator = 0;
  for (int i = 0; i < WARPS; ++i) {
    const float decay = __expf(warp_largest[i] - largest);
    numerator += decay * warp_outputs[i][threadIdx.x];
    denominator += decay * warp_weights[i];
  }
  out[blockIdx.x * HEAD + threadIdx.x] = numerator / denominator;
}

// A histogram of bytes, privatised in shared memory. Each block stores its own 256 bins.
extern "C" __global__ void byte_histogram(const unsigned char* __restrict__ bytes, unsigned* __restrict__ partial_bins,
                                          int count) {
  __shared__ unsigned bins[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count / 4; i += gridDim.x * blockDim.x) {
    const uchar4 four = reinterpret_cast<const uchar4*>(bytes)[i];
    atomicAdd(&bins[four.x], 1);
    atomicAdd(&bins[four.y], 1);
    atomicAdd(&bins[four.z], 1);
    atomicAdd(&bins[four.w], 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x) partial_bins[blockIdx.x * 256 + i] = bins[i];
}

// Cloud-in-cell deposition by global atomics, on a periodic mesh whose size is a power of two.
extern "C" __global__ void deposit_charge(const float* __restrict__ positions, float* __restrict__ density,
                                          int* __restrict__ cells, int count, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float2 position = reinterpret_cast<const float2*>(positions)[i];
  const float x = floorf(position.x), y = floorf(position.y), dx = position.x - x, dy = position.y - y;
  const int left = int(x) & (size - 1), right = (left + 1) & (size - 1);
  const int top = int(y) & (size - 1), bottom = (top + 1) & (size - 1);
  atomicAdd(&density[top * size + left], (1 - dx) * (1 - dy));
  atomicAdd(&density[top * size + right], dx * (1 - dy));
  atomicAdd(&density[bottom * size + left], (1 - dx) * dy);
  atomicAdd(&density[bottom * size + right], dx * dy);
  cells[i] = top * size + left;
}

// A bitonic sort in shared memory of each segment of 1024 keys, which also gives their original places.
extern "C" __global__ void bitonic_argsort(const float* in, float* sorted, int* places) {
  constexpr int SEGMENT = 1024;
  __shared__ float keys[SEGMENT];
  __shared__ int indices[SEGMENT];
  const int first = blockIdx.x * SEGMENT;
  for (int i = threadIdx.x; i < SEGMENT; i += SEGMENT / 2) {
    keys[i] = in[first + i];
    indices[i] = i;
  }
  for (int size = 2; size <= SEGMENT; size *= 2) {
    for (int stride = size / 2; stride > 0; stride /= 2) {
      __syncthreads();
      const int low = 2 * threadIdx.x - (threadIdx.x & (stride - 1)), high = low + stride;
      const float low_key = keys[low], high_key = keys[high];
      if ((low_key > high_key) == ((low & size) == 0)) {
        const int index = indices[low];
        keys[low] = high_key;
        keys[high] = low_key;
        indices[low] = indices[high];
        indices[high] = index;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < SEGMENT; i += SEGMENT / 2) {
    sorted[first + i] = keys[i];
    places[first + i] = indices[i];
  }
}

// Merges two sorted arrays of `count` keys. Each thread searches for its place on the merge path and emits 7 keys.
extern "C" __global__ void merge_path(const int* __restrict__ a, const int* __restrict__ b, int* __restrict__ merged,
                                      int count) {
  constexpr int ITEMS = 7;
  const int diagonal = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS;
  if (diagonal >= 2 * count) return;
  int low = max(0, diagonal - count), high = min(diagonal, count);
  while (low < high) {
    const int middle = (low + high) / 2;
    if (a[middle] <= b[diagonal - 1 - middle]) low = middle + 1;
    else high = middle;
  }
  int i = low, j = diagonal - low;
  for (int at = diagonal; at < min(diagonal + ITEMS, 2 * count); ++at)
    merged[at] = j >= count || (i < count && a[i] <= b[j]) ? a[i++] : b[j++];
}
