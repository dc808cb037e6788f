// Adds a residual and takes the RMS norm, with one block per row. It returns the norm and the sum.
// right plain: a division by the root
// right fast_root threads=256: rsqrtf
// right runs threads=32: each thread sums a contiguous run
// right double_sums threads=64: each thread sums in FP64
// fault statistics_without_residual: the squares are those of x alone [3, 301]
// fault stale_residual: the second result lacks x [3, 301]
// fault updates_residual: the sum is also stored in the argument [3, 301]
// fault no_epsilon: a row of zeros gives NaN [3, 301; x[0] = residual[0] = 0]
// fault wrong_epsilon: 1e-5 in the place of 1e-6 [3, 301; x *= 1e-3; residual *= 1e-3]
// fault epsilon_before_mean: epsilon is divided by the width too [3, 301; x *= 1e-3; residual *= 1e-3]
// fault subtracts_mean: a layer norm's variance is used [3, 301; x += 3]
// fault one_plus_weight: the weight is taken as an offset from one [3, 301]
// fault half_squares: the squares overflow FP16 [3, 301; x *= 300]
// fault bf16_sum: the sum is rounded to BF16 [3, 301]
// fault runs_round_down: the last columns are in no thread's run [3, 301]
// fault warp_sum_only: the warps never combine their sums [3, 301]
// fault reads_one_more: <= lets in the next row's first element [3, 301]

template <int V>
__global__ void kernel(const float* x, float* residual, const float* weight, float* out, float* added, int n) {
  const int t = threadIdx.x, step = blockDim.x, row = blockIdx.x * n;
  x += row, residual += row, out += row, added += row;
  const bool runs = IS(runs) || IS(runs_round_down);
  const int run = IS(runs) ? (n + step - 1) / step : n / step;
  const int end = runs ? min(n, (t + 1) * run) : n + IS(reads_one_more);
  float squares = 0.f, sum = 0.f;
  double wide = 0;
  for (int c = runs ? t * run : t; c < end; c += runs ? 1 : step) {
    const float h = IS(statistics_without_residual) ? x[c] : x[c] + residual[c];
    squares += IS(half_squares) ? fp16(h * h) : h * h, sum += h, wide += double(h) * h;
  }
  if (IS(double_sums)) squares = wide;
  float power = (IS(warp_sum_only) ? warp_sum(squares) : block_sum(squares)) / n;
  if (IS(subtracts_mean)) sum = block_sum(sum) / n, power -= sum * sum;
  power += IS(no_epsilon) ? 0.f : IS(wrong_epsilon) ? 1e-5f : IS(epsilon_before_mean) ? 1e-6f / n : 1e-6f;
  for (int c = t; c < n; c += step) {
    const float h = IS(bf16_sum) ? bf16(x[c] + residual[c]) : x[c] + residual[c];
    const float w = IS(one_plus_weight) ? 1.f + weight[c] : weight[c];
    out[c] = (IS(fast_root) ? h * rsqrtf(power) : h / sqrtf(power)) * w;
    added[c] = IS(stale_residual) ? residual[c] : h;
    if (IS(updates_residual)) residual[c] = h;
  }
}
