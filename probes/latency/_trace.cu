// Runs a script of memory accesses on one SM, and times single loads. The access types, such as CA and TEXTURE, are
// macros that come from `Access` in _trace.py.
#include "_one_sm.cuh"

__constant__ u32 constants[CONSTANT_WORDS];

// An access of 0 is a timed load, repeated `count` times. `first` and `stride` are in words.
struct alignas(16) Step {
  u32 access, first, count, stride;
};

struct Memory {
  u32* words;
  u64 texture;
  u32 stamp, zero;
  const u32* scratch;
};

template <u32 ACCESS>
__device__ __forceinline__ u64 address_of(const Memory& memory, u32 word) {
  if (ACCESS == SHARED) return __cvta_generic_to_shared(memory.scratch + word);
  if (ACCESS == CONSTANT) return __cvta_generic_to_constant(constants + word);
  if (ACCESS == TEXTURE || ACCESS == NOTHING) return word;
  return u64(memory.words + word);
}

template <u32 ACCESS>
__device__ __forceinline__ u32 issue_access(const Memory& memory, u64 address) {
  u32 value = 0;
#define LOAD(NAME, PTX) \
  if constexpr (ACCESS == NAME) asm volatile(PTX " %0, [%1];" : "=r"(value) : "l"(address) : "memory")
#define LOAD_WITH_POLICY(NAME, POLICY)                                    \
  if constexpr (ACCESS == NAME)                                           \
  asm volatile("{ .reg .b64 p; createpolicy.fractional." POLICY ".b64 p;" \
               "  ld.global.L2::cache_hint.u32 %0, [%1], p; }"            \
               : "=r"(value) : "l"(address) : "memory")
  LOAD(SHARED, "ld.volatile.shared.u32");
  LOAD(CONSTANT, "ld.const.u32");
  LOAD(PLAIN, "ld.global.u32");
  LOAD(CA, "ld.global.ca.u32");
  LOAD(CG, "ld.global.cg.u32");
  LOAD(CS, "ld.global.cs.u32");
  LOAD(CV, "ld.global.cv.u32");
  LOAD(NC, "ld.global.nc.u32");
  LOAD(L1_NO_ALLOCATE, "ld.global.L1::no_allocate.u32");
  LOAD(L1_EVICT_FIRST, "ld.global.L1::evict_first.u32");
  LOAD(L1_EVICT_LAST, "ld.global.L1::evict_last.u32");
  LOAD(L2_128B, "ld.global.L2::128B.u32");
#if __CUDA_ARCH__ >= 800
  LOAD(L2_256B, "ld.global.L2::256B.u32");
  LOAD_WITH_POLICY(L2_EVICT_FIRST, "L2::evict_first");
  LOAD_WITH_POLICY(L2_EVICT_LAST, "L2::evict_last");
  if constexpr (ACCESS == DEMOTE)
    asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(address & ~127ull));
#endif
  if constexpr (ACCESS == NOTHING) value = address;
  if constexpr (ACCESS == TEXTURE)
    asm volatile("{ .reg .u32 y, z, w; tex.1d.v4.u32.s32 {%0, y, z, w}, [%1, {%2}]; }"
                 : "=r"(value) : "l"(memory.texture), "r"(u32(address)) : "memory");
  if constexpr (ACCESS == ATOMIC)
    asm volatile("atom.global.add.u32 %0, [%1], %2;" : "=r"(value) : "l"(address), "r"(memory.zero) : "memory");
  if constexpr (ACCESS == STORE) asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(memory.stamp) : "memory");
  return value;
}

// Returns the word that access `i` of a sweep touches. A hash picks the sector within each stride, so that large
// strides do not all map to a few cache sets.
__device__ __forceinline__ u32 word_index(const Step& step, u32 i) {
  return step.first + i * step.stride + (i * 0x9E3779B1u >> 16 & (step.stride - 1) & ~7u);
}

