// Deep-learning operators that use no tensor core.

using bf16 = unsigned short;
using u64 = unsigned long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

__device__ __forceinline__ void widen(float* to, unsigned pair) {
  to[0] = __uint_as_float(pair << 16);
  to[1] = __uint_as_float(pair & 0xffff0000u);
}

__device__ __forceinline__ void load_eight(float* to, const bf16* from) {
  const uint4 pairs = *reinterpret_cast<const uint4*>(from);
  widen(to, pairs.x);
  widen(to + 2, pairs.y);
  widen(to + 4, pairs.z);
  widen(to + 6, pairs.w);
}

__device__ __forceinline__ unsigned narrow(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// The gradients of a batch norm's gain and bias, for NCHW. A block has one channel.
extern "C" __global__ void __launch_bounds__(512)
    batch_norm_gradients(const float* x, const float* gradients, const float* means, const float* inverse_deviations,
                         float* out, int images, int pixels) {
  __shared__ float of_warps[2][16];
  const float mean = means[blockIdx.x];
  float gain = 0, bias = 0;
  for (int image = 0; image < images; ++image)
    for (int pixel = threadIdx.x; pixel < pixels; pixel += 512) {
      const int place = (image * gridDim.x + blockIdx.x) * pixels + pixel;
      gain += gradients[place] * (x[place] - mean);
      bias += gradients[place];
    }
  for (int offset = 16; offset > 0; offset /= 2) {
    gain += __shfl_down_sync(FULL_MASK, gain, offset);
    bias += __shfl_down_sync(FULL_MASK, bias, offset);
  }
  if (threadIdx.x % 32 == 0) {
    of_warps[0][threadIdx.x / 32] = gain * inverse_deviations[blockIdx.x];
    of_warps[1][threadIdx.x / 32] = bias;
  }
  __syncthreads();
  if (threadIdx.x < 2) {
    float sum = 0;
    for (int warp = 0; warp < 16; ++warp) sum += of_warps[threadIdx.x][warp];
    out[threadIdx.x * gridDim.x + blockIdx.x] = sum;
  }
}

// Bilinear resizing of square planes, with a thread for each output.
extern "C" __global__ void upsample_bilinear(const float* x, float* out, int side, int new_side, float ratio) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float across = fmaxf((i % new_side + 0.5f) * ratio - 0.5f, 0);
  const float down = fmaxf((i / new_side % new_side + 0.5f) * ratio - 0.5f, 0);
  const int left = across, top = down, right = min(left + 1, side - 1), bottom = min(top + 1, side - 1);
  const float u = across - left, v = down - top;
  x += i / (new_side * new_side) * side * side;
  out[i] = (1 - v) * ((1 - u) * x[top * side + left] + u * x[top * side + right]) +
           v * ((1 - u) * x[bottom * side + left] + u * x[bottom * side + right]);
}

// Quantises BF16 weights to 4-bit NormalFloat, with a scale for every 64. A thread has eight weights.
extern "C" __global__ void __launch_bounds__(256)
    quantise_nf4(const bf16* __restrict__ weights, const float* __restrict__ thresholds, unsigned* __restrict__ codes,
                 float* __restrict__ scales) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  float values[8], largest = 0;
  load_eight(values, weights + i * 8);
#pragma unroll
  for (int j = 0; j < 8; ++j) largest = fmaxf(largest, fabsf(values[j]));
  for (int offset = 1; offset < 8; offset *= 2) largest = fmaxf(largest, __shfl_xor_sync(FULL_MASK, largest, offset));
  unsigned packed = 0;
#pragma unroll
  for (int level = 0; level < 15; ++level) {
    const float threshold = thresholds[level] * largest;
#pragma unroll
    for (int j = 0; j < 8; ++j)
      if (values[j] > threshold) packed += 1u << 4 * j;
  }
  codes[i] = packed;
  if (i % 8 == 0) scales[i / 8] = largest;
}

// The k-th largest logit of each row, for top-k sampling, by radix selection a byte at a time.
extern "C" __global__ void __launch_bounds__(512) top_k_threshold(const float* logits, float* out, int length, int k) {
  __shared__ int counts[256], digit, remaining;
  logits += blockIdx.x * length;
  unsigned prefix = 0, known = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < 256) counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < length; i += 512) {
      const unsigned bits = __float_as_uint(logits[i]), key = bits >> 31 ? ~bits : bits | 0x80000000u;
      if ((key & known) == prefix) atomicAdd(&counts[key >> shift & 255], 1);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      int bin = 255;
      for (; bin > 0 && counts[bin] < k; --bin) k -= counts[bin];
      digit = bin;
      remaining = k;
    }
    __syncthreads();
    prefix |= unsigned(digit) << shift;
    known |= 255u << shift;
    k = remaining;
  }
  if (threadIdx.x == 0) out[blockIdx.x] = __uint_as_float(prefix >> 31 ? prefix & 0x7fffffffu : ~prefix);
}

