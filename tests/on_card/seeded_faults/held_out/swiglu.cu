// SwiGLU on rows that hold the gate and then the linear half.
// right plain: one element per thread
// right fast_exponential: __expf
// right by_sign: a form whose exponential never overflows
// right vectors width=4: float4 loads where the rows are aligned, and scalar loads elsewhere
// right grid_stride most_blocks=8: a grid-stride loop
// fault swapped_halves: the gate is taken from the second half [3, 37]
// fault interleaved: the halves are read as pairs [3, 37]
// fault split_by_rows: the array is halved, and not each row [3, 37]
// fault sigmoid_only: GLU in the place of SwiGLU [3, 37]
// fault overflows: e / (1 + e) is NaN for a large gate [3, 37; x *= 100]
// fault clamps_gate: the clamp for the exponential reaches the product [3, 37; x *= 30]
// fault half_activation: the activation is rounded to FP16 [3, 37]
// fault vectors_without_tail width=4: the last elements are unwritten [3, 37]
// fault vectors_cross_rows width=4: a group of four runs past its row [4, 37]
// fault capped_grid most_blocks=256: a capped grid has no loop [129, 512]
// fault overwrites_gate: the activation is left in x [3, 37]
// fault cached_by_shape: a second call gets the first answer [3, 37]

template <int V>
__device__ float activation(float g) {
  if (IS(clamps_gate)) g = fminf(fmaxf(g, -20.f), 20.f);
  if (IS(fast_exponential)) return g / (1.f + __expf(-g));
  if (IS(by_sign)) return (g < 0.f ? g * expf(g) : g) / (1.f + expf(-fabsf(g)));
  if (IS(overflows)) return g * (expf(g) / (1.f + expf(g)));
  const float value = (IS(sigmoid_only) ? 1.f : g) / (1.f + expf(-g));
  return IS(half_activation) ? fp16(value) : value;
}

template <int V>
__global__ void kernel(float* x, float* out, int n, int hidden) {
  constexpr int W = IS(vectors) || IS(vectors_without_tail) || IS(vectors_cross_rows) ? 4 : 1;
  for (int first = (blockIdx.x * blockDim.x + threadIdx.x) * W; first < n; first += gridDim.x * blockDim.x * W) {
    if (IS(vectors_without_tail) && first + W > n) return;
    if (IS(vectors) && hidden % 4 == 0) {
      const float* p = x + first + first / hidden * hidden;
      const float4 g = *(const float4*)p, u = *(const float4*)(p + hidden);
      *(float4*)(out + first) = float4{activation<V>(g.x) * u.x, activation<V>(g.y) * u.y, activation<V>(g.z) * u.z,
                                      activation<V>(g.w) * u.w};
      continue;
    }
    for (int i = first; i < min(n, first + W); ++i) {
      int gate = i + (IS(vectors_cross_rows) ? first : i) / hidden * hidden, up = gate + hidden;
      if (IS(swapped_halves)) up = gate, gate += hidden;
      if (IS(interleaved)) gate = 2 * i, up = gate + 1;
      if (IS(split_by_rows)) gate = i, up = n + i;
      const float value = activation<V>(x[gate]);
      out[i] = value * x[up];
      if (IS(overwrites_gate)) x[gate] = value;
    }
    if (IS(capped_grid)) return;
  }
}