// The whole warp shares a step's untimed accesses. Each access type is one bit, and the template recursion tests the
// bits one by one, because a switch would read its jump table through the constant cache.
template <u32 ACCESS>
__device__ __forceinline__ u32 sweep(const Memory& memory, const Step& step) {
  u32 sum = 0;
  if (step.access & ACCESS) {
#pragma unroll 1
    for (u32 first = threadIdx.x; first < step.count; first += 4 * 32) {
      u32 values[4] = {};
#pragma unroll
      for (u32 j = 0; j < 4; ++j)
        if (first + 32 * j < step.count)
          values[j] = issue_access<ACCESS>(memory, address_of<ACCESS>(memory, word_index(step, first + 32 * j)));
      sum += values[0] + values[1] + values[2] + values[3];
    }
  }
  if constexpr (ACCESS > 1) sum += sweep<ACCESS / 2>(memory, step);
  return sum;
}

// A value that has passed through a shuffle stays in a register. A kernel parameter would be reloaded through the
// constant cache at each use.
template <typename T>
__device__ __forceinline__ T pin_in_register(T value) {
  return __shfl_sync(~0u, value + threadIdx.x, 0);
}

// The script and its results stay in shared memory, so that the caches see only the script's accesses. Each timed load
// is followed by a store of its value, which keeps the second clock read from issuing before the load has returned.
extern "C" __global__ void __launch_bounds__(32) trace(u32 sm, u32* claimed, u32 ticket, const Step* script, u32 steps,
                                                       u32* words, u64 texture, u32 seed, u32* results) {
  extern __shared__ Step staged[];
  __shared__ u32 scratch[32];
  __shared__ volatile u32 sums[32], wanted[32];
  if (!claim_sm(sm, claimed, ticket)) return;
  for (u32 i = threadIdx.x; i < steps; i += 32)
    reinterpret_cast<uint4*>(staged)[i] = __ldcg(reinterpret_cast<const uint4*>(script) + i);
  scratch[threadIdx.x] = random_word(threadIdx.x, seed);
  sums[threadIdx.x] = 0;
  const Memory memory{(u32*)pin_in_register(u64(words)), texture, pin_in_register(ticket), pin_in_register(0u),
                      scratch};
  steps = pin_in_register(steps);
  busy_wait(50'000);  // wait until the other blocks have exited

#pragma unroll 1
  for (u32 index = 0; index < steps; ++index) {
    __syncwarp();
    const Step step = staged[index];
    wanted[threadIdx.x] = step.first;
    __syncwarp();
    if (step.access & PAUSE) {
      busy_wait(step.count);
    } else if (step.access) {
      sums[threadIdx.x] += sweep<LAST_SWEEP_ACCESS>(memory, step);
    } else if (threadIdx.x == 0) {
      volatile u32* result = reinterpret_cast<u32*>(&staged[index]);
#pragma unroll 1
      for (u32 repeat = 0; repeat < step.count; ++repeat) {
        // The address is reloaded each time and indexed by lane. Otherwise the compiler would hoist the load out of the
        // loop, or turn the atomic into a warp-aggregated one.
        const u64 address = address_of<TIMED_ACCESS>(memory, wanted[lane_id()]);
        const u32 folded_address = u32(address) + u32(address >> 32);
        result[3] = folded_address;  // keeps the address arithmetic ahead of the first clock read
        const u64 begin = cycles();
        const u32 value = issue_access<TIMED_ACCESS>(memory, address);
        result[0] = value;
        result[1 + repeat] = cycles_since(begin);
        // Keep both registers live. Reusing either in the timed region would stall until its store had read it.
        result[3] = value, result[3] = folded_address;
      }
    }
  }
  __syncwarp();
  results[threadIdx.x] = sums[threadIdx.x];
  for (u32 i = threadIdx.x; i < 4 * steps; i += 32) results[32 + i] = reinterpret_cast<u32*>(staged)[i];
}
