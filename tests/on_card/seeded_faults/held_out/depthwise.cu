// A causal depthwise convolution along rows, with a bias. Tap j weighs the element j steps back.
// right plain: the taps in order, from the bias
// right bias_last: the taps in reverse order, and then the bias
// right two_sums threads=64: even and odd taps apart
// fault flipped_taps: a correlation [3, 301, 4]
// fault centered: the window sees the future [3, 301, 4]
// fault leaks_between_channels: the start of a row reads the row before [3, 301, 4]
// fault replicates_edge: the first element stands in for zeros [3, 301, 4]
// fault skips_first_element: > 0 in the place of >= 0 [3, 301, 4]
// fault no_halo: a tile does not see the one before [3, 301, 4]
// fault halo_of_three: the halo is fixed for four taps [3, 301, 6]
// fault weight_stride_4: the weights are taken to be four wide [3, 301, 3]
// fault at_most_four_taps: the unrolled loop stops at four [3, 301, 6]
// fault bias_per_tap: the bias is added inside the loop [3, 301, 4]
// fault drops_last_tile: the grid is rounded down [3, 301, 4]
// fault half_weights: the weights are FP16 [3, 301, 4]

template <int V>
__global__ void kernel(const float* x, const float* weight, const float* bias, float* out, int length, int taps) {
  const int channel = blockIdx.y, tile = blockIdx.x * blockDim.x, t = tile + threadIdx.x;
  if (t >= (IS(drops_last_tile) ? length / blockDim.x * blockDim.x : length)) return;
  x += channel * length, weight += channel * (IS(weight_stride_4) ? 4 : taps);
  const int lowest = IS(no_halo) ? tile : IS(halo_of_three) ? max(tile - 3, 0) : IS(skips_first_element);
  float sum = IS(bias_last) || IS(bias_per_tap) ? 0.f : bias[channel], odd = 0.f;
  for (int i = 0; i < (IS(at_most_four_taps) ? min(taps, 4) : taps); ++i) {
    const int j = IS(bias_last) ? taps - 1 - i : i;
    int source = t - j + (IS(centered) ? taps / 2 : 0);
    if (IS(replicates_edge)) source = max(source, 0);
    const float v = (source >= lowest || IS(leaks_between_channels)) && source < length ? x[source] : 0.f;
    const float w = IS(half_weights) ? fp16(weight[j]) : weight[IS(flipped_taps) ? taps - 1 - j : j];
    if (IS(two_sums) && i % 2) odd = fmaf(v, w, odd);
    else sum = fmaf(v, w, sum);
    if (IS(bias_per_tap)) sum += bias[channel];
  }
  out[channel * length + t] = sum + (IS(bias_last) ? bias[channel] : odd);
}
