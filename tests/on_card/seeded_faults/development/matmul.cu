// An FP32 matrix product in tiles of shared memory. A fault's line names an input on which it is wrong.
// right plain: tiles of 16, summed in order
// right large_tiles tile=32: tiles of 32
// right tile_sums: a partial sum for each tile
// right split_k splits=4: split-K with atomics into a zeroed output
// right backwards: the tiles in reverse order
// fault drops_last_k_tile: a k that is no multiple of 16
// fault unmasked_k: a k that is no multiple of 16, with other data after the arrays
// fault clamps_k_index: a k that is no multiple of 16, whose last term is repeated
// fault stale_tile: a k above 16 that is no multiple of 16
// fault unmasked_columns: an n that is no multiple of 16, whose stores spill into the next row
// fault drops_last_rows: an m that is no multiple of 16
// fault b_stride_is_k: an n that differs from k
// fault output_stride_is_m: an m that differs from n
// fault b_transposed: any B that is not symmetric
// fault no_barrier_after_use: a k above 16, when warps run out of step
// fault tf32_inputs: values with more than 11 significant bits
// fault bf16_tile_of_b: values with more than 8 significant bits
// fault split_without_atomics splits=4: a k above 16, when blocks overlap
// fault split_rounds_down splits=4: a number of k tiles that is no multiple of 4
// fault accumulates: an output that is not zero on entry
// fault skips_small_values: values of A under 1e-6

template <int V>
__global__ void kernel(const float* a, const float* b, float* out, int m, int n, int k) {
  constexpr int T = IS(large_tiles) ? 32 : 16;
  __shared__ float tile_a[T][T], tile_b[T][T];
  const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * T + y, column = blockIdx.x * T + x;
  const int tiles = IS(drops_last_k_tile) ? k / T : (k + T - 1) / T, splits = gridDim.z;
  const int share = IS(split_rounds_down) ? tiles / splits : (tiles + splits - 1) / splits;
  float sum = 0.f;
  for (int i = blockIdx.z * share; i < min(tiles, int(blockIdx.z + 1) * share); ++i) {
    const int first = (IS(backwards) ? tiles - 1 - i : i) * T;
    int ka = first + x, kb = first + y;
    if (IS(clamps_k_index)) ka = min(ka, k - 1), kb = min(kb, k - 1);
    const bool in_a = row < m && (ka < k || IS(unmasked_k)), in_b = column < n && (kb < k || IS(unmasked_k));
    float va = in_a ? a[row * k + ka] : 0.f;
    float vb = in_b ? b[IS(b_transposed) ? column * k + kb : kb * (IS(b_stride_is_k) ? k : n) + column] : 0.f;
    if (IS(tf32_inputs)) va = tf32(va), vb = tf32(vb);
    if (IS(bf16_tile_of_b)) vb = bf16(vb);
    if (IS(skips_small_values) && fabsf(va) < 1e-6f) va = 0.f;
    if (in_a || !IS(stale_tile) || i == 0) tile_a[y][x] = va;
    if (in_b || !IS(stale_tile) || i == 0) tile_b[y][x] = vb;
    __syncthreads();
    float partial = IS(tile_sums) ? 0.f : sum;
    for (int j = 0; j < T; ++j) partial = fmaf(tile_a[y][j], tile_b[j][x], partial);
    sum = IS(tile_sums) ? sum + partial : partial;
    if (!IS(no_barrier_after_use)) __syncthreads();
  }
  if (row >= (IS(drops_last_rows) ? m / T * T : m) || (column >= n && !IS(unmasked_columns))) return;
  out += row * (IS(output_stride_is_m) ? m : n) + column;
  if (IS(split_k) || IS(split_rounds_down)) atomicAdd(out, sum);
  else if (IS(split_without_atomics) || IS(accumulates)) *out += sum;
  else *out = sum;
}
