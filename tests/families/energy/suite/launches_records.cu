// Kernels on images, signals, graphs, tables and bytes.

using u16 = unsigned short;
using u64 = unsigned long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

// Bilinear demosaicing of an RGGB frame, which has a border of two pixels, into interleaved RGB.
extern "C" __global__ void demosaic(const u16* raw, u16* rgb, int width) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, pitch = width + 4;
  const u16* own = raw + (y + 2) * pitch + x + 2;
  u16* to = rgb + 3 * (y * width + x);
  const int of_row = y % 2 * 2, of_other_rows = 2 - of_row;  // the channels, red or blue, that the rows sample
  if (x % 2 == y % 2) {
    to[of_row] = own[0];
    to[1] = (own[-1] + own[1] + own[-pitch] + own[pitch]) / 4;
    to[of_other_rows] = (own[-pitch - 1] + own[-pitch + 1] + own[pitch - 1] + own[pitch + 1]) / 4;
  } else {
    to[of_row] = (own[-1] + own[1]) / 2;
    to[1] = own[0];
    to[of_other_rows] = (own[-pitch] + own[pitch]) / 2;
  }
}

// An equaliser of four biquads on 16-bit audio, with a thread for each track. A section is b0, b1, b2, 1, a1, a2.
extern "C" __global__ void biquad_cascade(const short* __restrict__ samples, const float* __restrict__ sections,
                                          float* __restrict__ out, int length) {
  const int first = (blockIdx.x * blockDim.x + threadIdx.x) * length;
  float near[4] = {}, far[4] = {};
  for (int t = 0; t < length; ++t) {
    float x = samples[first + t] / 32768.f;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float* c = sections + 6 * j;
      const float y = c[0] * x + near[j];
      near[j] = c[1] * x - c[4] * y + far[j];
      far[j] = c[2] * x - c[5] * y;
      x = y;
    }
    out[first + t] = x;
  }
}

// Stereo matching of census codes: the best of 64 disparities, by Hamming distance over a column of three pixels.
extern "C" __global__ void __launch_bounds__(128)
    census_stereo(const unsigned* __restrict__ left, const unsigned* __restrict__ right,
                  unsigned char* __restrict__ disparities, int width) {
  __shared__ unsigned strip[3][192];
  const int first = blockIdx.x * 128, x = first + threadIdx.x;
  unsigned own[3];
#pragma unroll
  for (int row = 0; row < 3; ++row) {
    const int start = (blockIdx.y + row) * width;
    own[row] = left[start + x];
    for (int i = threadIdx.x; i < 192; i += 128) strip[row][i] = right[start + max(first + i - 64, 0)];
  }
  __syncthreads();
  int best = 1 << 30;
#pragma unroll 16
  for (int disparity = 0; disparity < 64; ++disparity) {
    int cost = 0;
#pragma unroll
    for (int row = 0; row < 3; ++row) cost += __popc(own[row] ^ strip[row][threadIdx.x + 64 - disparity]);
    best = min(best, cost * 64 + disparity);
  }
  disparities[blockIdx.y * width + x] = best % 64;
}

// The Hough transform for lines. A block has one angle, whose cosine and sine have 14 fractional bits.
extern "C" __global__ void __launch_bounds__(256)
    hough_lines(const short* points, const int* directions, int* votes, int count) {
  constexpr int DISTANCES = 3072;
  __shared__ int tally[DISTANCES];
  for (int i = threadIdx.x; i < DISTANCES; i += 256) tally[i] = 0;
  __syncthreads();
  const int cosine = directions[2 * blockIdx.x], sine = directions[2 * blockIdx.x + 1];
  for (int i = threadIdx.x; i < count; i += 256)
    atomicAdd(&tally[((points[2 * i] * cosine + points[2 * i + 1] * sine) >> 14) + DISTANCES / 2], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < DISTANCES; i += 256) votes[blockIdx.x * DISTANCES + i] = tally[i];
}

// SELECT SUM(cents), MAX(day) GROUP BY shop, by atomics in global memory. A few shops have most of the rows.
extern "C" __global__ void group_by_shop(const int* shops, const int* cents, const int* days, u64* totals,
                                         int* last_days) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, shop = shops[i];
  atomicAdd(&totals[shop], u64(cents[i]));
  atomicMax(&last_days[shop], days[i]);
}

