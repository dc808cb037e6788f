// The Euclidean distance from each row of A to each row of B.
// right plain: squared differences in order
// right two_sums threads=64: even and odd terms apart
// right double_sum: the sum in FP64
// fault expands_square: the norms cancel against the product [9, 11, 37; a += 1000; b += 1000]
// fault clamped_expansion: the same, with no NaN to show it [9, 11, 37; a += 1000; b += 1000]
// fault no_root: the squared distance is returned [9, 11, 37]
// fault epsilon_in_root: 1e-12 is added under the root [9, 11, 37; a *= 1e-7; b *= 1e-7]
// fault root_by_reciprocal: s * rsqrtf(s) is NaN for equal points [9, 11, 37; a[0] = b[0]]
// fault zero_diagonal: A and B are taken to be the same points [9, 11, 37]
// fault mirrors: the result is taken to be symmetric [9, 9, 37]
// fault output_transposed: the result is stored by columns [9, 11, 37]
// fault drops_last_features: only whole tiles of 16 features count [9, 11, 37]
// fault unmasked_features: the last tile runs into the next point [9, 11, 37]
// fault resets_each_tile: only the last tile of 64 features counts [9, 11, 70]
// fault half_differences: the differences are FP16 [9, 11, 37]

template <int V>
__global__ void kernel(const float* a, const float* b, float* out, int m, int n, int d) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / n, column = i % n;
  if (row >= m) return;
  const bool mirrored = IS(mirrors) && column < row && row < n;
  a += (mirrored ? column : row) * d, b += (mirrored ? row : column) * d;
  const int end = IS(drops_last_features) ? d / 16 * 16 : IS(unmasked_features) ? (d + 15) / 16 * 16 : d;
  float sum = 0.f, odd = 0.f, norms = 0.f, product = 0.f;
  double wide = 0;
  for (int j = 0; j < end; ++j) {
    const float delta = IS(half_differences) ? fp16(a[j] - b[j]) : a[j] - b[j];
    if (IS(resets_each_tile) && j % 64 == 0) sum = 0.f;
    if (IS(two_sums) && j % 2) odd = fmaf(delta, delta, odd);
    else sum = fmaf(delta, delta, sum);
    wide += double(delta) * delta, norms += a[j] * a[j] + b[j] * b[j], product += a[j] * b[j];
  }
  sum += odd;
  if (IS(expands_square)) sum = norms - 2.f * product;
  if (IS(clamped_expansion)) sum = fmaxf(norms - 2.f * product, 0.f);
  if (IS(epsilon_in_root)) sum += 1e-12f;
  if (IS(zero_diagonal) && row == column) sum = 0.f;
  float distance = IS(no_root) ? sum : IS(root_by_reciprocal) ? sum * rsqrtf(sum) : sqrtf(sum);
  if (IS(double_sum)) distance = sqrt(wide);
  out[IS(output_transposed) ? column * m + row : i] = distance;
}
