// A BF16 matrix-vector product that sums in FP32, with one warp per row.
// right plain: strided sums and a shuffle tree
// right pairs: two elements per step, with a tail
// right serial: one lane sums the row in order
// right backwards threads=256: the columns in reverse order
// fault bf16_accumulator: one lane sums the row in BF16 [9, 512; a += 3; x += 3]
// fault fp16_inputs: the values pass through FP16, whose range is smaller [9, 77; a *= 1e5]
// fault fp16_partial_sums: the lanes exchange FP16 sums [9, 77; a *= 1e3; x *= 1e3]
// fault pairs_without_tail: an odd last column is dropped [9, 77]
// fault pairs_unmasked: an odd row takes a term from the next [9, 77; x *= 1e-3]
// fault swapped_pair: the halves of a pair of x are exchanged [9, 64]
// fault short_tree: the shuffles start at 8 [9, 77]
// fault stride_is_rows: the wrong leading dimension [9, 77]
// fault aligned_stride: the rows are taken to be padded to 8 [9, 77]
// fault column_major: A is read transposed [9, 77]
// fault drops_last_rows: the grid is rounded down [9, 77]
// fault staged_prefix: x wraps round in a buffer of 512 [5, 600]

__device__ inline float from_bf16(Half bits) { return __uint_as_float(unsigned(bits) << 16); }

__device__ inline Half to_bf16(float value) {
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fc0 : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}

template <int V>
__global__ void kernel(const Half* a, const Half* x, Half* out, int rows, int n) {
  const int lane = threadIdx.x % 32, warps = blockDim.x / 32, row = blockIdx.x * warps + threadIdx.x / 32;
  const bool active = row < (IS(drops_last_rows) ? rows / warps * warps : rows);
  constexpr int W = IS(pairs) || IS(pairs_without_tail) || IS(pairs_unmasked) ? 2 : 1;
  constexpr int LANES = IS(serial) || IS(bf16_accumulator) ? 1 : 32;
  const int stride = IS(stride_is_rows) ? rows : IS(aligned_stride) ? (n + 7) / 8 * 8 : n;
  const int end = IS(pairs_without_tail) ? n / 2 * 2 : IS(pairs_unmasked) ? (n + 1) / 2 * 2 : n;
  float sum = 0.f;
  for (int first = lane * W; active && lane < LANES && first < end; first += LANES * W) {
    for (int i = first; i < min(end, first + W); ++i) {
      const int c = IS(backwards) ? n - 1 - i : i;
      float u = from_bf16(a[IS(column_major) ? c * rows + row : row * stride + c]);
      float v = from_bf16(x[IS(swapped_pair) ? c ^ 1 : IS(staged_prefix) ? c % 512 : c]);
      if (IS(fp16_inputs)) u = fp16(u), v = fp16(v);
      sum = fmaf(u, v, sum);
      if (IS(bf16_accumulator)) sum = from_bf16(to_bf16(sum));
    }
  }
  if (IS(fp16_partial_sums)) sum = fp16(sum);
  for (int step = IS(short_tree) ? 8 : 16; step > 0; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
  if (active && lane == 0) out[row] = to_bf16(sum);
}
