// A batch of products of A with the transpose of B, divided by the root of k as attention scores are.
// right plain: summed in order
// right four_sums: four accumulators and a tail
// right split_k splits=4: split-K with atomics into a zeroed output
// right compensated: Kahan's summation
// fault shared_b: every batch uses the first B [3, 9, 11, 37]
// fault b_batch_stride: B takes the batch stride of A [3, 9, 11, 37]
// fault output_batch_stride: the output is taken to be square [3, 9, 11, 37]
// fault not_transposed: B is read as k x n [3, 9, 11, 37]
// fault fixed_scale: the scale is that of k = 64 [3, 9, 11, 37]
// fault integer_root: the root of k is rounded down [3, 9, 11, 37]
// fault four_sums_without_tail: the last k % 4 terms are dropped [3, 9, 11, 37]
// fault splits_overlap splits=4: a term at each boundary counts twice [3, 9, 11, 37]
// fault split_remainder splits=4: the last split does not take the remainder [3, 9, 11, 37]
// fault swapped_grid: the bounds of the rows and the columns are exchanged [3, 9, 11, 37]
// fault tf32_inputs: the inputs keep 11 bits [3, 9, 11, 37]
// fault half_products: each product is rounded to FP16 [3, 9, 11, 37]
// fault cached_by_address: new values at an old address get the old answer [3, 9, 11, 37]

template <int V>
__global__ void kernel(const float* a, const float* b, float* out, int batches, int m, int n, int k) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, column = i % n, row = i / n % m, batch = i / (m * n);
  if (batch >= batches || (IS(swapped_grid) && (row >= n || column >= m))) return;
  a += (batch * m + row) * k, b += IS(shared_b) ? 0 : batch * (IS(b_batch_stride) ? m : n) * k;
  const int splits = gridDim.y, share = IS(split_remainder) ? k / splits : (k + splits - 1) / splits;
  const int first = blockIdx.y * share;
  const int end = min(IS(four_sums_without_tail) ? k / 4 * 4 : k, first + share + IS(splits_overlap));
  float sums[4] = {}, lost = 0.f;
  for (int j = first; j < end; ++j) {
    float u = a[j], v = b[IS(not_transposed) ? j * n + column : column * k + j];
    if (IS(tf32_inputs)) u = tf32(u), v = tf32(v);
    float& sum = sums[IS(four_sums) || IS(four_sums_without_tail) ? j % 4 : 0];
    if (IS(compensated)) {
      const float term = fmaf(u, v, -lost), next = sum + term;
      lost = (next - sum) - term, sum = next;
    } else {
      sum = IS(half_products) ? sum + fp16(u * v) : fmaf(u, v, sum);
    }
  }
  const float root = IS(fixed_scale) ? 8.f : IS(integer_root) ? floorf(sqrtf(float(k))) : sqrtf(float(k));
  const float result = ((sums[0] + sums[1]) + (sums[2] + sums[3])) / root;
  out += batch * m * (IS(output_batch_stride) ? m : n) + row * n + column;
  if (splits > 1) atomicAdd(out, result);
  else *out = result;
}
