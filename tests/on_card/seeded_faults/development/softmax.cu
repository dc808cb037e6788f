// A softmax with one block per row, written into an argument. A fault's line names an input on which it is wrong.
// right plain: three passes
// right one_warp threads=32: one warp per row
// right fast_exponential: __expf and a reciprocal
// right online: a running maximum and sum
// right base_two threads=256: exp2f of the scaled difference
// fault no_maximum: values above 89
// fault maximum_from_zero: a row with all values below -104
// fault maximum_from_minus_10000: a row with all values below -10104
// fault maximum_of_first_warp: a row whose largest value is 89 above those that the first warp reads
// fault maximum_of_magnitudes: a row with a value below -104 and no large positive one
// fault maximum_per_warp: any row of over 32 values, since warps subtract different maxima
// fault pads_with_zeros: a width that is no multiple of 128
// fault sum_drops_tail: a width that is no multiple of 128
// fault epsilon_in_sum: a row with one dominant value, which is off by 1e-4
// fault clamps_inputs: values beyond 50
// fault online_without_rescaling: a row of over 128 values in which a thread's maximum rises
// fault half_exponentials: any row that is not constant
// fault missing_barrier: any input, when warps run out of step
// fault accumulates: an output that is not zero on entry
// fault exponentials_in_input: any input, which is left changed
// fault stride_rounded_up: a width that is no multiple of 4

template <int V>
__device__ float exponential(float v) {
  if (IS(fast_exponential)) return __expf(v);
  if (IS(base_two)) return exp2f(v * 1.44269504089f);
  return IS(half_exponentials) ? fp16(expf(v)) : expf(v);
}

template <int V>
__global__ void kernel(float* x, float* out, int columns) {
  const int t = threadIdx.x, step = blockDim.x;
  x += blockIdx.x * (IS(stride_rounded_up) ? (columns + 3) / 4 * 4 : columns), out += blockIdx.x * columns;
  auto load = [&](int c) { return c >= columns ? 0.f : IS(clamps_inputs) ? fminf(fmaxf(x[c], -50.f), 50.f) : x[c]; };
  float top = IS(maximum_from_zero) ? 0.f : IS(maximum_from_minus_10000) ? -1e4f : -INF, sum = 0.f;
  if (IS(online) || IS(online_without_rescaling)) {
    for (int c = t; c < columns; c += step) {
      const float next = fmaxf(top, x[c]);
      sum = sum * (IS(online) ? expf(top - next) : 1.f) + expf(x[c] - next), top = next;
    }
    const float overall = block_max(top);
    sum *= expf(top - overall), top = overall;
  } else {
    for (int c = t; c < columns; c += step) top = fmaxf(top, IS(maximum_of_magnitudes) ? fabsf(x[c]) : load(c));
    if (IS(maximum_of_first_warp) && t >= 32) top = -INF;
    top = IS(no_maximum) ? 0.f : IS(maximum_per_warp) ? warp_max(top) : block_max(top);
    int end = IS(sum_drops_tail) ? columns / step * step : columns;
    if (IS(pads_with_zeros)) end = (columns + step - 1) / step * step;
    for (int c = t; c < end; c += step) sum += exponential<V>(load(c) - top);
  }
  sum = block_sum(sum, !IS(missing_barrier)) + (IS(epsilon_in_sum) ? 1e-4f : 0.f);
  for (int c = t; c < columns; c += step) {
    const float e = exponential<V>(load(c) - top);
    if (IS(exponentials_in_input)) x[c] = e;
    out[c] = (IS(accumulates) ? out[c] : 0.f) + (IS(fast_exponential) ? e * (1.f / sum) : e / sum);
  }
}
