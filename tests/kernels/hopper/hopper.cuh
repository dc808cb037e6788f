// The PTX of mbarrier, TMA and wgmma. Shared memory is named by its 32-bit addresses.
typedef unsigned int u32;
typedef unsigned long long u64;
struct __align__(64) CUtensorMap {
  u64 opaque[16];
};
#define TENSOR_MAP const __grid_constant__ CUtensorMap
#define DEVICE __device__ __forceinline__

extern __shared__ uint4 dynamic_shared[];
DEVICE u32 address_of(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }
// Swizzle patterns repeat after 1024 bytes at most. A launch asks for that many more than it uses.
DEVICE uint4* aligned_shared() { return dynamic_shared + (-address_of(dynamic_shared) & 1023) / 16; }

DEVICE void fence_async() { asm volatile("fence.proxy.async;" ::: "memory"); }
DEVICE void init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
DEVICE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }
DEVICE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE u32 try_wait(u32 barrier, u32 parity) {
  u32 done;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
               : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
  return done;
}
// Waits are bounded, so that a mistake cannot hang a card.
constexpr int MOST_TRIES = 1 << 18;
DEVICE void wait(u32 barrier, u32 parity) {
#pragma unroll 1
  for (int tries = 0; tries < MOST_TRIES && !try_wait(barrier, parity); ++tries) {}
}

DEVICE void load_box(u32 to, const CUtensorMap& map, u32 barrier, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y) : "memory");
}
DEVICE void commit_bulk() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
DEVICE void wait_for_bulk() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int UNFINISHED>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(UNFINISHED) : "memory");
}

// Every product is 64 x 128, so a thread has 64 sums. TYPE is the constraint of their registers.
constexpr int SUMS = 64;
#define EACH_4(TYPE, i) TYPE(sums[i]), TYPE(sums[i + 1]), TYPE(sums[i + 2]), TYPE(sums[i + 3])
#define EACH_16(TYPE, i) EACH_4(TYPE, i), EACH_4(TYPE, i + 4), EACH_4(TYPE, i + 8), EACH_4(TYPE, i + 12)
#define EACH_SUM(TYPE) EACH_16(TYPE, 0), EACH_16(TYPE, 16), EACH_16(TYPE, 32), EACH_16(TYPE, 48)
#define TEN(tens) "%" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, %" #tens "5, %" #tens "6, %" \
                  #tens "7, %" #tens "8, %" #tens "9, "
#define SUM_REGISTERS "{" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60, %61, %62, %63}"
// Keeps the compiler from moving its uses of the sums across a fence or a wait.
#define PIN_SUMS(TYPE) asm volatile("" : EACH_SUM(TYPE)::"memory")
DEVICE int row_of_sum(int i) { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
DEVICE int column_of_sum(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }
