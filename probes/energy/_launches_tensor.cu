// Products on tensor cores, for sm_90a.
// In a fragment, `group` is the lane / 4 and `member` is the lane % 4.

using fp16 = unsigned short;
using bf16 = unsigned short;
using u64 = unsigned long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define SIXTY_FOUR(d, i) SIXTEEN(d, i), SIXTEEN(d, i + 16), SIXTEEN(d, i + 32), SIXTEEN(d, i + 48)
#define FIRST_64                                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SECOND_64                                                                                \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "             \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "             \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// A panel is 64 rows of 128 bytes with the 128-byte swizzle, so groups of eight rows are 1024 bytes apart.
constexpr int PANEL_BYTES = 64 * 128;

// The leading offset counts only for an MN-major operand, where it leads to the next 64 columns.
__device__ __forceinline__ u64 descriptor(unsigned address, unsigned leading_bytes = 16) {
  return (address & 0x3ffff) >> 4 | u64(leading_bytes >> 4) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}

// Dynamic shared memory has 1 KiB to spare for this alignment.
__device__ __forceinline__ unsigned first_panel() {
  extern __shared__ unsigned char buffer[];
  return (unsigned(__cvta_generic_to_shared(buffer)) + 1023) & ~1023u;
}

// For a block of 256 threads.
__device__ __forceinline__ void copy_panel(unsigned panel, const unsigned short* from, int columns) {
#pragma unroll
  for (int first = 0; first < 64; first += 32) {
    const unsigned row = first + threadIdx.x / 8, chunk = threadIdx.x % 8;
    const unsigned to = panel + row * 128 + (chunk ^ row % 8) * 16;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from + row * columns + chunk * 8)
                 : "memory");
  }
}

// Waits for all but the latest group of copies.
__device__ __forceinline__ void await_panels() {
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// Keeps the compiler from moving an access to the sums past a fence or a wait.
template <int COUNT>
__device__ __forceinline__ void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// The gradient of a linear layer's weights, dY^T X, from BF16 to FP32. The sum is over tokens, so both operands are
// MN-major. A block has 128 x 256 weights, and one wgmma-group stays in flight across the barrier.
extern "C" __global__ void __launch_bounds__(256)
    weight_gradient_bf16(const bf16* gradients, const bf16* x, float* __restrict__ out, int tokens) {
  constexpr int STAGES = 4, STAGE_BYTES = 6 * PANEL_BYTES;
  const unsigned base = first_panel();
  const int steps = tokens / 64, inputs = gridDim.x * 256, outputs = gridDim.y * 128;
  gradients += blockIdx.y * 128;
  x += blockIdx.x * 256;
  const auto fetch = [&](int step) {
    if (step < steps) {
      const unsigned stage = base + step % STAGES * STAGE_BYTES;
#pragma unroll
      for (int i = 0; i < 2; ++i) copy_panel(stage + i * PANEL_BYTES, gradients + (step * outputs + i) * 64, outputs);
#pragma unroll
      for (int i = 0; i < 4; ++i) copy_panel(stage + (2 + i) * PANEL_BYTES, x + (step * inputs + i) * 64, inputs);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  float sums[128] = {};
  pin(sums);
  fetch(0);
  fetch(1);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_panels();
    const unsigned stage = base + step % STAGES * STAGE_BYTES;
    const unsigned a = stage + threadIdx.x / 128 * PANEL_BYTES, b = stage + 2 * PANEL_BYTES;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int offset = 0; offset < PANEL_BYTES; offset += 16 * 128)
      asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" FIRST_64 ", " SECOND_64
                   "}, %128, %129, 1, 1, 1, 1, 1;"
                   : SIXTY_FOUR(sums, 0), SIXTY_FOUR(sums, 64)
                   : "l"(descriptor(a + offset, PANEL_BYTES)), "l"(descriptor(b + offset, PANEL_BYTES))
                   : "memory");
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    fetch(step + 2);  // into the stage of step - 2, whose products every warp awaited before the barrier
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
  const int row = blockIdx.y * 128 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  out += row * inputs + blockIdx.x * 256 + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 64; ++i)
    *reinterpret_cast<float2*>(out + i % 2 * 8 * inputs + i / 2 * 8) = make_float2(sums[2 * i], sums[2 * i + 1]);
}

