// Counts of integers, written into an argument. A fault's line names an input on which it is wrong.
// right plain: private bins in shared memory
// right global_atomics: atomics on global memory alone
// right one_block blocks=1 threads=1024: a single block
// fault shared_without_atomics: two equal values in one warp
// fault merge_without_atomics: a bin that several blocks fill at once
// fault merge_overwrites: a bin that several blocks fill
// fault not_cleared: counts that are not zero on entry
// fault drops_tail: a size that is no multiple of 256
// fault tail_counts_as_zero: a size that is no multiple of 256
// fault excludes_last_bin: a value in the last bin
// fault merges_one_bin_per_thread: more than 256 bins
// fault byte_counters: over 255 equal values in one block's share
// fault no_barrier_before_merge: any input, when warps run out of step
// fault bin_by_mask: a number of bins that is no power of two

template <int V>
__global__ void kernel(const int* values, int* counts, int n, int bins) {
  constexpr int PRIVATE = 1024;
  __shared__ int local[PRIVATE];
  const int t = threadIdx.x;
  for (int b = t; b < PRIVATE; b += blockDim.x) local[b] = 0;
  __syncthreads();
  const int end = IS(drops_tail) ? n / 256 * 256 : IS(tail_counts_as_zero) ? (n + 255) / 256 * 256 : n;
  for (int i = blockIdx.x * blockDim.x + t; i < end; i += gridDim.x * blockDim.x) {
    const int value = i < n ? values[i] : 0, b = IS(bin_by_mask) ? value & (bins - 1) : value;
    if (b < 0 || b >= bins - IS(excludes_last_bin)) continue;
    if (IS(global_atomics) || b >= PRIVATE) atomicAdd(counts + b, 1);
    else if (IS(shared_without_atomics)) local[b] += 1;
    else atomicAdd(&local[b], 1);
  }
  if (!IS(no_barrier_before_merge)) __syncthreads();
  for (int b = t; b < min(bins, IS(merges_one_bin_per_thread) ? 256 : PRIVATE); b += blockDim.x) {
    if (IS(merge_without_atomics)) counts[b] += local[b];
    else if (IS(merge_overwrites)) counts[b] = local[b];
    else atomicAdd(counts + b, IS(byte_counters) ? local[b] & 255 : local[b]);
  }
}