// The mask of non-maximum suppression: a bit for each later box whose intersection over union exceeds a limit.
// The tiles below the diagonal are filled too, though nothing will read them.
extern "C" __global__ void __launch_bounds__(64) suppression_mask(const float* boxes, u64* mask, float limit) {
  __shared__ float4 others[64];
  const int row = blockIdx.y * 64 + threadIdx.x;
  others[threadIdx.x] = reinterpret_cast<const float4*>(boxes)[blockIdx.x * 64 + threadIdx.x];
  __syncthreads();
  const float4 own = reinterpret_cast<const float4*>(boxes)[row];
  const float area = (own.z - own.x) * (own.w - own.y);
  u64 bits = 0;
  for (int j = blockIdx.x == blockIdx.y ? threadIdx.x + 1 : 0; j < 64; ++j) {
    const float4 other = others[j];
    const float width = fmaxf(fminf(own.z, other.z) - fmaxf(own.x, other.x), 0);
    const float height = fmaxf(fminf(own.w, other.w) - fmaxf(own.y, other.y), 0);
    const float both = width * height, either = area + (other.z - other.x) * (other.w - other.y) - both;
    if (both > limit * either) bits |= u64(1) << j;
  }
  mask[row * gridDim.x + blockIdx.x] = bits;
}

// Merges attention outputs over four splits of the keys, by their log-sum-exps. A warp has a head of 128.
extern "C" __global__ void __launch_bounds__(256)
    merge_attention_splits(const float* __restrict__ partial, const float* __restrict__ log_sums,
                           bf16* __restrict__ out, int rows) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  float logs[4], largest = -3e38f, total = 0;
#pragma unroll
  for (int split = 0; split < 4; ++split) largest = fmaxf(largest, logs[split] = log_sums[split * rows + i / 32]);
  float4 sum = {};
#pragma unroll
  for (int split = 0; split < 4; ++split) {
    const float weight = __expf(logs[split] - largest);
    const float4 four = reinterpret_cast<const float4*>(partial)[split * rows * 32 + i];
    total += weight;
    sum = make_float4(sum.x + weight * four.x, sum.y + weight * four.y, sum.z + weight * four.z,
                      sum.w + weight * four.w);
  }
  const float inverse = 1 / total;
  reinterpret_cast<uint2*>(out)[i] =
      make_uint2(narrow(sum.x * inverse, sum.y * inverse), narrow(sum.z * inverse, sum.w * inverse));
}

// The causal convolution of a state-space model, with four taps and a SiLU. A block has one channel of one sequence.
extern "C" __global__ void __launch_bounds__(256)
    causal_conv1d(const bf16* __restrict__ x, const float* __restrict__ weights, const float* __restrict__ biases,
                  bf16* __restrict__ out) {
  const int first = ((blockIdx.y * gridDim.x + blockIdx.x) * 256 + threadIdx.x) * 8;
  const float4 taps = reinterpret_cast<const float4*>(weights)[blockIdx.x];
  float window[12], y[8];
  const uint2 earlier = threadIdx.x ? *reinterpret_cast<const uint2*>(x + first - 4) : make_uint2(0, 0);
  widen(window, earlier.x);
  widen(window + 2, earlier.y);
  load_eight(window + 4, x + first);
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const float sum = biases[blockIdx.x] + taps.x * window[j + 1] + taps.y * window[j + 2] + taps.z * window[j + 3] +
                      taps.w * window[j + 4];
    y[j] = __fdividef(sum, 1 + __expf(-sum));
  }
  *reinterpret_cast<uint4*>(out + first) =
      make_uint4(narrow(y[0], y[1]), narrow(y[2], y[3]), narrow(y[4], y[5]), narrow(y[6], y[7]));
}

// The input transform of a Winograd convolution F(2 x 2, 3 x 3), on padded planes. A thread has a 4 x 4 tile.
extern "C" __global__ void winograd_input(const float* __restrict__ x, float* __restrict__ out, int tiles_across) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, tiles = gridDim.x * blockDim.x, side = 2 * tiles_across + 2;
  const int plane = i / (tiles_across * tiles_across), row = i / tiles_across % tiles_across;
  x += (plane * side + 2 * row) * side + 2 * (i % tiles_across);
  float t[4][4];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float a = x[j], b = x[side + j], c = x[2 * side + j], d = x[3 * side + j];
    t[0][j] = a - c;
    t[1][j] = b + c;
    t[2][j] = c - b;
    t[3][j] = b - d;
  }
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    out[(4 * j) * tiles + i] = t[j][0] - t[j][2];
    out[(4 * j + 1) * tiles + i] = t[j][1] + t[j][2];
    out[(4 * j + 2) * tiles + i] = t[j][2] - t[j][1];
    out[(4 * j + 3) * tiles + i] = t[j][1] - t[j][3];
  }
}
