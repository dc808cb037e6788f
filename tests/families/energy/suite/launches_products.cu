// Products on tensor cores, for sm_90a.
// In a fragment, `group` is the lane / 4 and `member` is the lane % 4.

using fp16 = unsigned short;
using bf16 = unsigned short;
using u64 = unsigned long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define ALL_64(d) SIXTEEN(d, 0), SIXTEEN(d, 16), SIXTEEN(d, 32), SIXTEEN(d, 48)
#define ACCUMULATORS                                                                 \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "          \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "

// A tile is 128 K-major rows of 128 bytes with the 128-byte swizzle, so groups of eight rows are 1024 bytes apart.
constexpr int TILE_BYTES = 128 * 128;

__device__ __forceinline__ u64 descriptor(unsigned address) {
  return (address & 0x3ffff) >> 4 | u64(1) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}

// Dynamic shared memory has 1 KiB to spare for this alignment.
__device__ __forceinline__ unsigned first_tile() {
  extern __shared__ unsigned char buffer[];
  return (unsigned(__cvta_generic_to_shared(buffer)) + 1023) & ~1023u;
}

template <int THREADS>
__device__ __forceinline__ void copy_tile(unsigned tile, const unsigned short* from, int columns) {
#pragma unroll
  for (int first = 0; first < 128; first += THREADS / 8) {
    const unsigned row = first + threadIdx.x / 8, chunk = threadIdx.x % 8;
    const unsigned to = tile + row * 128 + (chunk ^ row % 8) * 16;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from + row * columns + chunk * 8)
                 : "memory");
  }
}

template <int PENDING>
__device__ __forceinline__ void await_tiles() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// Keeps the compiler from moving an access to the sums past a fence or a wait.
__device__ __forceinline__ void pin(float (&sums)[64]) { asm volatile("" : ALL_64(sums)::"memory"); }

__device__ __forceinline__ void wgmma_fp16(float (&sums)[64], unsigned a, unsigned b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " ACCUMULATORS "%64, %65, 1, 1, 1, 0, 0;"
               : ALL_64(sums)
               : "l"(descriptor(a)), "l"(descriptor(b))
               : "memory");
}

// The first half of a gated MLP in FP16, silu(x G^T) * (x U^T). Both products share each tile of x.
// There are four stages of three tiles, and one wgmma-group stays in flight across the barrier.
extern "C" __global__ void __launch_bounds__(256)
    gated_mlp_fp16(const fp16* x, const fp16* gate_weights, const fp16* up_weights, fp16* __restrict__ out,
                   int columns) {
  constexpr int STAGES = 4, STAGE_BYTES = 3 * TILE_BYTES;
  const unsigned base = first_tile();
  const int steps = columns / 64;
  x += blockIdx.y * 128 * columns;
  gate_weights += blockIdx.x * 128 * columns;
  up_weights += blockIdx.x * 128 * columns;
  const auto fetch = [&](int step) {
    if (step < steps) {
      const unsigned stage = base + step % STAGES * STAGE_BYTES;
      copy_tile<256>(stage, x + step * 64, columns);
      copy_tile<256>(stage + TILE_BYTES, gate_weights + step * 64, columns);
      copy_tile<256>(stage + 2 * TILE_BYTES, up_weights + step * 64, columns);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  float gate[64] = {}, up[64] = {};
  pin(gate);
  pin(up);
  fetch(0);
  fetch(1);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_tiles<1>();
    const unsigned stage = base + step % STAGES * STAGE_BYTES, tokens = stage + threadIdx.x / 128 * 64 * 128;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int offset = 0; offset < 128; offset += 32) {
      wgmma_fp16(gate, tokens + offset, stage + TILE_BYTES + offset);
      wgmma_fp16(up, tokens + offset, stage + 2 * TILE_BYTES + offset);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    fetch(step + 2);  // into the stage of step - 2, whose products every warp awaited before the barrier
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(gate);
  pin(up);
  const int outputs = gridDim.x * 128, token = blockIdx.y * 128 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  out += token * outputs + blockIdx.x * 128 + threadIdx.x % 4 * 2;
  const auto gated = [&](int i) { return __fdividef(gate[i], 1 + __expf(-gate[i])) * up[i]; };
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(gated(2 * i + 1)), "f"(gated(2 * i)));
    *reinterpret_cast<unsigned*>(out + i % 2 * 8 * outputs + i / 2 * 8) = pair;
  }
}

// Loads the A fragment of 16 x 16 values of 16 bits. `own` points at row `group` and column 2 * `member`.
__device__ __forceinline__ void load_a(unsigned (&a)[4], const bf16* own, int columns) {
#pragma unroll
  for (int i = 0; i < 4; ++i) a[i] = *reinterpret_cast<const unsigned*>(own + i % 2 * 8 * columns + i / 2 * 8);
}

template <int ACCUMULATE>
__device__ __forceinline__ void wgmma_bf16(float (&sums)[64], const unsigned (&a)[4], unsigned b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 " ACCUMULATORS
               "{%64, %65, %66, %67}, %68, %69, 1, 1, 0;"
               : ALL_64(sums)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(b)), "n"(ACCUMULATE)
               : "memory");
}

