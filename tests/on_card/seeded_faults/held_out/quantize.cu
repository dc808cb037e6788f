// Symmetric INT8 quantisation with one scale per row. It returns the codes and the scales.
// right plain: one block per row
// right one_warp threads=32: one warp per row
// right both_ends threads=256: the largest magnitude from the minimum and the maximum
// fault no_absolute_value: the scale comes from the signed maximum [5, 301; x -= 2]
// fault truncates: the cast rounds towards zero [5, 301]
// fault adds_half: adding 0.5 before the cast is wrong below zero [5, 301]
// fault divides_by_128: the largest code is clamped [5, 301]
// fault no_floor: a row of tiny values has too small a scale [5, 301; x *= 1e-10]
// fault adds_epsilon: 1e-8 is added to the scale [5, 301; x *= 1e-6]
// fault inverse_scale: the reciprocal is returned [5, 301]
// fault half_scale: the scale is FP16 [5, 301]
// fault maximum_of_warp: each warp has a different scale [5, 301]
// fault maximum_skips_tail: the last partial tile is not searched [5, 301; x[0, 300] = 9]
// fault maximum_unmasked: the search runs into the next row [5, 301; x[1] *= 9]
// fault packs_without_tail: only whole groups of four are stored [5, 301]

template <int V>
__global__ void kernel(const float* x, signed char* codes, float* scales, int n) {
  const int t = threadIdx.x, step = blockDim.x;
  x += blockIdx.x * n, codes += blockIdx.x * n;
  const int end = IS(maximum_skips_tail) ? n / step * step : IS(maximum_unmasked) ? (n + step - 1) / step * step : n;
  float top = 0.f, bottom = 0.f;
  for (int c = t; c < end; c += step) {
    top = fmaxf(top, IS(no_absolute_value) || IS(both_ends) ? x[c] : fabsf(x[c])), bottom = fminf(bottom, x[c]);
  }
  if (IS(both_ends)) top = fmaxf(top, -bottom);
  top = IS(maximum_of_warp) ? warp_max(top) : block_max(top);
  float scale = (IS(no_floor) ? top : fmaxf(top, 1e-8f)) / (IS(divides_by_128) ? 128.f : 127.f);
  if (IS(adds_epsilon)) scale = top / 127.f + 1e-8f;
  if (IS(half_scale)) scale = fp16(scale);
  if (t == 0) scales[blockIdx.x] = IS(inverse_scale) ? 1.f / scale : scale;
  for (int c = t; c < (IS(packs_without_tail) ? n / 4 * 4 : n); c += step) {
    const float v = x[c] / scale, code = IS(truncates) ? truncf(v) : IS(adds_half) ? truncf(v + 0.5f) : rintf(v);
    codes[c] = int(fminf(fmaxf(code, -127.f), 127.f));
  }
}
