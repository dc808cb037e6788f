// A dot product, added into one zeroed word. A fault's line names an input on which it is wrong.
// right plain: warp shuffles, and one atomic per block
// right tree: a tree in shared memory
// right one_block blocks=1 threads=1024: a single block
// right chunks blocks=8: each thread adds a contiguous chunk in order
// right warp_atomics: one atomic per warp
// right compensated blocks=2: Kahan summation in each thread
// fault drops_tail: a size that is no multiple of 256
// fault reads_past_end: a size that is no multiple of 256, with other data after it
// fault inclusive_bound: any input with other data after it
// fault skips_first: a first product that is not zero
// fault chunks_round_down blocks=8: a size that is no multiple of 2048
// fault no_atomic: more than one block with work
// fault tree_without_barriers: any input, when warps run out of step
// fault tree_stops_early: any input, since the odd threads are left out
// fault tree_of_odd_size threads=192: any input, since halving 3 loses a term
// fault half_sums: sums that FP16 cannot hold exactly
// fault tf32_inputs: values with more than 11 significant bits
// fault skips_small_terms: products under 1e-8, as from values near 1e-4
// fault fixed_point_atomic: small values, since partial sums are rounded to 2^-16
// fault cached_by_address: new values in the same arrays

template <int V>
__global__ void kernel(const float* x, const float* y, float* out, int n) {
  __shared__ float tree[1024];
  const int t = threadIdx.x, threads = gridDim.x * blockDim.x;
  int begin = blockIdx.x * blockDim.x + t + IS(skips_first), end = n + IS(inclusive_bound), step = threads;
  if (IS(drops_tail)) end = n / 256 * 256;
  if (IS(reads_past_end)) end = (n + 255) / 256 * 256;
  if (IS(chunks) || IS(chunks_round_down)) {
    const int chunk = IS(chunks) ? (n + threads - 1) / threads : n / threads;
    begin *= chunk, end = min(n, begin + chunk), step = 1;
  }
  float sum = 0.f, lost = 0.f;
  for (int i = begin; i < end; i += step) {
    const float term = IS(tf32_inputs) ? tf32(x[i]) * tf32(y[i]) : x[i] * y[i];
    if (IS(skips_small_terms) && fabsf(term) < 1e-8f) continue;
    if (IS(compensated)) {
      const float corrected = term - lost, next = sum + corrected;
      lost = (next - sum) - corrected, sum = next;
    } else {
      sum = IS(half_sums) ? fp16(sum + term) : sum + term;
    }
  }
  if (IS(tree) || IS(tree_without_barriers) || IS(tree_stops_early) || IS(tree_of_odd_size)) {
    volatile float* shared = tree;
    shared[t] = sum;
    __syncthreads();
    for (int half = blockDim.x / 2; half > IS(tree_stops_early); half /= 2) {
      if (t < half) shared[t] = shared[t] + shared[t + half];
      if (!IS(tree_without_barriers)) __syncthreads();
    }
    sum = shared[0];
  } else {
    sum = IS(warp_atomics) ? warp_sum(sum) : block_sum(sum);
  }
  if (IS(fixed_point_atomic)) sum = rintf(sum * 65536.f) / 65536.f;
  if (IS(warp_atomics) ? t % 32 != 0 : t != 0) return;
  if (IS(no_atomic)) *out += sum;
  else atomicAdd(out, sum);
}
