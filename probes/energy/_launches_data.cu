// Kernels on images, signals, graphs, tables and bytes.

using u8 = unsigned char;
using u16 = unsigned short;
using u64 = unsigned long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

// Whether nine consecutive bits of a circle of 16 are set.
__device__ __forceinline__ bool has_arc(unsigned circle) {
  const unsigned twice = circle | circle << 16, twos = twice & twice >> 1, fours = twos & twos >> 2;
  return fours & fours >> 4 & twice >> 8;
}

// FAST-9 corners. A corner's score is the sum of its circle's absolute differences. The image has a border of 3.
extern "C" __global__ void __launch_bounds__(256)
    fast_corners(const u8* __restrict__ image, u16* __restrict__ scores, int width, int threshold) {
  constexpr int DOWN[16] = {-3, -3, -2, -1, 0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3};
  const int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, pitch = width + 6;
  image += (y + 3) * pitch + x + 3;
  const int centre = *image;
  const auto differs = [&](int offset) { return abs(image[offset] - centre) > threshold; };
  int score = 0;
  if ((differs(-3) || differs(3)) && (differs(-3 * pitch) || differs(3 * pitch))) {  // an arc has one of each pair
    unsigned brighter = 0, darker = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int difference = image[DOWN[i] * pitch + DOWN[(i + 4) % 16]] - centre;
      brighter |= (difference > threshold) << i;
      darker |= (difference < -threshold) << i;
      score += abs(difference);
    }
    if (!has_arc(brighter) && !has_arc(darker)) score = 0;
  }
  scores[y * width + x] = score;
}

// The second pass of an exact Euclidean distance transform. It is given each pixel's distance from the background
// along its column, and searches outwards along the row until no nearer pixel is possible. A block has one row.
extern "C" __global__ void __launch_bounds__(256)
    distance_transform(const u16* __restrict__ vertical, float* __restrict__ distances, int width) {
  extern __shared__ int squares[];
  vertical += blockIdx.x * width;
  for (int x = threadIdx.x; x < width; x += 256) squares[x] = vertical[x] * vertical[x];
  __syncthreads();
  for (int x = threadIdx.x; x < width; x += 256) {
    int best = squares[x];
    for (int step = 1; step < width && step * step < best; ++step)
      best = min(best, step * step + min(squares[max(x - step, 0)], squares[min(x + step, width - 1)]));
    distances[blockIdx.x * width + x] = sqrtf(best);
  }
}

// Soft-decision Viterbi decoding of the code of rate 1/2 and constraint length 7. A warp has a frame of 256 bits, which
// starts and ends in state 0. A lane has the butterfly from states `lane` and `lane` + 32 to 2 `lane` and 2 `lane` + 1.
extern "C" __global__ void __launch_bounds__(128)
    viterbi_decode(const signed char* __restrict__ symbols, unsigned* __restrict__ decoded) {
  constexpr int BITS = 256;
  __shared__ __align__(8) unsigned decisions[4][BITS][2];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, frame = blockIdx.x * 4 + warp;
  const int first_sign = 1 - __popc(2 * lane & 0x4f) % 2 * 2, second_sign = 1 - __popc(2 * lane & 0x6d) % 2 * 2;
  int low = lane ? -100000 : 0, high = -100000;
  for (int bit = 0; bit < BITS; ++bit) {
    const char2 received = reinterpret_cast<const char2*>(symbols)[frame * BITS + bit];
    const int branch = first_sign * received.x + second_sign * received.y;
    const int even = max(low + branch, high - branch), odd = max(low - branch, high + branch);
    const uint2 from_high =
        make_uint2(__ballot_sync(FULL_MASK, even != low + branch), __ballot_sync(FULL_MASK, odd != low - branch));
    if (lane == 0) *reinterpret_cast<uint2*>(decisions[warp][bit]) = from_high;
    const auto gather = [&](int source) {
      const int of_even = __shfl_sync(FULL_MASK, even, source), of_odd = __shfl_sync(FULL_MASK, odd, source);
      return lane % 2 ? of_odd : of_even;
    };
    low = gather(lane / 2);
    high = gather(16 + lane / 2);
  }
  if (lane) return;
  unsigned state = 0, word = 0;
  for (int bit = BITS - 1; bit >= 0; --bit) {
    word = word << 1 | state % 2;
    state = state / 2 | (decisions[warp][bit][state % 2] >> state / 2 & 1) << 5;
    if (bit % 32 == 0) decoded[frame * (BITS / 32) + bit / 32] = word;
  }
}

