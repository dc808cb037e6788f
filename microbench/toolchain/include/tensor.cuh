// Moves tiles between memory and tensor-core operands. microbench.tensor_forms.definition() builds each form on these.
// In memory a tile is dense rows of words: A is M by K, B is N by K, and the sums are M by N.
// A sparse A holds only the half of each row that is kept.
#pragma once
#include "microbench.cuh"

#define UNROLLED _Pragma("unroll")

template <typename Word, int COUNT>
struct Registers {
  Word words[COUNT];
};

// The sizes of a form. On its own it serves wmma, whose loads and stores are instructions.
template <typename W, int M_, int N_, int A_ROW_, int B_ROW_, int SUM_ROW_, int A_COUNT, int B_COUNT, int SUM_COUNT>
struct Opaque {
  using Word = W;
  using A = Registers<W, A_COUNT>;
  using B = Registers<W, B_COUNT>;
  using Sums = Registers<W, SUM_COUNT>;
  static constexpr int M = M_, N = N_, A_ROW = A_ROW_, B_ROW = B_ROW_, SUM_ROW = SUM_ROW_;
  static constexpr int A_WORDS = M * A_ROW, B_WORDS = N * B_ROW, SUM_WORDS = M * SUM_ROW;
  static constexpr int THREADS = M == 64 ? 128 : 32;
};

// The documented layouts of mma and wgmma. Four lanes share a row, and each warp of a warpgroup has 16 rows.
template <typename W, int... SIZES>
struct Fragments : Opaque<W, SIZES...> {
  using Is = Opaque<W, SIZES...>;
  static constexpr int HALVES = Is::M == 8 ? 1 : 2, PAIR = 2 * Is::SUM_ROW / Is::N;  // words that hold two sums

  static __device__ __forceinline__ u32 row(int half) {
    return threadIdx.x % Is::THREADS / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
  }
  static __device__ __forceinline__ u32 sum_at(int i) {
    return row(i / PAIR % HALVES) * Is::SUM_ROW + (i / PAIR / HALVES * 4 + threadIdx.x % 4) * PAIR + i % PAIR;
  }
  template <int COUNT>
  static __device__ __forceinline__ void load_a(Registers<W, COUNT>& a, const volatile W* tile) {
    UNROLLED for (int i = 0; i < COUNT; ++i) a.words[i] = tile[row(i % HALVES) * Is::A_ROW + i / HALVES * 4 + threadIdx.x % 4];
  }
  template <int COUNT>
  static __device__ __forceinline__ void load_b(Registers<W, COUNT>& b, const volatile W* tile) {
    UNROLLED for (int i = 0; i < COUNT; ++i) b.words[i] = tile[row(0) * Is::B_ROW + i * 4 + threadIdx.x % 4];
  }
  template <int COUNT>
  static __device__ __forceinline__ void load_sums(Registers<W, COUNT>& d, const W* tile) {
    UNROLLED for (int i = 0; i < COUNT; ++i) d.words[i] = tile[sum_at(i)];
  }
  template <int COUNT>
  static __device__ __forceinline__ void store_sums(W* tile, const Registers<W, COUNT>& d) {
    UNROLLED for (int i = 0; i < COUNT; ++i) tile[sum_at(i)] = d.words[i];
  }
};

// Volta's FP16 m8n8k4: lanes 0 to 3 and 16 to 19 make one product, and so on. All four are given the same tiles.
template <typename W, int... SIZES>
struct QuadPairs : Opaque<W, SIZES...> {
  using Is = Opaque<W, SIZES...>;

  static __device__ __forceinline__ u32 row() { return threadIdx.x % 4 + threadIdx.x % 32 / 16 * 4; }
  static __device__ __forceinline__ u32 sum_at(int i) {
    if (Is::SUM_ROW == 4) return row() * 4 + i;
    return ((row() & 5) + (i & 2)) * 8 + (i & 5) + (threadIdx.x & 2);
  }
  static __device__ __forceinline__ void load_a(Registers<W, 2>& a, const volatile W* tile) {
    a = {tile[2 * row()], tile[2 * row() + 1]};
  }
  static __device__ __forceinline__ void load_b(Registers<W, 2>& b, const volatile W* tile) { load_a(b, tile); }
  static __device__ __forceinline__ void load_sums(typename Is::Sums& d, const W* tile) {
    UNROLLED for (int i = 0; i < Is::SUM_ROW; ++i) d.words[i] = tile[sum_at(i)];
  }
  static __device__ __forceinline__ void store_sums(W* tile, const typename Is::Sums& d) {
    UNROLLED for (int i = 0; i < Is::SUM_ROW; ++i) tile[sum_at(i)] = d.words[i];
  }
};

// Tiles in shared memory, as wgmma reads them. They lie side by side along K, cut into panels SWIZZLE bytes wide, in
// which a 16-byte chunk's place is XORed with its 128-byte line. 16 means no swizzle. `place` is aligned to 1 KiB.
template <int ROWS, int ROW_WORDS, int SWIZZLE>
struct Staged {
  static constexpr u32 CHUNKS = ROW_WORDS / 4, PANEL = SWIZZLE / 16;  // of a tile's row, and of a panel's
  uint4* place;

  static __device__ __forceinline__ u32 chunk_at(u32 row, u32 column) {
    return (column / PANEL * ROWS + row) * PANEL + column % PANEL;
  }
  // The block must meet at a barrier before any wgmma reads the tile.
  __device__ __forceinline__ void fill(int tile, const u32* rows) const {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < ROWS * CHUNKS; i += blockDim.x) {
      const u32 at = chunk_at(i / CHUNKS, tile * CHUNKS + i % CHUNKS);
      place[at ^ (at / 8 % PANEL)] = reinterpret_cast<const uint4*>(rows)[i];
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  // The address, the steps to the next panel and to the next eight rows, and the mode. Sizes are in chunks.
  __device__ __forceinline__ u64 descriptor(int tile) const {
    constexpr u64 MODE = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : SWIZZLE == 32 ? 3 : 0;
    const u32 start = (u32(__cvta_generic_to_shared(place)) & 0x3FFFF) / 16 + chunk_at(0, tile * CHUNKS);
    return start + (ROWS * PANEL << 16) | u64(8 * PANEL) << 32 | MODE << 62;
  }
};

// Keeps the compiler from moving a use of the sums across an asynchronous boundary.
template <int COUNT>
__device__ __forceinline__ void pin(Registers<u32, COUNT>& sums) {
  UNROLLED for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(sums.words[i])::"memory");
}

__device__ __forceinline__ void warpgroup_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Waits for the result of every wgmma issued.
__device__ __forceinline__ void warpgroup_wait() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
