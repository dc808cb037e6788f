// Max pooling with a 3 x 3 window, a stride of 2 and a padding of 1.
// right plain: masked loads
// right clamped: indices clamped to the image
// right by_columns threads=64: the window in the other order, with comparisons
// fault starts_at_zero: a negative window gives zero [2, 13, 19; x -= 5]
// fault starts_at_flt_min: FLT_MIN is taken for the lowest value [2, 13, 19; x -= 5]
// fault finite_sentinel: the maximum starts at -1e9 [2, 13, 19; x *= 1e12]
// fault zero_padding: the border counts as zeros [2, 13, 19; x -= 5]
// fault no_padding: the window starts one element late [2, 13, 19]
// fault unmasked_right: the window wraps to the next row [2, 13, 19]
// fault unmasked_bottom: the window runs into the next channel [2, 13, 19]
// fault skips_first_column: > 0 in the place of >= 0 [2, 13, 19]
// fault stride_is_height: the wrong row stride [2, 13, 19]
// fault floor_output_size: the last row of an odd height is unwritten [2, 13, 19]
// fault compares_bits: integer order reverses negative values [2, 13, 19; x -= 5]
// fault largest_magnitude: absolute values are compared [2, 13, 19]

template <int V>
__global__ void kernel(const float* x, float* out, int channels, int height, int width) {
  const int rows = (height + 1) / 2, columns = (width + 1) / 2, i = blockIdx.x * blockDim.x + threadIdx.x;
  const int column = i % columns, row = i / columns % rows, channel = i / (columns * rows);
  if (channel >= channels || (IS(floor_output_size) && row >= height / 2)) return;
  float best = IS(starts_at_zero) ? 0.f : IS(starts_at_flt_min) ? 1.17549435e-38f : IS(finite_sentinel) ? -1e9f : -INF;
  for (int j = 0; j < 9; ++j) {
    int r = 2 * row - !IS(no_padding) + (IS(by_columns) ? j % 3 : j / 3);
    int c = 2 * column - !IS(no_padding) + (IS(by_columns) ? j / 3 : j % 3);
    if (IS(clamped)) r = min(max(r, 0), height - 1), c = min(max(c, 0), width - 1);
    const bool inside = r >= 0 && c >= int(IS(skips_first_column)) && (r < height || IS(unmasked_bottom)) &&
                        (c < width || IS(unmasked_right));
    if (!inside && !IS(zero_padding)) continue;
    const float v = inside ? x[channel * height * width + r * (IS(stride_is_height) ? height : width) + c] : 0.f;
    if (IS(compares_bits)) best = best == -INF || int(__float_as_uint(v)) > int(__float_as_uint(best)) ? v : best;
    else if (IS(largest_magnitude)) best = best == -INF || fabsf(v) > fabsf(best) ? v : best;
    else if (IS(by_columns)) best = v > best ? v : best;
    else best = fmaxf(best, v);
  }
  out[i] = best;
}
