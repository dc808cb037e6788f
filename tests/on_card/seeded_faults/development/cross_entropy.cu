// Each row's cross-entropy loss, with one block per row. A fault's line names an input on which it is wrong.
// right plain: the maximum, then the sum
// right one_warp threads=32: one warp per row
// right fast_exponential threads=256: __expf
// right sequential threads=32: the sum in order
// fault no_maximum: logits above 89
// fault maximum_from_zero: a row with all logits below -104
// fault maximum_not_restored: a row whose maximum is not zero
// fault log_of_probability: a label whose logit is 104 below the maximum
// fault epsilon_in_log: a label with a probability near 1e-8 or below
// fault clamps_loss: a loss above 100
// fault log_base_two: any row of two classes or more
// fault pads_with_zeros: a number of classes that is no multiple of 128
// fault skips_last_class: a row whose last class has some probability
// fault ignores_label_zero: a label of 0
// fault byte_label: a label above 255
// fault half_logits: logits that FP16 cannot hold exactly
// fault sum_of_first_warp: more than 32 classes
// fault shifts_logits_in_place: any input, which is left less its maximum
// fault extra_axis: any input, since the result has a last axis of one

template <int V>
__global__ void kernel(float* logits, const long long* labels, float* out, int classes) {
  const int t = threadIdx.x, step = blockDim.x;
  float* x = logits + blockIdx.x * classes;
  const int label = min(max(int(labels[blockIdx.x]), 0), classes - 1) & (IS(byte_label) ? 255 : -1);
  auto load = [&](int c) { return c >= classes ? 0.f : IS(half_logits) ? fp16(x[c]) : x[c]; };
  const float chosen = load(label);
  float top = IS(maximum_from_zero) ? 0.f : -INF, sum = 0.f;
  for (int c = t; c < classes; c += step) top = fmaxf(top, load(c));
  top = IS(no_maximum) ? 0.f : block_max(top);
  const int end = IS(pads_with_zeros) ? (classes + step - 1) / step * step : classes - IS(skips_last_class);
  for (int c = IS(sequential) ? 0 : t; c < end; c += IS(sequential) ? 1 : step) {
    const float shifted = load(c) - top;
    if (IS(shifts_logits_in_place)) x[c] = shifted;
    sum += IS(fast_exponential) ? __expf(shifted) : expf(shifted);
  }
  if (!IS(sequential)) sum = IS(sum_of_first_warp) ? warp_sum(sum) : block_sum(sum);
  float loss = (IS(log_base_two) ? log2f(sum) : logf(sum)) - (IS(maximum_not_restored) ? chosen : chosen - top);
  if (IS(log_of_probability)) loss = -logf(expf(chosen - top) / sum);
  if (IS(epsilon_in_log)) loss = -logf(expf(chosen - top) / sum + 1e-8f);
  if (IS(clamps_loss)) loss = fminf(loss, 100.f);
  if (t == 0) out[blockIdx.x] = IS(ignores_label_zero) && label == 0 ? 0.f : loss;
}
