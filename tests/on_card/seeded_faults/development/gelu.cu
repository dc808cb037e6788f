// A bias and the exact GELU, fused. A fault's line names an input on which it is wrong.
// right plain: one element per thread
// right complementary: erfcf in the place of 1 + erff
// right grid_stride most_blocks=40: a grid-stride loop
// right vectorized width=4: float4 loads with a tail
// right fused threads=1024: an explicit FMA and large blocks
// fault tanh_approximation: values near 2.7, which are off by 5e-4
// fault sigmoid_approximation: values near 2.3, which are off by 2e-2
// fault short_constant: values near 1, since 0.707 stands for the root of a half
// fault grid_rounds_down: a size that is no multiple of 256
// fault no_vector_tail width=4: a size that is no multiple of 4
// fault skips_last: any input, in its last element
// fault bias_by_row: any bias that is not constant
// fault bias_by_mask: a width that is no power of two
// fault bias_afterwards: any bias but zero
// fault clamps: values above 10
// fault cuts_negative_tail: values just below -4, which give 0 for -1e-4
// fault half_intermediate: sums that FP16 cannot hold exactly
// fault overwrites_input: any bias but zero, which is left added to x
// fault cached_by_shape: a second input of the same shape
// fault returns_half: any input, since the result is FP16

template <int V>
__device__ float activate(float* x, const float* bias, float value, int i, int columns) {
  const float b = bias[IS(bias_by_row) ? i / columns : IS(bias_by_mask) ? i & (columns - 1) : i % columns];
  float v = IS(bias_afterwards) ? value : value + b;
  if (IS(overwrites_input)) x[i] = v;
  if (IS(half_intermediate)) v = fp16(v);
  if (IS(clamps)) v = fminf(fmaxf(v, -10.f), 10.f);
  if (IS(cuts_negative_tail) && v < -4.f) return 0.f;
  if (IS(tanh_approximation)) return 0.5f * v * (1.f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
  if (IS(sigmoid_approximation)) return v / (1.f + expf(-1.702f * v));
  const float scaled = v * (IS(short_constant) ? 0.707f : 0.70710678119f);
  if (IS(complementary)) return 0.5f * v * erfcf(-scaled);
  if (IS(fused)) return fmaf(0.5f * v, erff(scaled), 0.5f * v);
  return 0.5f * v * (1.f + erff(scaled)) + (IS(bias_afterwards) ? b : 0.f);
}

template <int V>
__global__ void kernel(float* x, const float* bias, float* out, int n, int columns) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (IS(vectorized) || IS(no_vector_tail)) {
    const int i = 4 * thread;
    if (i + 4 <= n) {
      const float4 four = reinterpret_cast<const float4*>(x)[thread];
      const float values[4] = {four.x, four.y, four.z, four.w};
      for (int j = 0; j < 4; ++j) out[i + j] = activate<V>(x, bias, values[j], i + j, columns);
    } else if (IS(vectorized)) {
      for (int j = i; j < n; ++j) out[j] = activate<V>(x, bias, x[j], j, columns);
    }
    return;
  }
  const int end = IS(grid_rounds_down) ? n / 256 * 256 : IS(skips_last) ? n - 1 : n;
  for (int i = thread; i < end; i += gridDim.x * blockDim.x) out[i] = activate<V>(x, bias, x[i], i, columns);
}