// Uniform random walks on a graph in CSR form, as for training node embeddings. Every vertex has a neighbour.
extern "C" __global__ void random_walks(const int* starts, const int* neighbours, const int* origins,
                                        const unsigned* seeds, int* walks, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned state = seeds[i];
  int vertex = origins[i];
  for (int step = 0; step < steps; ++step) {
    state = state * 1664525u + 1013904223u;
    const unsigned degree = starts[vertex + 1] - starts[vertex];
    vertex = neighbours[starts[vertex] + __umulhi(state, degree)];
    walks[i * steps + step] = vertex;
  }
}

// An as-of join: the price of the last quote at or before each trade, by binary search. No trade precedes all quotes.
extern "C" __global__ void as_of_join(const long long* quote_times, const float* prices, const long long* trade_times,
                                      float* out, int quotes) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const long long time = trade_times[i];
  int low = 0, high = quotes;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (quote_times[middle] <= time)
      low = middle;
    else
      high = middle;
  }
  out[i] = prices[low];
}

__device__ __forceinline__ void quarter_round(unsigned& a, unsigned& b, unsigned& c, unsigned& d) {
  const auto mix = [](unsigned& sum, unsigned addend, unsigned& rotated, int bits) {
    sum += addend;
    rotated = __funnelshift_l(rotated ^ sum, rotated ^ sum, bits);
  };
  mix(a, b, d, 16);
  mix(c, d, b, 12);
  mix(a, b, d, 8);
  mix(c, d, b, 7);
}

// ChaCha20 encryption, with a thread for each 64 bytes. Word 12 of the initial state counts them.
extern "C" __global__ void __launch_bounds__(256)
    chacha20(const unsigned* __restrict__ initial, const unsigned* __restrict__ plain, unsigned* __restrict__ cipher) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  unsigned start[16], s[16];
#pragma unroll
  for (int j = 0; j < 16; ++j) s[j] = start[j] = initial[j] + (j == 12 ? i : 0);
#pragma unroll
  for (int round = 0; round < 20; ++round)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int slant = round % 2;
      quarter_round(s[j], s[4 + (j + slant) % 4], s[8 + (j + 2 * slant) % 4], s[12 + (j + 3 * slant) % 4]);
    }
#pragma unroll
  for (int j = 0; j < 16; ++j) s[j] += start[j];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const uint4 text = reinterpret_cast<const uint4*>(plain)[4 * i + j];
    reinterpret_cast<uint4*>(cipher)[4 * i + j] =
        make_uint4(text.x ^ s[4 * j], text.y ^ s[4 * j + 1], text.z ^ s[4 * j + 2], text.w ^ s[4 * j + 3]);
  }
}

// SUM(cents) OVER (PARTITION BY account), as a segmented scan. A warp has one shard, which is sorted by account.
extern "C" __global__ void running_balances(const int* accounts, const int* cents, long long* balances, int rows) {
  const int lane = threadIdx.x % 32, first = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * rows;
  int open_account = -1;
  long long carried = 0;
  for (int start = 0; start < rows; start += 32) {
    const int i = first + start + lane, account = accounts[i];
    long long balance = cents[i];
    for (int offset = 1; offset < 32; offset *= 2) {
      const int other_account = __shfl_up_sync(FULL_MASK, account, offset);
      const long long other = __shfl_up_sync(FULL_MASK, balance, offset);
      if (lane >= offset && other_account == account) balance += other;
    }
    if (account == open_account) balance += carried;
    balances[i] = balance;
    open_account = __shfl_sync(FULL_MASK, account, 31);
    carried = __shfl_sync(FULL_MASK, balance, 31);
  }
}

// Orders each query's candidates by falling score, by counting the candidates that come before each.
extern "C" __global__ void rank_candidates(const float* scores, int* order, int count) {
  extern __shared__ float own_scores[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) own_scores[i] = scores[blockIdx.x * count + i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const float score = own_scores[i];
    int rank = 0;
    for (int j = 0; j < count; ++j) rank += own_scores[j] > score || (own_scores[j] == score && j < i);
    order[blockIdx.x * count + rank] = i;
  }
}
