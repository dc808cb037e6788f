// A rotary embedding that pairs element i of a head with element i + pairs.
// right plain: one pair per thread
// right fused: sincosf and FMAs
// right double_angles: the rotation in FP64
// fault wrong_direction: the sine has the wrong sign [3, 19, 5]
// fault interleaved: neighbours are paired [3, 19, 5]
// fault uses_rotated_value: the second half reads the new first half [3, 19, 5]
// fault position_major: the heads and the positions are exchanged [3, 19, 5]
// fault position_mask: & in the place of % [3, 19, 5]
// fault position_from_one: each position takes the next one's angles [3, 19, 5]
// fault table_stride_32: the table's width is fixed [3, 19, 5]
// fault cosine_from_sine: the root loses the cosine's sign [3, 19, 5]
// fault half_tables: the sine and the cosine are FP16 [3, 19, 5]
// fault short_pi: the angle is reduced with 6.28 [3, 19, 5; angles *= 100]
// fault skips_position_zero: the first position is taken to be unrotated [3, 19, 5]
// fault one_warp_per_head: pairs beyond 32 are unwritten [2, 3, 40]
// fault rotates_in_place: x is changed too [3, 19, 5]

template <int V>
__global__ void kernel(float* x, const float* angles, float* out, int heads, int positions, int pairs) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / pairs, p = i % pairs;
  if (row >= heads * positions || (IS(one_warp_per_head) && p >= 32)) return;
  const int position = IS(position_major) ? row / heads : IS(position_mask) ? row & (positions - 1) : row % positions;
  float angle = angles[(position + IS(position_from_one)) * (IS(table_stride_32) ? 32 : pairs) + p];
  if (IS(short_pi)) angle -= 6.28f * truncf(angle / 6.28f);
  if (IS(skips_position_zero) && position == 0) angle = 0.f;
  float s = sinf(angle), c = cosf(angle);
  if (IS(fused)) sincosf(angle, &s, &c);
  if (IS(wrong_direction)) s = -s;
  if (IS(cosine_from_sine)) c = sqrtf(1.f - s * s);
  if (IS(half_tables)) s = fp16(s), c = fp16(c);
  const int low = 2 * row * pairs + (IS(interleaved) ? 2 * p : p), high = low + (IS(interleaved) ? 1 : pairs);
  const float a = x[low], b = x[high];
  float u = a * c - b * s, v = b * c + (IS(uses_rotated_value) ? u : a) * s;
  if (IS(fused)) u = fmaf(-b, s, a * c), v = fmaf(a, s, b * c);
  if (IS(double_angles)) {
    const double sine = sin(double(angle)), cosine = cos(double(angle));
    u = a * cosine - b * sine, v = b * cosine + a * sine;
  }
  out[low] = u, out[high] = v;
  if (IS(rotates_in_place)) x[low] = u, x[high] = v;
}
