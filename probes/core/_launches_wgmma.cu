// BF16 products C = A B^T by wgmma. Both operands are K-major, and cp.async stages them with the 128-byte swizzle.

using bf16 = unsigned short;
using u64 = unsigned long long;

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)

// The immediates say: add to the sums, negate neither operand, and transpose neither.
__device__ __forceinline__ void wgmma(float (&sums)[32], u64 a, u64 b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "%32, %33, 1, 1, 1, 0, 0;"
      : SUMS_32(0)
      : "l"(a), "l"(b)
      : "memory");
}

__device__ __forceinline__ void wgmma(float (&sums)[64], u64 a, u64 b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, 1, 1, 1, 0, 0;"
      : SUMS_32(0), SUMS_32(32)
      : "l"(a), "l"(b)
      : "memory");
}

__device__ __forceinline__ void wgmma(float (&sums)[128], u64 a, u64 b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
      "%128, %129, 1, 1, 1, 0, 0;"
      : SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96)
      : "l"(a), "l"(b)
      : "memory");
}

// Keeps the compiler from moving an access to the sums past a fence or a wait.
template <int COUNT>
__device__ __forceinline__ void fence_sums(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

constexpr int TILE_K = 64, ROW_BYTES = 2 * TILE_K, ATOM_BYTES = 8 * ROW_BYTES;

// The start address, the leading byte offset (unused with a swizzle), the stride byte offset and the swizzle mode.
__device__ __forceinline__ u64 matrix_descriptor(unsigned address) {
  return (address & 0x3ffff) >> 4 | u64(1) << 16 | u64(ATOM_BYTES >> 4) << 32 | u64(1) << 62;
}

template <int ROWS, int THREADS>
__device__ __forceinline__ void copy_tile(unsigned tile, const bf16* from, int k) {
  const unsigned first_row = threadIdx.x / 8, chunk = threadIdx.x % 8;
#pragma unroll
  for (int pass = 0; pass < ROWS * 8 / THREADS; ++pass) {
    const unsigned row = pass * THREADS / 8 + first_row;
    const unsigned to = tile + row * ROW_BYTES + (chunk ^ row % 8) * 16;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from + row * k + chunk * 8) : "memory");
  }
}

__device__ __forceinline__ void store_pair(bf16* to, float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  *reinterpret_cast<unsigned*>(to) = pair;
}

// Each warpgroup owns 64 rows. PENDING wgmma-groups stay in flight across the barrier, and each holds back one stage.
// Dynamic shared memory holds the stages, and ATOM_BYTES more to align them.
template <int WARPGROUPS, int TILE_N, int STAGES, int PENDING>
__device__ __forceinline__ void multiply(const bf16* a, const bf16* b, bf16* c, int n, int k) {
  constexpr int TILE_M = 64 * WARPGROUPS, THREADS = 128 * WARPGROUPS, AHEAD = STAGES - 1 - PENDING;
  constexpr int A_BYTES = TILE_M * ROW_BYTES, STAGE_BYTES = A_BYTES + TILE_N * ROW_BYTES;
  extern __shared__ unsigned char stages[];
  const unsigned base = (unsigned(__cvta_generic_to_shared(stages)) + ATOM_BYTES - 1) / ATOM_BYTES * ATOM_BYTES;
  const int steps = k / TILE_K;
  a += size_t(blockIdx.y) * TILE_M * k;
  b += size_t(blockIdx.x) * TILE_N * k;
  const auto prefetch = [&](int step) {
    if (step < steps) {
      const unsigned stage = base + step % STAGES * STAGE_BYTES;
      copy_tile<TILE_M, THREADS>(stage, a + step * TILE_K, k);
      copy_tile<TILE_N, THREADS>(stage + A_BYTES, b + step * TILE_K, k);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };

  float sums[TILE_N / 2] = {};
  fence_sums(sums);
  for (int step = 0; step < AHEAD; ++step) prefetch(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const unsigned stage = base + step % STAGES * STAGE_BYTES;
    const unsigned a_tile = stage + threadIdx.x / 128 * 64 * ROW_BYTES, b_tile = stage + A_BYTES;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int offset = 0; offset < ROW_BYTES; offset += 32)
      wgmma(sums, matrix_descriptor(a_tile + offset), matrix_descriptor(b_tile + offset));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    prefetch(step + AHEAD);  // into the stage of step - 1 - PENDING, which every warp awaited before the barrier
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  fence_sums(sums);

  const int lane = threadIdx.x % 32, row = blockIdx.y * TILE_M + threadIdx.x / 32 * 16 + lane / 4;
  c += size_t(row) * n + blockIdx.x * TILE_N + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < TILE_N / 8; ++i) {
    store_pair(c + i * 8, sums[4 * i], sums[4 * i + 1]);
    store_pair(c + 8 * n + i * 8, sums[4 * i + 2], sums[4 * i + 3]);
  }
}

// One warpgroup, and two stages of 64 x 64 x 64.
extern "C" __global__ void __launch_bounds__(128) wgmma_64x64(const bf16* a, const bf16* b, bf16* c, int n, int k) {
  multiply<1, 64, 2, 0>(a, b, c, n, k);
}

// Two warpgroups, and three stages of 128 x 128 x 64, so that two blocks share an SM.
extern "C" __global__ void __launch_bounds__(256, 2)
    wgmma_128x128(const bf16* a, const bf16* b, bf16* c, int n, int k) {
  multiply<2, 128, 3, 0>(a, b, c, n, k);
}

// Two warpgroups, and four stages of 128 x 256 x 64, with one wgmma-group always in flight.
extern "C" __global__ void __launch_bounds__(256) wgmma_128x256(const bf16* a, const bf16* b, bf16* c, int n, int k) {
  multiply<2, 256, 4, 1>(a, b, c, n, k);
}
