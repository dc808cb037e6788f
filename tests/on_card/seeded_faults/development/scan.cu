// An inclusive prefix sum with one block per row. A fault's line names an input on which it is wrong.
// right plain: Hillis and Steele's scan of each chunk, with a carry
// right large_chunks threads=512: chunks of 512
// right shuffles threads=32: a warp's scan by shuffles
// right sequential threads=32: one thread, in order
// fault exclusive: any row that is not zero
// fault no_carry: a width above 128
// fault carry_of_one_chunk: a width above 256
// fault carry_misses_last: a width above 128
// fault drops_partial_chunk: a width that is no multiple of 128
// fault stops_a_step_early: a width above 64
// fault strict_comparison: a width above 1
// fault no_barrier_before_write: a width above 32, when warps run out of step
// fault half_carry: a carry that FP16 cannot hold exactly
// fault at_most_four_chunks: a width above 512
// fault scans_in_place: any input, which is left changed
// fault stores_past_row: a width that is no multiple of 128, whose stores spill into the next row
// fault cached_by_shape: a second input of the same shape

template <int V>
__global__ void kernel(float* x, float* out, int columns) {
  __shared__ float chunk[512];
  volatile float* shared = chunk;
  const int t = threadIdx.x, size = blockDim.x;
  x += blockIdx.x * columns, out += blockIdx.x * columns;
  float carry = 0.f;
  if (IS(sequential)) {
    for (int c = 0; t == 0 && c < columns; ++c) out[c] = carry += x[c];
    return;
  }
  int end = IS(drops_partial_chunk) ? columns / size * size : columns;
  if (IS(at_most_four_chunks)) end = min(end, 4 * size);
  for (int first = 0; first < end; first += size) {
    const int c = first + t;
    const float value = c < columns ? x[c] : 0.f;
    float sum = value;
    if (IS(shuffles)) {
      for (int step = 1; step < 32; step *= 2) {
        const float earlier = __shfl_sync(ALL_LANES, sum, max(t - step, 0));
        if (t >= step) sum += earlier;
      }
    }
    shared[t] = sum;
    __syncthreads();
    for (int step = 1; !IS(shuffles) && step < (IS(stops_a_step_early) ? size / 2 : size); step *= 2) {
      if (t >= step + IS(strict_comparison)) sum += shared[t - step];
      if (!IS(no_barrier_before_write)) __syncthreads();
      shared[t] = sum;
      __syncthreads();
    }
    if (c < columns || IS(stores_past_row)) out[c] = carry + sum - (IS(exclusive) ? value : 0.f);
    if (c < columns && IS(scans_in_place)) x[c] = carry + sum;
    const float total = shared[size - 1 - IS(carry_misses_last)];
    carry = IS(no_carry) ? 0.f : IS(carry_of_one_chunk) ? total : IS(half_carry) ? fp16(carry + total) : carry + total;
    __syncthreads();
  }
}