// Loads the A fragment of 16 x 16 values of 16 bits. `own` points at row `group` and column 2 * `member`.
__device__ __forceinline__ void load_a(unsigned (&a)[4], const fp16* own, int columns) {
#pragma unroll
  for (int i = 0; i < 4; ++i) a[i] = *reinterpret_cast<const unsigned*>(own + i % 2 * 8 * columns + i / 2 * 8);
}

template <int SIGN>
__device__ __forceinline__ void wgmma_fp16(float (&sums)[64], const unsigned (&a)[4], unsigned b, int accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %69, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_64
               "}, {%64, %65, %66, %67}, %68, p, 1, %70, 0; }"
               : SIXTY_FOUR(sums, 0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(b)), "r"(accumulate), "n"(SIGN)
               : "memory");
}

// A radio telescope's beamformer: complex weights times the voltages of 128 antennas, squared and summed over 128
// samples. A row is 128 real parts and then 128 imaginary parts. A block keeps 128 beams of one channel in registers.
extern "C" __global__ void __launch_bounds__(256)
    beamform_fp16(const fp16* __restrict__ weights, const fp16* voltages, float* __restrict__ powers, int steps) {
  constexpr int STAGES = 3, TILE_BYTES = 2 * PANEL_BYTES, STAGE_BYTES = 4 * TILE_BYTES, WIDTH = 256;
  const unsigned base = first_panel();
  const int member = threadIdx.x % 4, beams = gridDim.x * 128;
  const int beam = blockIdx.x * 128 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  voltages += blockIdx.y * steps * 128 * WIDTH;
  powers += blockIdx.y * steps * beams + beam;
  const auto fetch = [&](int step) {
    if (step < steps) {
      const unsigned stage = base + step % STAGES * STAGE_BYTES;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        copy_panel(stage + i * PANEL_BYTES, voltages + (step * 128 + i % 2 * 64) * WIDTH + i / 2 * 64, WIDTH);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  fetch(0);
  fetch(1);
  unsigned a[16][4];
#pragma unroll
  for (int k = 0; k < 16; ++k) load_a(a[k], weights + (blockIdx.y * beams + beam) * WIDTH + k * 16 + member * 2, WIDTH);
  float real[64] = {}, imaginary[64] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_panels();
    const unsigned stage = base + step % STAGES * STAGE_BYTES;
    pin(real);
    pin(imaginary);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const unsigned b_real = stage + k / 4 * TILE_BYTES + k % 4 * 32, b_imaginary = b_real + 2 * TILE_BYTES;
      wgmma_fp16<1>(real, a[k], b_real, k > 0);
      wgmma_fp16<1>(imaginary, a[k], b_imaginary, k > 0);
      wgmma_fp16<-1>(real, a[8 + k], b_imaginary, 1);
      wgmma_fp16<1>(imaginary, a[8 + k], b_real, 1);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    fetch(step + 2);  // into the previous step's stage, which every warp left before the barrier
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(real);
    pin(imaginary);
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 64; ++i) sums[i % 4] = fmaf(real[i], real[i], fmaf(imaginary[i], imaginary[i], sums[i % 4]));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float power = sums[2 * half] + sums[2 * half + 1];
      for (int offset = 1; offset < 4; offset *= 2) power += __shfl_xor_sync(FULL_MASK, power, offset);
      if (member == 0) powers[step * beams + half * 8] = power;
    }
  }
}

constexpr int PADDED_WIDTH = 72;  // so that the eight rows of an ldmatrix are in different banks

// Multiplies 16 points of 64 activations by eight rows of weights in shared memory.
__device__ __forceinline__ void eight_neurons(float (&sums)[4], const unsigned (&a)[4][4], const fp16* rows) {
  const unsigned address = __cvta_generic_to_shared(rows + threadIdx.x % 8 * PADDED_WIDTH + threadIdx.x % 32 / 8 * 8);
  unsigned b[8];
#pragma unroll
  for (int i = 0; i < 8; i += 4)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[i]), "=r"(b[i + 1]), "=r"(b[i + 2]), "=r"(b[i + 3])
                 : "r"(address + i * 16)
                 : "memory");