// Late-interaction retrieval in BF16: the score is the sum, over a query's 16 tokens, of the best match among a
// document's 128 tokens. Each warp keeps a query in registers, and documents pass through four stages of two tiles.
extern "C" __global__ void __launch_bounds__(512)
    maxsim_bf16(const bf16* __restrict__ queries, const bf16* documents, float* __restrict__ scores, int per_block) {
  constexpr int STAGES = 4, STAGE_BYTES = 2 * TILE_BYTES, WIDTH = 128;
  const unsigned base = first_tile();
  const int lane = threadIdx.x % 32, query = blockIdx.x * 16 + threadIdx.x / 32;
  documents += blockIdx.y * per_block * 128 * WIDTH;
  scores += (query * gridDim.y + blockIdx.y) * per_block;
  const auto fetch = [&](int document) {
    if (document < per_block) {
      const unsigned stage = base + document % STAGES * STAGE_BYTES;
      copy_tile<512>(stage, documents + document * 128 * WIDTH, WIDTH);
      copy_tile<512>(stage + TILE_BYTES, documents + document * 128 * WIDTH + 64, WIDTH);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  for (int document = 0; document < STAGES - 1; ++document) fetch(document);
  unsigned a[8][4];
#pragma unroll
  for (int k = 0; k < 8; ++k) load_a(a[k], queries + (query * 16 + lane / 4) * WIDTH + k * 16 + lane % 4 * 2, WIDTH);
  float matches[64] = {};
#pragma unroll 1
  for (int document = 0; document < per_block; ++document) {
    await_tiles<STAGES - 2>();
    const unsigned stage = base + document % STAGES * STAGE_BYTES;
    pin(matches);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    wgmma_bf16<0>(matches, a[0], stage);
#pragma unroll
    for (int k = 1; k < 8; ++k) wgmma_bf16<1>(matches, a[k], stage + k / 4 * TILE_BYTES + k % 4 * 32);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    fetch(document + STAGES - 1);  // into the previous document's stage, which every warp left before the barrier
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(matches);
    float best[4] = {matches[0], matches[1], matches[2], matches[3]};
#pragma unroll
    for (int i = 4; i < 64; ++i) best[i % 4] = fmaxf(best[i % 4], matches[i]);
    float upper = fmaxf(best[0], best[1]), lower = fmaxf(best[2], best[3]);
    for (int offset = 1; offset < 4; offset *= 2) {
      upper = fmaxf(upper, __shfl_xor_sync(FULL_MASK, upper, offset));
      lower = fmaxf(lower, __shfl_xor_sync(FULL_MASK, lower, offset));
    }
    float score = upper + lower;
    for (int offset = 4; offset < 32; offset *= 2) score += __shfl_xor_sync(FULL_MASK, score, offset);
    if (lane == 0) scores[document] = score;
  }
}

// Adds a LoRA update of rank 64 to a layer's BF16 output. A block has 16 tokens, which share one adapter.
extern "C" __global__ void __launch_bounds__(128)
    lora_expand(const bf16* __restrict__ shrunk, const bf16* __restrict__ adapters, const int* __restrict__ chosen,
                const bf16* __restrict__ layer, bf16* __restrict__ out, int outputs, float scale) {
  constexpr int RANK = 64;
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4, token = blockIdx.x * 16 + group;
  adapters += chosen[blockIdx.x] * outputs * RANK;
  unsigned a[4][4];
#pragma unroll
  for (int k = 0; k < 4; ++k) load_a(a[k], shrunk + token * RANK + k * 16 + member * 2, RANK);
  for (int first = threadIdx.x / 32 * 8; first < outputs; first += 32) {
    const unsigned* b = reinterpret_cast<const unsigned*>(adapters + (first + group) * RANK) + member;
    float sums[4] = {};
#pragma unroll
    for (int k = 0; k < 4; ++k)
      asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
          "{%0, %1, %2, %3};"
          : FOUR(sums, 0)
          : "r"(a[k][0]), "r"(a[k][1]), "r"(a[k][2]), "r"(a[k][3]), "r"(b[k * 8]), "r"(b[k * 8 + 4]));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = (token + half * 8) * outputs + first + member * 2;
      unsigned pair = *reinterpret_cast<const unsigned*>(layer + place);
      const float low = __uint_as_float(pair << 16) + scale * sums[2 * half];
      const float high = __uint_as_float(pair & 0xffff0000u) + scale * sums[2 * half + 1];
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
      *reinterpret_cast<unsigned*>(out + place) = pair;
    }
  }
}

// A pruned INT8 layer, whose weights are 32 x 32 blocks in BSR form. A warp has one row of blocks and 32 tokens.
extern "C" __global__ void __launch_bounds__(128)
    block_sparse_int8(const int* __restrict__ starts, const int* __restrict__ block_columns,
                      const signed char* __restrict__ blocks, const signed char* __restrict__ x,
                      float* __restrict__ out, int columns, float scale) {
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4, first = blockIdx.x * 128 + threadIdx.x / 32 * 32;
  int sums[2][4][4] = {};
  for (int block = starts[blockIdx.y]; block < starts[blockIdx.y + 1]; ++block) {
    const int* a = reinterpret_cast<const int*>(blocks + block * 1024 + group * 32) + member;
    const signed char* inputs = x + (first + group) * columns + block_columns[block] * 32;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int* b = reinterpret_cast<const int*>(inputs + j * 8 * columns) + member;
#pragma unroll
      for (int i = 0; i < 2; ++i)
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sums[i][j][0]), "+r"(sums[i][j][1]), "+r"(sums[i][j][2]), "+r"(sums[i][j][3])
            : "r"(a[i * 128]), "r"(a[i * 128 + 64]), "r"(a[i * 128 + 4]), "r"(a[i * 128 + 68]), "r"(b[0]), "r"(b[4]));
    }
  }
  const int tokens = gridDim.x * 128;
  out += (blockIdx.y * 32 + group) * tokens + first + member * 2;
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j)
      *reinterpret_cast<float2*>(out + i * 8 * tokens + j * 8) =
          make_float2(scale * sums[i / 2][j][i % 2 * 2], scale * sums[i / 2][j][i % 2 * 2 + 1]);
}
