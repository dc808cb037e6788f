// x @ weight.T + bias in FP16, with FP32 sums. A fault's line names an input on which it is wrong.
// right plain: one thread per result, summed in order
// right four_sums: four accumulators with a tail
// right one_warp lanes=32: one warp per result
// right bias_first threads=64: the sum starts from the bias
// fault half_sums: a long k, and values of one sign most
// fault half_sums_per_tile: a long k, since the sum passes through FP16 every 16 terms
// fault half_products: products above 65504 that cancel, or under 6e-8
// fault bf16_inputs: values with more than 8 significant bits
// fault bf16_result: results with more than 8 significant bits
// fault pairs_only: an odd k
// fault no_unrolled_tail: a k that is no multiple of 4
// fault stride_rounded_up: a k that is no multiple of 8
// fault weight_not_transposed: any weight that is not symmetric
// fault bias_by_row: any bias that is not constant
// fault bias_in_every_lane lanes=32: any bias but zero
// fault saturates: results beyond 1000
// fault flushes_subnormals: values of x under 6e-5, with a bias as small as the products
// fault returns_float: any input, since the result is FP32

template <int V>
__global__ void kernel(const Half* x, const Half* weight, const Half* bias, Half* out, int m, int n, int k) {
  constexpr int lanes = IS(one_warp) || IS(bias_in_every_lane) ? 32 : 1;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x, lane = thread % lanes;
  const int i = min(thread / lanes, m * n - 1), row = i / n, column = i % n;
  auto product = [&](int j) {
    float a = widen(x[row * (IS(stride_rounded_up) ? (k + 7) / 8 * 8 : k) + j]);
    float b = widen(weight[IS(weight_not_transposed) ? j * n + column : column * k + j]);
    if (IS(bf16_inputs)) a = bf16(a), b = bf16(b);
    if (IS(flushes_subnormals) && fabsf(a) < 6.1e-5f) a = 0.f;
    return IS(half_products) ? fp16(a * b) : a * b;
  };
  const float b = widen(bias[IS(bias_by_row) ? row : column]);
  const bool bias_early = IS(bias_first) || IS(bias_in_every_lane);
  float sum = bias_early ? b : 0.f;
  int j = lane;
  if (IS(four_sums) || IS(no_unrolled_tail)) {
    float sums[4] = {};
    for (; j + 4 <= k; j += 4)
      for (int u = 0; u < 4; ++u) sums[u] += product(j + u);
    sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  for (; j < (IS(no_unrolled_tail) ? 0 : IS(pairs_only) ? k / 2 * 2 : k); j += lanes) {
    sum += product(j);
    if (IS(half_sums) || (IS(half_sums_per_tile) && j % 16 == 15)) sum = fp16(sum);
  }
  if (lanes > 1) sum = warp_sum(sum);
  if (!bias_early) sum += b;
  if (IS(saturates)) sum = fminf(fmaxf(sum, -1000.f), 1000.f);
  if (lane == 0 && thread / lanes < m * n) out[i] = narrow(IS(bf16_result) ? bf16(sum) : sum);
}
