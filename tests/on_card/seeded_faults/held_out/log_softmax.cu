// A log-softmax with one block per row.
// right plain: a maximum, a sum and a subtraction
// right one_warp threads=32: one warp per row
// right online: the maximum and the sum in one pass
// right fast_exponential threads=256: __expf
// fault no_maximum: the exponentials overflow [3, 301; x *= 100]
// fault maximum_from_zero: the sum underflows [3, 301; x -= 200]
// fault maximum_of_warp: each warp subtracts a different maximum [3, 301]
// fault maximum_of_first_tile: a later outlier overflows [3, 301; x[0, 200] = 150]
// fault log_of_softmax: small probabilities become -inf [3, 301; x *= 50]
// fault epsilon_in_log: log(p + 1e-12) has a floor [3, 301; x *= 10]
// fault zero_padding: masked columns count as zeros [3, 301]
// fault drops_tail: the sum skips the last partial tile [3, 301]
// fault online_without_rescale: the running sum keeps its old maximum [3, 301]
// fault base_two: log2f in the place of logf [3, 301]
// fault four_tiles: only 512 columns fit in the registers [2, 600]
// fault finite_sentinel: the maximum starts at -1e4 [3, 301; x -= 2e4]
// fault returns_half: the result is FP16 [3, 301]

template <int V>
__global__ void kernel(const float* x, float* out, int columns) {
  const int t = threadIdx.x, step = blockDim.x, n = IS(four_tiles) ? min(columns, 4 * step) : columns;
  x += blockIdx.x * columns, out += blockIdx.x * columns;
  float top = IS(maximum_from_zero) ? 0.f : IS(finite_sentinel) ? -1e4f : -INF, sum = 0.f;
  for (int c = t; c < (IS(maximum_of_first_tile) ? min(n, step) : n); c += step) {
    const float next = fmaxf(top, x[c]);
    sum = sum * (IS(online_without_rescale) ? 1.f : expf(top - next)) + expf(x[c] - next), top = next;
  }
  const float m = IS(no_maximum) ? 0.f : IS(maximum_of_warp) ? warp_max(top) : block_max(top);
  if (IS(online) || IS(online_without_rescale)) {
    sum *= expf(top - m);
  } else {
    const int end = IS(zero_padding) ? (n + step - 1) / step * step : IS(drops_tail) ? n / step * step : n;
    sum = 0.f;
    for (int c = t; c < end; c += step) {
      const float v = (c < n ? x[c] : 0.f) - m;
      sum += IS(fast_exponential) ? __expf(v) : expf(v);
    }
  }
  sum = block_sum(sum);
  for (int c = t; c < n; c += step) {
    if (IS(log_of_softmax)) out[c] = logf(expf(x[c] - m) / sum);
    else if (IS(epsilon_in_log)) out[c] = logf(expf(x[c] - m) / sum + 1e-12f);
    else out[c] = x[c] - m - (IS(base_two) ? log2f(sum) : logf(sum));
  }
}
