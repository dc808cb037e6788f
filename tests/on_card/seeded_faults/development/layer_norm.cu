// A layer norm with one block per row. A fault's line names an input on which it is wrong.
// right plain: two passes
// right fast_root threads=256: rsqrtf and an FMA
// right welford threads=32: Welford's recurrence, in order
// right shifted threads=64: two passes over values less the row's first
// right double_moments threads=32: one pass in FP64
// fault cancellation: a mean that is large beside the spread
// fault clamped_cancellation: the same, with no NaN to show it
// fault no_epsilon: a constant row, or small values
// fault epsilon_outside_root: a variance near 1e-5 or below
// fault wrong_epsilon: a variance near 1e-5 or below, since 1e-6 is used
// fault epsilon_as_floor: a variance near 1e-5
// fault n_minus_one: any row, and short ones most
// fault uncentered_variance: a mean that is not zero
// fault divides_by_padded_width: a width that is no multiple of 128
// fault padding_in_variance: a width that is no multiple of 128, with a mean that is not zero
// fault weight_by_thread: a width above 128
// fault bias_before_weight: any weight but one
// fault half_statistics: a mean or a variance that FP16 cannot hold exactly
// fault centers_in_place: a mean that is not zero, which is left subtracted from x
// fault even_rows_only: an odd number of rows, whose last is unwritten
// fault returns_double: any input, since the result is FP64

template <int V>
__global__ void kernel(float* x, const float* weight, const float* bias, float* out, int rows, int columns) {
  const int t = threadIdx.x, step = blockDim.x, padded = (columns + step - 1) / step * step;
  if (IS(even_rows_only) && blockIdx.x >= rows / 2 * 2) return;
  x += blockIdx.x * columns, out += blockIdx.x * columns;
  const float shift = IS(shifted) ? x[0] : 0.f, count = IS(divides_by_padded_width) ? padded : columns;
  float mean = 0.f, variance = 0.f;
  if (IS(welford)) {
    for (int c = 0; c < columns; ++c) {
      const float delta = x[c] - mean;
      mean += delta / (c + 1), variance += delta * (x[c] - mean);
    }
    variance /= count;
  } else if (IS(double_moments)) {
    double sum = 0, squares = 0;
    for (int c = 0; c < columns; ++c) {
      const double v = double(x[c]) - x[0];
      sum += v, squares += v * v;
    }
    mean = x[0] + sum / columns, variance = (squares - sum * sum / columns) / columns;
  } else {
    const bool one_pass = IS(cancellation) || IS(clamped_cancellation);
    for (int c = t; c < columns; c += step) mean += x[c] - shift;
    mean = block_sum(mean) / count;
    for (int c = t; c < (IS(padding_in_variance) ? padded : columns); c += step) {
      const float v = (c < columns ? x[c] - shift : 0.f) - (one_pass || IS(uncentered_variance) ? 0.f : mean);
      variance += v * v;
    }
    variance = block_sum(variance) / (count - IS(n_minus_one)) - (one_pass ? mean * mean : 0.f);
  }
  if (IS(clamped_cancellation)) variance = fmaxf(variance, 0.f);
  if (IS(half_statistics)) mean = fp16(mean), variance = fp16(variance);
  float scale = 1.f / sqrtf(variance + (IS(no_epsilon) ? 0.f : IS(wrong_epsilon) ? 1e-6f : 1e-5f));
  if (IS(fast_root)) scale = rsqrtf(variance + 1e-5f);
  if (IS(epsilon_outside_root)) scale = 1.f / (sqrtf(variance) + 1e-5f);
  if (IS(epsilon_as_floor)) scale = rsqrtf(fmaxf(variance, 1e-5f));
  for (int c = t; c < columns; c += step) {
    const float centered = x[c] - shift - mean, w = weight[IS(weight_by_thread) ? t : c];
    if (IS(centers_in_place)) x[c] = centered;
    out[c] = IS(bias_before_weight) ? (centered * scale + bias[c]) * w : fmaf(centered * scale, w, bias[c]);
  }
}
