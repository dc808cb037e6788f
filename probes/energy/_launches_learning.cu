// Machine-learning operators that use no tensor core.

using bf16 = unsigned short;
constexpr unsigned FULL_MASK = 0xffffffffu;

__device__ __forceinline__ float2 widen(unsigned pair) {
  return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u));
}

__device__ __forceinline__ unsigned narrow(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Rotary position embedding of BF16 heads of 128, whose halves are paired. A block has one token.
// A row of the table has 64 cosines and then 64 sines.
extern "C" __global__ void __launch_bounds__(256)
    rotary_embedding(const bf16* __restrict__ x, const int* __restrict__ positions, const float* __restrict__ table,
                     bf16* __restrict__ out, int heads) {
  const int column = threadIdx.x % 16 * 4;
  table += positions[blockIdx.x] * 128 + column;
  const float4 c = *reinterpret_cast<const float4*>(table), s = *reinterpret_cast<const float4*>(table + 64);
  for (int head = threadIdx.x / 16; head < heads; head += 16) {
    const int place = (blockIdx.x * heads + head) * 128 + column;
    const uint2 first = *reinterpret_cast<const uint2*>(x + place);
    const uint2 second = *reinterpret_cast<const uint2*>(x + place + 64);
    const float2 a = widen(first.x), b = widen(first.y), p = widen(second.x), q = widen(second.y);
    *reinterpret_cast<uint2*>(out + place) = make_uint2(narrow(a.x * c.x - p.x * s.x, a.y * c.y - p.y * s.y),
                                                        narrow(b.x * c.z - q.x * s.z, b.y * c.w - q.y * s.w));
    *reinterpret_cast<uint2*>(out + place + 64) = make_uint2(narrow(p.x * c.x + a.x * s.x, p.y * c.y + a.y * s.y),
                                                             narrow(q.x * c.z + b.x * s.z, q.y * c.w + b.y * s.w));
  }
}

// Dropout by Philox 4x32-10, and a residual connection. The mask is kept for the backward pass.
extern "C" __global__ void __launch_bounds__(256)
    dropout_residual(const float* __restrict__ x, const float* __restrict__ residual, float* __restrict__ out,
                     unsigned char* __restrict__ mask, unsigned seed, unsigned cutoff, float scale) {
  const unsigned i = blockIdx.x * 256 + threadIdx.x;
  const float4 value = reinterpret_cast<const float4*>(x)[i], skip = reinterpret_cast<const float4*>(residual)[i];
  uint4 bits = make_uint4(i, 0, 0, 0);
#pragma unroll
  for (unsigned round = 0; round < 10; ++round)
    bits = make_uint4(__umulhi(0xcd9e8d57u, bits.z) ^ bits.y ^ (seed + round * 0x9e3779b9u), 0xcd9e8d57u * bits.z,
                      __umulhi(0xd2511f53u, bits.x) ^ bits.w ^ (round * 0xbb67ae85u), 0xd2511f53u * bits.x);
  const uchar4 kept = make_uchar4(bits.x >= cutoff, bits.y >= cutoff, bits.z >= cutoff, bits.w >= cutoff);
  reinterpret_cast<uchar4*>(mask)[i] = kept;
  reinterpret_cast<float4*>(out)[i] =
      make_float4(skip.x + (kept.x ? scale : 0) * value.x, skip.y + (kept.y ? scale : 0) * value.y,
                  skip.z + (kept.z ? scale : 0) * value.z, skip.w + (kept.w ? scale : 0) * value.w);
}

// The forward variables of the CTC loss, as logarithms. A block has one utterance, and a thread has one state of its
// transcript, in which the blank, 0, comes between any two labels.
extern "C" __global__ void __launch_bounds__(256)
    ctc_forward(const float* __restrict__ log_probabilities, const int* __restrict__ labels,
                const int* __restrict__ frame_counts, float* __restrict__ alphas, int most_frames, int alphabet) {
  constexpr float IMPOSSIBLE = -1e30f;
  __shared__ float rows[2][256];
  const int state = threadIdx.x, frames = frame_counts[blockIdx.x];
  labels += blockIdx.x * 128;
  const int label = state % 2 ? labels[state / 2] : 0;
  const bool may_skip = state % 2 && state > 1 && labels[state / 2 - 1] != label;
  log_probabilities += blockIdx.x * most_frames * alphabet + label;
  alphas += blockIdx.x * most_frames * 256 + state;
  float alpha = state < 2 ? log_probabilities[0] : IMPOSSIBLE;
  alphas[0] = alpha;
  for (int frame = 1; frame < frames; ++frame) {
    const float emitted = log_probabilities[frame * alphabet];
    float* row = rows[frame % 2];
    row[state] = alpha;
    __syncthreads();
    const float step = state ? row[state - 1] : IMPOSSIBLE, skip = may_skip ? row[state - 2] : IMPOSSIBLE;
    const float largest = fmaxf(alpha, fmaxf(step, skip));
    alpha = largest + logf(expf(alpha - largest) + expf(step - largest) + expf(skip - largest)) + emitted;
    alphas[frame * 256] = alpha;
  }
}

// RoIAlign to 7 x 7 bins of 2 x 2 samples, from channels-last features. A block has one row of one region's bins,
// and a thread has one channel.
extern "C" __global__ void roi_align(const float* __restrict__ features, const float* __restrict__ boxes,
                                     float* __restrict__ out, int height, int width) {
  const int channels = blockDim.x;
  const float4 box = reinterpret_cast<const float4*>(boxes)[blockIdx.y];
  const float step_x = (box.z - box.x) / 14, step_y = (box.w - box.y) / 14;
  for (int bin = 0; bin < 7; ++bin) {
    float sum = 0;
#pragma unroll
    for (int sample = 0; sample < 4; ++sample) {
      const float x = fminf(fmaxf(box.x + (2 * bin + sample % 2 + 0.5f) * step_x, 0), width - 1);
      const float y = fminf(fmaxf(box.y + (2 * blockIdx.x + sample / 2 + 0.5f) * step_y, 0), height - 1);
      const int left = min(int(x), width - 2), top = min(int(y), height - 2);
      const float u = x - left, v = y - top;
      const float* upper = features + (top * width + left) * channels + threadIdx.x;
      const float* lower = upper + width * channels;
      sum += (1 - v) * ((1 - u) * upper[0] + u * upper[channels]) + v * ((1 - u) * lower[0] + u * lower[channels]);
    }
    out[((blockIdx.y * 7 + blockIdx.x) * 7 + bin) * channels + threadIdx.x] = sum / 4;
  }
}

// The scan of an inverted file with product quantisation. A vector is 32 codes, and its distance from a query is a sum
// from that query's tables. A block has one of the lists that a query probes.
extern "C" __global__ void __launch_bounds__(256)
    scan_pq_lists(const float* __restrict__ tables, const int* __restrict__ probed, const int* __restrict__ starts,
                  const unsigned char* __restrict__ codes, float* __restrict__ distances, int longest) {
  __shared__ __align__(16) float table[32][256];
  for (int i = threadIdx.x; i < 2048; i += 256)
    reinterpret_cast<float4*>(table)[i] = reinterpret_cast<const float4*>(tables)[blockIdx.y * 2048 + i];
  __syncthreads();
  const int probe = blockIdx.y * gridDim.x + blockIdx.x, list = probed[probe];
  const int first = starts[list], count = starts[list + 1] - first;
  for (int i = threadIdx.x; i < count; i += 256) {
    float sum = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 packed = reinterpret_cast<const uint4*>(codes)[2 * (first + i) + half];
      const unsigned words[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
      for (int j = 0; j < 16; ++j) sum += table[16 * half + j][words[j / 4] >> j % 4 * 8 & 255];
    }
    distances[probe * longest + i] = sum;
  }
}

// The margin of gradient-boosted trees of depth 6, each stored as a heap of 128 nodes with its root at 1.
// A node's value is its threshold, or a leaf's output. A thread has one row of 32 features.
extern "C" __global__ void __launch_bounds__(128)
    boosted_trees(const float* __restrict__ rows, const unsigned char* __restrict__ features,
                  const float* __restrict__ values, float* __restrict__ margins, int trees) {
  __shared__ float staged[128][33];
  for (int i = threadIdx.x; i < 128 * 32; i += 128) staged[i / 32][i % 32] = rows[blockIdx.x * 128 * 32 + i];
  __syncthreads();
  float margin = 0;
  for (int tree = 0; tree < trees; ++tree, features += 128, values += 128) {
    int node = 1;
#pragma unroll
    for (int depth = 0; depth < 6; ++depth) node = 2 * node + (staged[threadIdx.x][features[node]] >= values[node]);
    margin += values[node];
  }
  margins[blockIdx.x * 128 + threadIdx.x] = margin;
}

// The forward pass of Gaussian splatting. A block blends the splats of a 16 x 16 tile, from front to back.
// A shape is the three terms of an inverse covariance, and an opacity.
extern "C" __global__ void __launch_bounds__(256)
    blend_splats(const int* __restrict__ starts, const int* __restrict__ listed, const float* __restrict__ centres,
                 const float* __restrict__ shapes, const float* __restrict__ colours, float* __restrict__ image) {
  __shared__ float2 centre[256];
  __shared__ float4 shape[256], colour[256];
  const int tile = blockIdx.y * gridDim.x + blockIdx.x, thread = threadIdx.y * 16 + threadIdx.x;
  const int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y, end = starts[tile + 1];
  float red = 0, green = 0, blue = 0, transmittance = 1;
  for (int first = starts[tile]; first < end; first += 256) {
    if (__syncthreads_and(transmittance < 1e-4f)) break;
    if (first + thread < end) {
      const int splat = listed[first + thread];
      centre[thread] = reinterpret_cast<const float2*>(centres)[splat];
      shape[thread] = reinterpret_cast<const float4*>(shapes)[splat];
      colour[thread] = reinterpret_cast<const float4*>(colours)[splat];
    }
    __syncthreads();
    const int count = min(256, end - first);
    for (int i = 0; i < count && transmittance >= 1e-4f; ++i) {
      const float dx = centre[i].x - x, dy = centre[i].y - y;
      const float4 form = shape[i];
      const float alpha = form.w * __expf(-0.5f * (form.x * dx * dx + form.z * dy * dy) - form.y * dx * dy);
      if (alpha < 1 / 255.0f) continue;
      const float weight = alpha * transmittance;
      red += weight * colour[i].x;
      green += weight * colour[i].y;
      blue += weight * colour[i].z;
      transmittance -= weight;
    }
  }
  reinterpret_cast<float4*>(image)[y * gridDim.x * 16 + x] = make_float4(red, green, blue, transmittance);
}

// Leaves in every lane the warp's largest distance, and the lowest index that has it.
__device__ __forceinline__ void keep_farthest(unsigned& distance, unsigned& index) {
  const unsigned largest = __reduce_max_sync(FULL_MASK, distance);
  index = __reduce_min_sync(FULL_MASK, distance == largest ? index : ~0u);
  distance = largest;
}

// Farthest-point sampling. A block holds a cloud of 2048 points in its registers.
extern "C" __global__ void __launch_bounds__(256)
    farthest_points(const float* __restrict__ clouds, int* __restrict__ chosen, int samples) {
  __shared__ uint2 of_warps[2][8];
  const float4* cloud = reinterpret_cast<const float4*>(clouds) + blockIdx.x * 2048;
  float4 points[8];  // w is the squared distance from the nearest sample
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    points[j] = cloud[j * 256 + threadIdx.x];
    points[j].w = 1e30f;
  }
  unsigned index = 0;
  for (int sample = 0; sample < samples; ++sample) {
    if (threadIdx.x == 0) chosen[blockIdx.x * samples + sample] = index;
    const float4 last = cloud[index];
    float farthest = -1;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float dx = points[j].x - last.x, dy = points[j].y - last.y, dz = points[j].z - last.z;
      points[j].w = fminf(points[j].w, dx * dx + dy * dy + dz * dz);
      if (points[j].w > farthest) {
        farthest = points[j].w;
        index = j * 256 + threadIdx.x;
      }
    }
    unsigned distance = __float_as_uint(farthest);  // floats that are not negative are ordered as their bits are
    keep_farthest(distance, index);
    if (threadIdx.x % 32 == 0) of_warps[sample % 2][threadIdx.x / 32] = make_uint2(distance, index);
    __syncthreads();
    const uint2 candidate = of_warps[sample % 2][threadIdx.x % 8];
    distance = candidate.x;
    index = candidate.y;
    keep_farthest(distance, index);
  }
}
