#include "hopper.cuh"

// A kernel with a fault runs only in the emulator.
enum Fault { NONE, NO_WAIT_FOR_LOAD, NO_WAIT_FOR_STORE, NO_INIT };

// Each block adds one to its `words` words, in shared memory, and then clears that.
extern "C" __global__ void bulk_copy(u32* out, const u32* in, int words, int fault) {
  __shared__ u64 loaded;
  u32* staged = (u32*)aligned_shared();
  const u32 barrier = address_of(&loaded);
  in += blockIdx.x * words, out += blockIdx.x * words;
  if (threadIdx.x == 0) {
    if (fault != NO_INIT) init(barrier, 1);
    fence_async();
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(in), "r"(4 * words) : "memory");
    arrive_expecting(barrier, 4 * words);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(address_of(staged)), "l"(in), "r"(4 * words), "r"(barrier) : "memory");
  }
  __syncthreads();
  if (fault != NO_WAIT_FOR_LOAD) wait(barrier, 0);
  for (int i = threadIdx.x; i < words; i += blockDim.x) staged[i] += 1;
  fence_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 ::"l"(out), "r"(address_of(staged)), "r"(4 * words) : "memory");
    commit_bulk();
    if (fault != NO_WAIT_FOR_STORE) wait_for_bulk();
  }
  __syncthreads();
  ((volatile u32*)staged)[threadIdx.x] = 0;
}

#define BY_RANK(COPY)                              \
  if (rank == 1) COPY("1d", "%3");                 \
  if (rank == 2) COPY("2d", "%3, %4");             \
  if (rank == 3) COPY("3d", "%3, %4, %5");         \
  if (rank == 4) COPY("4d", "%3, %4, %5, %6");     \
  if (rank == 5) COPY("5d", "%3, %4, %5, %6, %7")
#define OPERANDS \
  ::"r"(address_of(box)), "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]) : "memory"
#define LOAD(RANK, AT)                                                                                              \
  asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {" AT \
               "}], [%2];" OPERANDS)
#define STORE(RANK, AT) \
  asm volatile("cp.async.bulk.tensor." RANK ".global.shared::cta.bulk_group [%1, {" AT "}], [%0];" OPERANDS)

// Loads the box at some coordinates, `shift` chunks into shared memory, and writes it out as it lies there.
extern "C" __global__ void box_load(uint4* image, TENSOR_MAP map, const int* at, int rank, int chunks, int shift) {
  __shared__ u64 loaded;
  const uint4* box = aligned_shared() + shift;
  const u32 barrier = address_of(&loaded);
  if (threadIdx.x == 0) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
    init(barrier, 1);
    fence_async();
    arrive_expecting(barrier, 16 * chunks);
    BY_RANK(LOAD);
  }
  __syncthreads();
  wait(barrier, 0);
  for (int i = threadIdx.x; i < chunks; i += blockDim.x) image[i] = box[i];
}

extern "C" __global__ void box_store(TENSOR_MAP map, const uint4* image, const int* at, int rank, int chunks, int shift) {
  uint4* box = aligned_shared() + shift;
  const u32 barrier = 0;
  for (int i = threadIdx.x; i < chunks; i += blockDim.x) box[i] = image[i];
  fence_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    BY_RANK(STORE);
    commit_bulk();
    wait_for_bulk();
  }
}

DEVICE u32 test_wait(u32 barrier, u32 parity) {
  u32 done;
  asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
               : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  return done;
}

// Two warps use the other mbarrier operations. Each thread writes four words: two that the other warp copied, a bit
// for each look at a phase, and the second term of a complex product in FP16.
extern "C" __global__ void handshakes(uint4* out, const u32* in) {
  __shared__ u64 barriers[4];
  __shared__ u32 staged[2][64];
  const u32 t = threadIdx.x, first = address_of(barriers);
  const u32 copied = first, counted = first + 8, dropped = first + 16, transferred = first + 24;
  if (t < 4) init(first + 8 * t, 64);
  __syncthreads();

  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address_of(&staged[0][t])), "l"(in + t) : "memory");
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(copied) : "memory");
  wait(copied, 0);
  const u32 x = staged[0][63 - t];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address_of(&staged[1][t])), "l"(in + 64 + t) : "memory");
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(copied) : "memory");
  u64 token;
  asm volatile("mbarrier.arrive.shared::cta.b64 %0, [%1];" : "=l"(token) : "r"(copied) : "memory");
  u32 done = 0;
#pragma unroll 1
  for (int tries = 0; tries < MOST_TRIES && !done; ++tries)
    asm volatile("{.reg .pred p; mbarrier.try_wait.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(copied), "l"(token) : "memory");
  const u32 y = staged[1][63 - t];

  if (t == 0) asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], 48;" ::"r"(transferred) : "memory");
  arrive(transferred);
  if (t < 32) arrive(dropped);
  else asm volatile("mbarrier.arrive_drop.shared::cta.b64 _, [%0];" ::"r"(dropped) : "memory");
  __syncthreads();
  u32 seen = test_wait(counted, 0) | test_wait(dropped, 0) << 1 | test_wait(transferred, 0) << 2;
  __syncthreads();
  if (t < 2) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], 32;" ::"r"(counted) : "memory");
  if (t < 32) arrive(dropped);
  if (t == 0) asm volatile("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%0], 48;" ::"r"(transferred) : "memory");
  __syncthreads();
  seen |= test_wait(counted, 0) << 3 | test_wait(dropped, 1) << 4 | test_wait(transferred, 0) << 5;

  u32 term;
  asm("{.reg .b16 re, im; .reg .b32 turned; mov.b32 {re, im}, %2; neg.f16 re, re; mov.b32 turned, {im, re};"
      "fma.rn.f16x2 %0, %1, turned, %3;}" : "=r"(term) : "r"(in[t]), "r"(in[64 + t]), "r"(in[128 + t]));
  out[t] = make_uint4(x, y, seen, term);
}
