#include "_one_sm.cuh"

__constant__ u32 constants[16384];

// Every SM loads from a separate region of constant memory. One SM then times a load from each region. The load hits in
// its second-level constant cache only if the SM that loaded that region shares the cache.
extern "C" __global__ void time_constant_loads(u32 sm, u32* claimed, u32 ticket, const u32* order, u32 count,
                                               u32* latencies, u32* values) {
  __shared__ volatile u32 sink;
  sink = constants[sm_id() * WORDS_PER_SM % 16384 + threadIdx.x / 32];
  if (!claim_sm(sm, claimed, ticket)) return;
  busy_wait(100'000);  // wait until every other SM has run a block
  if (threadIdx.x != 0) return;
#pragma unroll 1
  for (u32 i = 0; i < count; ++i) {
    const u32 other_sm = order[i + lane_id()];
    const u64 address = __cvta_generic_to_constant(constants + other_sm * WORDS_PER_SM);
    sink = address;
    const u64 begin = cycles();
    u32 value;
    asm volatile("ld.const.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    sink = value;
    latencies[other_sm] = cycles_since(begin);
    values[other_sm] = value;
  }
}