#pragma unroll
  for (int k = 0; k < 4; ++k)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : FOUR(sums, 0)
        : "r"(a[k][0]), "r"(a[k][1]), "r"(a[k][2]), "r"(a[k][3]), "r"(b[2 * k]), "r"(b[2 * k + 1]));
}

// A neural field's whole network: three ReLU layers of 64, and eight outputs. Activations stay in registers, because
// the sums of one layer are laid out as the next layer's A fragments are. A block has 512 points.
extern "C" __global__ void __launch_bounds__(256)
    neural_field_fp16(const fp16* __restrict__ x, const fp16* __restrict__ weights, float* __restrict__ out) {
  constexpr int HIDDEN = 3, ROWS = HIDDEN * 64 + 8;
  __shared__ __align__(16) fp16 staged[ROWS][PADDED_WIDTH];
  for (int i = threadIdx.x; i < ROWS * 8; i += 256)
    *reinterpret_cast<uint4*>(&staged[i / 8][i % 8 * 8]) = reinterpret_cast<const uint4*>(weights)[i];
  __syncthreads();
  const int member = threadIdx.x % 4;
#pragma unroll 1
  for (int batch = 0; batch < 4; ++batch) {
    const int point = blockIdx.x * 512 + batch * 128 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    unsigned a[4][4];
#pragma unroll
    for (int k = 0; k < 4; ++k) load_a(a[k], x + point * 64 + k * 16 + member * 2, 64);
#pragma unroll
    for (int layer = 0; layer < HIDDEN; ++layer) {
      float sums[8][4] = {};
#pragma unroll
      for (int j = 0; j < 8; ++j) eight_neurons(sums[j], a, staged[layer * 64 + j * 8]);
#pragma unroll
      for (int i = 0; i < 16; ++i)
        asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;"
            : "=r"(a[i / 4][i % 4])
            : "f"(sums[i / 2][i % 2 * 2 + 1]), "f"(sums[i / 2][i % 2 * 2]));
    }
    float sums[4] = {};
    eight_neurons(sums, a, staged[HIDDEN * 64]);
    *reinterpret_cast<float2*>(out + point * 8 + member * 2) = make_float2(sums[0], sums[1]);
    *reinterpret_cast<float2*>(out + (point + 8) * 8 + member * 2) = make_float2(sums[2], sums[3]);
  }
}

__device__ __forceinline__ unsigned tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// A recommender's interaction layer: the dot product of each pair of a sample's 27 embeddings of 128, in TF32.
// A warp has one sample. Both operands take their columns in the same order, so a lane can load four adjacent ones.
extern "C" __global__ void __launch_bounds__(128)
    dot_interactions_tf32(const float* __restrict__ embeddings, float* __restrict__ out) {
  constexpr int FEATURES = 27, WIDTH = 128;
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4, sample = blockIdx.x * 4 + threadIdx.x / 32;
  embeddings += (sample * FEATURES + group) * WIDTH + member * 4;
  out += sample * (FEATURES * (FEATURES - 1) / 2);
  float sums[2][4][4] = {};
#pragma unroll 2
  for (int first = 0; first < WIDTH; first += 16) {
    unsigned rows[4][4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float4 four = {};
      if (j * 8 + group < FEATURES) four = *reinterpret_cast<const float4*>(embeddings + j * 8 * WIDTH + first);
      rows[j][0] = tf32(four.x);
      rows[j][1] = tf32(four.y);
      rows[j][2] = tf32(four.z);
      rows[j][3] = tf32(four.w);
    }
#pragma unroll
    for (int k = 0; k < 4; k += 2)
#pragma unroll
      for (int i = 0; i < 2; ++i)
#pragma unroll
        for (int j = 0; j < 2 * i + 2; ++j)
          asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
              "{%0, %1, %2, %3};"
              : FOUR(sums[i][j], 0)
              : "r"(rows[2 * i][k]), "r"(rows[2 * i + 1][k]), "r"(rows[2 * i][k + 1]), "r"(rows[2 * i + 1][k + 1]),
                "r"(rows[j][k]), "r"(rows[j][k + 1]));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 2 * i + 2; ++j) {
      const int row = i * 8 + group, column = j / 2 * 8 + member * 2 + j % 2;
      if (column < row && row < FEATURES) out[row * (row - 1) / 2 + column] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
}
