// Support kernels that block the stream, read the clocks, and generate and check data.
#include "microbench.cuh"

// Blocks the stream until the host has queued the timed work, so that no host time falls between the events.
extern "C" __global__ void gate(volatile u32* released, u32* expired, u32 ticket, u64 limit_ns) {
  const u64 deadline = nanoseconds() + limit_ns;
  while (*released != ticket) {
    if (nanoseconds() > deadline) {
      *expired = ticket;
      return;
    }
  }
}

// Timing this kernel gives the fixed cost of a launch.
extern "C" __global__ void nothing() {}

// Waits for the nanosecond timer to tick, since it moves in steps of up to a microsecond.
__device__ u64 next_tick() {
  const u64 first = nanoseconds();
  u64 now = first;
  for (int tries = 0; tries < 4096 && now == first; ++tries) now = nanoseconds();
  return now;
}

// Each SM has its own cycle counter, so each records its own pair of cycle count and time.
extern "C" __global__ void stamp(u64* timestamps, u32 slots) {
  const u64 ns = next_tick();
  const u64 cycle = cycles();
  const u32 sm = sm_id();
  if (sm < slots) reinterpret_cast<ulonglong2*>(timestamps)[sm] = {cycle, ns};
}

// Timestamps each ping from the host, and replies to it. timestamps[0] receives the length of the timer's tick.
extern "C" __global__ void echo(volatile u32* lines, u64* timestamps, u32 pings, u64 limit_ns) {
  const u64 begin = next_tick();
  timestamps[0] = next_tick() - begin;
  for (u32 ping = 1; ping <= pings; ++ping) {
    while (lines[0] != ping)
      if (nanoseconds() - begin > limit_ns) return;
    const u64 now = nanoseconds();
    lines[32 * ping] = ping;
    timestamps[ping] = now;
  }
}

// Keeps each block busy for duration_ns, and records its cycles and times, which give the SM clock.
extern "C" __global__ void spin(Span* spans, u64 duration_ns) {
  const u64 begin_ns = next_tick();
  const u64 begin_cycle = cycles();
  u64 end_ns = begin_ns;
  while (end_ns - begin_ns < duration_ns) end_ns = nanoseconds();
  const u64 end_cycle = cycles();
  if (threadIdx.x == 0) spans[blockIdx.x] = {begin_cycle, end_cycle, begin_ns, end_ns, sm_id()};
}

// Finds the longest gap between two reads of the timer. Only another process's time slice causes a long one.
extern "C" __global__ void watch(u64* longest_ns, u64 duration_ns) {
  const u64 begin = nanoseconds();
  u64 last = begin, longest = 0;
  while (last - begin < duration_ns) {
    const u64 now = nanoseconds();
    longest = max(longest, now - last);
    last = now;
  }
  *longest_ns = longest;
}

extern "C" __global__ void fill_random(u32* words, u64 count, u32 seed) {
  const u64 stride = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) words[i] = random_word(i, seed);
}

// Copies each packed row of source to target + starts[row].
extern "C" __global__ void spread(u64* target, const u64* source, const u64* starts, u64 count, u64 row_words) {
  const u64 stride = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride)
    target[starts[i / row_words] + i % row_words] = source[i];
}

// Adds the sum of (2i + 1) * words[i] to *total. The weights are odd, so any one wrong word changes it.
extern "C" __global__ void checksum(const u32* words, u64 count, u32* total) {
  const u64 stride = u64(gridDim.x) * blockDim.x;
  u32 sum = 0;
#pragma unroll 8
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) sum += (2 * u32(i) + 1) * words[i];
  for (int lane_mask = 16; lane_mask > 0; lane_mask /= 2) sum += __shfl_xor_sync(~0u, sum, lane_mask);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