// Greatest-of CFAR along a radar's range: a cell's power over the noise in 16 cells to one side, past two guard cells.
// The range wraps around.
extern "C" __global__ void __launch_bounds__(256)
    cfar_ratios(const float* __restrict__ echoes, float* __restrict__ ratios, int ranges) {
  constexpr int GUARD = 2, TRAINING = 16, HALO = GUARD + TRAINING;
  __shared__ float powers[256 + 2 * HALO];
  for (int i = threadIdx.x; i < 256 + 2 * HALO; i += 256) {
    int range = blockIdx.x * 256 + i - HALO;
    if (range < 0) range += ranges;
    if (range >= ranges) range -= ranges;
    const float2 echo = reinterpret_cast<const float2*>(echoes)[blockIdx.y * ranges + range];
    powers[i] = echo.x * echo.x + echo.y * echo.y;
  }
  __syncthreads();
  const float* cell = powers + HALO + threadIdx.x;
  float nearer = 0, farther = 0;
#pragma unroll
  for (int offset = GUARD + 1; offset <= HALO; ++offset) {
    nearer += cell[-offset];
    farther += cell[offset];
  }
  ratios[blockIdx.y * ranges + blockIdx.x * 256 + threadIdx.x] = TRAINING * *cell / fmaxf(nearer, farther);
}

