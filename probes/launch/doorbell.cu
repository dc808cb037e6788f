#include "_stir.cuh"

constexpr u32 LINE = 32;  // words; the host's bell and each of its answers have a line of their own

// Every block adds its share, and counts itself in the low half. The last one sends the sum to the host.
__device__ __forceinline__ void take_part(u32 request, u64* tally, volatile u32* answer) {
  const u64 share = (u64(stir(request + blockIdx.x)) << 32) + 1;
  const u64 sum = atomicAdd(tally, share) + share;
  if (u32(sum) == gridDim.x) *answer = u32(sum >> 32) | 1;
}

extern "C" __global__ void once(u32 request, u64* tally, volatile u32* answer) { take_part(request, tally, answer); }

// Block 0 polls the bell over the link, and passes each new request on through device memory.
// Every block gives up at the deadline, so a host that never rings cannot leave the card spinning.
extern "C" __global__ void serve(volatile u32* lines, volatile u32* relay, u64* tallies, u32 rounds, u64 limit_ns) {
  const u64 deadline = nanoseconds() + limit_ns;
  const volatile u32* bell = blockIdx.x == 0 ? lines : relay;
  u32 last = 0;
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
    u32 request;
#pragma unroll 1
    do {
      if (nanoseconds() > deadline) return;
      request = *bell;
    } while (request == last);
    if (blockIdx.x == 0) *relay = request;
    take_part(last = request, tallies + round, lines + LINE * (1 + round));
  }
}
