#include "_hash.cuh"

constexpr u32 WORDS_PER_LINE = 32;  // the doorbell and each answer have a cache line to themselves

// Each block adds its hash to the high half of the total and 1 to the low half. The last one sends the sum to the host.
__device__ __forceinline__ void contribute(u32 request, u64* total, volatile u32* answer) {
  const u64 addend = (u64(hash_word(request + blockIdx.x)) << 32) + 1;
  const u64 sum = atomicAdd(total, addend) + addend;
  if (u32(sum) == gridDim.x) *answer = u32(sum >> 32) | 1;
}

extern "C" __global__ void once(u32 request, u64* total, volatile u32* answer) { contribute(request, total, answer); }

// Block 0 polls the doorbell in host memory, and relays each new request to the other blocks through device memory.
// Every block gives up at the deadline, so a host that never sends a request cannot leave the card spinning.
extern "C" __global__ void serve(volatile u32* lines, volatile u32* relay, u64* totals, u32 requests, u64 limit_ns) {
  const u64 deadline = nanoseconds() + limit_ns;
  const volatile u32* doorbell = blockIdx.x == 0 ? lines : relay;
  u32 last = 0;
#pragma unroll 1
  for (u32 index = 0; index < requests; ++index) {
    u32 request;
#pragma unroll 1
    do {
      if (nanoseconds() > deadline) return;
      request = *doorbell;
    } while (request == last);
    if (blockIdx.x == 0) *relay = request;
    contribute(last = request, totals + index, lines + WORDS_PER_LINE * (1 + index));
  }
}