// One squaring of a distance matrix in the (min, +) semiring, for all-pairs shortest paths.
// A block has 64 x 64 pairs of vertices, and a thread has 4 x 4.
extern "C" __global__ void __launch_bounds__(256)
    min_plus_square(const int* __restrict__ lengths, int* __restrict__ out, int vertices) {
  __shared__ __align__(16) int outward[64][36], onward[32][64];
  const int thread = threadIdx.y * 16 + threadIdx.x, top = blockIdx.y * 64, left = blockIdx.x * 64;
  int4 best[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) best[i] = make_int4(0x7fffffff, 0x7fffffff, 0x7fffffff, 0x7fffffff);
  for (int first = 0; first < vertices; first += 32) {
#pragma unroll
    for (int i = thread, part = 0; part < 2; ++part, i += 256) {
      reinterpret_cast<int4*>(outward[i / 8])[i % 8] =
          reinterpret_cast<const int4*>(lengths + (top + i / 8) * vertices + first)[i % 8];
      reinterpret_cast<int4*>(onward[i / 16])[i % 16] =
          reinterpret_cast<const int4*>(lengths + (first + i / 16) * vertices + left)[i % 16];
    }
    __syncthreads();
#pragma unroll
    for (int via = 0; via < 32; ++via) {
      const int4 b = reinterpret_cast<const int4*>(onward[via])[threadIdx.x];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int a = outward[threadIdx.y * 4 + i][via];
        best[i] = make_int4(min(best[i].x, a + b.x), min(best[i].y, a + b.y), min(best[i].z, a + b.z),
                            min(best[i].w, a + b.w));
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    reinterpret_cast<int4*>(out + (top + threadIdx.y * 4 + i) * vertices + left)[threadIdx.x] = best[i];
}

// A hooking round of connected components: an edge between two trees hangs the higher root under the lower one.
extern "C" __global__ void hook_components(const int* __restrict__ edges, const int* __restrict__ roots, int* parents) {
  const int2 edge = reinterpret_cast<const int2*>(edges)[blockIdx.x * blockDim.x + threadIdx.x];
  const int one = roots[edge.x], other = roots[edge.y];
  if (one != other) atomicMin(&parents[max(one, other)], min(one, other));
}

// Finds which keywords each ASCII string of a column contains, with an Aho-Corasick automaton of at most 64 states.
extern "C" __global__ void __launch_bounds__(256)
    match_keywords(const u8* __restrict__ text, const int* __restrict__ starts, const u8* __restrict__ transitions,
                   const u8* __restrict__ endings, u8* __restrict__ found) {
  __shared__ __align__(16) u8 next[64][128], ends[64];
  for (int i = threadIdx.x; i < 512; i += 256)
    reinterpret_cast<uint4*>(next)[i] = reinterpret_cast<const uint4*>(transitions)[i];
  if (threadIdx.x < 64) ends[threadIdx.x] = endings[threadIdx.x];
  __syncthreads();
  const int row = blockIdx.x * 256 + threadIdx.x, end = starts[row + 1];
  unsigned state = 0, keywords = 0;
  for (int i = starts[row]; i < end; ++i) {
    state = next[state][text[i] & 127];
    keywords |= ends[state];
  }
  found[row] = keywords;
}

// MinHash signatures of the trigrams of tokens, for finding near duplicates. A block has one document, and a thread has
// one multiply-shift hash function.
extern "C" __global__ void __launch_bounds__(128)
    minhash_signatures(const u16* __restrict__ tokens, const int* __restrict__ starts,
                       const u64* __restrict__ functions, unsigned* __restrict__ signatures) {
  __shared__ unsigned shingles[128];
  const u64 factor = functions[threadIdx.x], addend = functions[128 + threadIdx.x];
  const int end = starts[blockIdx.x + 1] - 2;
  unsigned least = ~0u;
  for (int first = starts[blockIdx.x]; first < end; first += 128) {
    const int place = first + threadIdx.x, count = min(128, end - first);
    if (place < end)
      shingles[threadIdx.x] = (tokens[place] * 0x9e3779b1u + tokens[place + 1]) * 0x9e3779b1u + tokens[place + 2];
    __syncthreads();
    for (int i = 0; i < count; ++i) least = min(least, unsigned((factor * shingles[i] + addend) >> 32));
    __syncthreads();
  }
  signatures[blockIdx.x * 128 + threadIdx.x] = least;
}

// Base64. A thread turns 12 bytes into 16 characters.
extern "C" __global__ void __launch_bounds__(256)
    base64_encode(const unsigned* __restrict__ bytes, const u8* __restrict__ alphabet, unsigned* __restrict__ text) {
  __shared__ u8 letters[64];
  const int i = blockIdx.x * 256 + threadIdx.x;
  const unsigned a = bytes[3 * i], b = bytes[3 * i + 1], c = bytes[3 * i + 2];
  if (threadIdx.x < 64) letters[threadIdx.x] = alphabet[threadIdx.x];
  __syncthreads();
  const auto spell = [&](unsigned bits) {
    return letters[bits >> 18 & 63] | letters[bits >> 12 & 63] << 8 | letters[bits >> 6 & 63] << 16 |
           unsigned(letters[bits & 63]) << 24;
  };
  reinterpret_cast<uint4*>(text)[i] = make_uint4(spell(__byte_perm(a, b, 0x012)), spell(__byte_perm(a, b, 0x345)),
                                                 spell(__byte_perm(b, c, 0x234)), spell(__byte_perm(b, c, 0x567)));
}

// Huffman decoding by a table of all 10-bit prefixes, whose entries are a length and then a symbol, of 8 bits each.
// A thread has 256 symbols, and is told their first bit. It reads up to two words past them.
extern "C" __global__ void __launch_bounds__(128)
    huffman_decode(const unsigned* __restrict__ stream, const int* __restrict__ first_bits,
                   const u16* __restrict__ table, u8* __restrict__ out) {
  __shared__ u16 entries[1024];
  for (int i = threadIdx.x; i < 1024; i += 128) entries[i] = table[i];
  __syncthreads();
  const int chunk = blockIdx.x * 128 + threadIdx.x, first = first_bits[chunk];
  stream += first / 32;
  u64 buffer = u64(*stream++) << (32 + first % 32);
  int held = 32 - first % 32;
  for (int part = 0; part < 16; ++part) {
    unsigned words[4] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i % 2 == 0 && held <= 32) {
        buffer |= u64(*stream++) << (32 - held);
        held += 32;
      }
      const unsigned entry = entries[buffer >> 54];
      words[i / 4] |= (entry & 255) << i % 4 * 8;
      buffer <<= entry >> 8;
      held -= entry >> 8;
    }
    reinterpret_cast<uint4*>(out)[chunk * 16 + part] = make_uint4(words[0], words[1], words[2], words[3]);
  }
}
