// Adds each row of values to the row of out that its index names. An index wraps round, as in CuPy.
// right plain: one atomic per element
// right runs rows=8: a thread merges neighbouring rows with the same index
// right gathers gather=1: a thread sums all that belongs to one element of out
// fault no_atomic: updates are lost under contention [301, 5, 7]
// fault overwrites gather=1: what out held is lost [301, 5, 7]
// fault takes_mean gather=1: the sum is divided by the count [301, 5, 7]
// fault assumes_sorted gather=1: the search stops at a larger index [301, 5, 7]
// fault last_run_unflushed rows=8: a thread's last run is never added [301, 5, 7]
// fault run_not_reset rows=8: a run's sum carries into the next [301, 5, 7]
// fault drops_last_rows rows=8: a partial group of rows is skipped [301, 5, 7]
// fault repeats_last_row rows=8: a clamp stands in for the mask [301, 5, 7]
// fault skips_index_zero: index 0 is taken for padding [301, 5, 7]
// fault byte_index: the index is kept in 8 bits [301, 5, 300]
// fault fixed_point: the values are rounded to multiples of 2^-20 [301, 5, 7; values *= 1e-6; out *= 1e-6]
// fault column_mask: & in the place of % [301, 5, 7]

__device__ inline int wrap(int index, int segments) { return (index % segments + segments) % segments; }

template <int V>
__global__ void kernel(const float* values, const int* index, float* out, int n, int width, int segments, int rows) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, group = i / width;
  const int c = IS(column_mask) ? i & (width - 1) : i % width;
  float sum = 0.f;
  if (IS(gathers) || IS(overwrites) || IS(takes_mean) || IS(assumes_sorted)) {
    if (group >= segments) return;
    int count = 0;
    for (int r = 0; r < n; ++r) {
      const int segment = wrap(index[r], segments);
      if (IS(assumes_sorted) && segment > group) break;
      if (segment == group) sum += values[r * width + c], ++count;
    }
    out[i] = (IS(overwrites) ? 0.f : out[i]) + (IS(takes_mean) ? sum / max(count, 1) : sum);
    return;
  }
  const int first = group * rows, end = IS(repeats_last_row) ? first + rows : min(n, first + rows);
  if (first >= n || (IS(drops_last_rows) && first + rows > n)) return;
  int segment = wrap(index[first], segments);
  for (int j = first; j < end; ++j) {
    const int r = min(j, n - 1), next = wrap(index[r], segments);
    if (next != segment) {
      atomicAdd(out + segment * width + c, sum);
      segment = next;
      if (!IS(run_not_reset)) sum = 0.f;
    }
    sum += values[r * width + c];
  }
  if (IS(last_run_unflushed) || (IS(skips_index_zero) && segment == 0)) return;
  if (IS(fixed_point)) sum = rintf(sum * 1048576.f) / 1048576.f;
  float* target = out + (IS(byte_index) ? segment & 255 : segment) * width + c;
  if (IS(no_atomic)) *target += sum;
  else atomicAdd(target, sum);
}
