#include "block.cuh"

constexpr u32 SPAN_WORDS = SPAN_BYTES / 4;
constexpr u32 WORDS = WIDTH / 4;
__constant__ u32 table[SPAN_WORDS];

struct alignas(WIDTH) Access {
  u32 words[WORDS];
};

// Every warp repeats one request, whose lanes are at `offsets`. Its copies are COPY_BYTES apart. The compiler cannot
// know that `zero` is 0, so it keeps every access in the loop. The first pass fills the caches.
extern "C" __global__ void __launch_bounds__(1024, 1)
    repeat(const u32* words, const u32* offsets, Span* span, u32* sums, u32* stored) {
  __shared__ alignas(128) u32 tile[SPAN_WORDS];
  for (u32 i = threadIdx.x; i < SPAN_WORDS; i += blockDim.x) tile[i] = words[i];
  const u32 zero = offsets[32];
  u32 offset = offsets[threadIdx.x % 32], sum = 0;
  [[maybe_unused]] const Access first_words = *reinterpret_cast<const Access*>(words);
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    __syncthreads();
    const Stopwatch stopwatch;
#pragma unroll 1
    for (u32 iteration = 0; iteration < ITERATIONS; ++iteration, offset += zero) {
      const void* memory = GLOBAL ? words : CONSTANT ? table : tile;
      Access* first = (Access*)((const char*)memory + offset);
#pragma unroll
      for (u32 copy = 0; copy < COPIES; ++copy) {
        Access* place = first + copy * COPY_BYTES / WIDTH;
#if STORE
        *place = first_words;
#elif ATOMIC
        atomicAdd(place->words, 3 + zero);
#else
        const Access loaded = *place;
        for (u32 word : loaded.words) sum += word;
#endif
      }
    }
    stop_together(stopwatch, sum + offset + 1024, span);
  }
  sums[threadIdx.x] = sum;
  for (u32 i = threadIdx.x; i < SPAN_WORDS; i += blockDim.x) stored[i] = tile[i];
}
