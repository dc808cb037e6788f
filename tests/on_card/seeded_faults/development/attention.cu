// Causal attention with an online softmax, in tiles of 32 keys. A fault's line names an input on which it is wrong.
// One warp makes 32 columns of one query's result.
// right plain: the scores are scaled
// right scaled_query: the query is scaled first
// right fast_exponential: __expf and a reciprocal
// right backwards: the tiles in reverse order
// fault no_maximum: scores above 89
// fault maximum_from_zero: a query with all scores below -104
// fault result_not_rescaled: over 32 keys, with a maximum that rises
// fault sum_not_rescaled: over 32 keys, with a maximum that rises
// fault sees_next_key: any input of two positions or more
// fault hides_diagonal: any input of two positions or more
// fault mask_is_minus_10000: scores near -10000 or below
// fault mask_is_added_30: a later key whose score is 20 above the earlier ones
// fault masks_whole_tiles: any input of two positions or more
// fault drops_last_tile: a length that is no multiple of 32
// fault fixed_scale: a depth other than 64
// fault depth_in_fours: a depth that is no multiple of 4
// fault tf32_scores: values with more than 11 significant bits
// fault half_probabilities: scores that differ
// fault caps_scores: scores beyond 50
// fault values_of_first_head: more than one head

template <int V>
__global__ void kernel(const float* q, const float* k, const float* v, float* out, int length, int depth) {
  const int lane = threadIdx.x, query = blockIdx.x, column = blockIdx.y * 32 + lane, head = blockIdx.z * length * depth;
  q += head + query * depth, k += head, v += IS(values_of_first_head) ? 0 : head;
  const float scale = IS(fixed_scale) ? 0.125f : 1.f / sqrtf(float(depth));
  const int last = IS(sees_next_key) ? query + 1 : IS(hides_diagonal) ? max(query - 1, 0) : query;
  const int tiles = min(last / 32 + 1, IS(drops_last_tile) ? length / 32 : (length + 31) / 32);
  float top = IS(maximum_from_zero) || IS(no_maximum) ? 0.f : -INF, sum = 0.f, result = 0.f;
  for (int tile = 0; tile < tiles; ++tile) {
    const int first = 32 * (IS(backwards) ? tiles - 1 - tile : tile), key = min(first + lane, length - 1);
    float score = 0.f;
    for (int d = 0; d < (IS(depth_in_fours) ? depth / 4 * 4 : depth); ++d) {
      const float a = IS(scaled_query) ? q[d] * scale : q[d], b = k[key * depth + d];
      score += IS(tf32_scores) ? tf32(a) * tf32(b) : a * b;
    }
    if (!IS(scaled_query)) score *= scale;
    if (IS(caps_scores)) score = fminf(fmaxf(score, -50.f), 50.f);
    if (key > last && !IS(masks_whole_tiles))
      score = IS(mask_is_minus_10000) ? -1e4f : IS(mask_is_added_30) ? score - 30.f : -INF;
    if (first + lane >= length) score = -INF;
    const float next = IS(no_maximum) ? 0.f : fmaxf(top, warp_max(score));
    const float decay = IS(fast_exponential) ? __expf(top - next) : expf(top - next);
    const float p = IS(fast_exponential) ? __expf(score - next) : expf(score - next);
    top = next, sum = sum * (IS(sum_not_rescaled) ? 1.f : decay) + warp_sum(p);
    if (!IS(result_not_rescaled)) result *= decay;
    for (int j = 0; j < min(32, length - first); ++j) {
      const float weight = __shfl_sync(ALL_LANES, IS(half_probabilities) ? fp16(p) : p, j);
      result += weight * v[(first + j) * depth + min(column, depth - 1)];
    }
  }
  if (column < depth) out[head + query * depth + column] = IS(fast_exponential) ? result * (1.f / sum) : result / sum;
}
