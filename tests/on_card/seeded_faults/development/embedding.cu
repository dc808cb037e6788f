// A gather of rows, with one block per index. A fault's line names an input on which it is wrong.
// right plain: a block-stride loop
// right one_warp threads=32: one warp per row
// right vectorized: float4 where the width allows it
// fault byte_index: an index above 255
// fault zero_is_padding: an index of 0
// fault excludes_last_row: the largest index
// fault index_by_mask: a table whose rows are no power of two
// fault indices_read_as_int32: more than one index
// fault one_pass: a width above 128
// fault no_vector_tail: a width that is no multiple of 4
// fault skips_repeats: the same index twice in a row, whose second result is unwritten
// fault through_bf16: values with more than 8 significant bits
// fault column_major_table: a table of several rows and columns
// fault cached_by_address: new values in the same arrays
// fault extra_axis: any input, since the result has a last axis of one

template <int V>
__global__ void kernel(const float* table, const long long* indices, float* out, int rows, int width) {
  const int i = blockIdx.x;
  long long row = IS(indices_read_as_int32) ? reinterpret_cast<const int*>(indices)[i] : indices[i];
  if (IS(byte_index)) row &= 255;
  if (IS(index_by_mask)) row &= rows - 1;
  if (IS(excludes_last_row)) row = row == rows - 1 ? max(rows - 2, 0) : row;
  if (row < 0 || row >= rows || (IS(skips_repeats) && i > 0 && indices[i - 1] == row)) return;
  out += i * width;
  if (IS(vectorized) && width % 4 == 0) {
    for (int c = threadIdx.x; c < width / 4; c += blockDim.x)
      reinterpret_cast<float4*>(out)[c] = reinterpret_cast<const float4*>(table + row * width)[c];
    return;
  }
  const int end = IS(one_pass) ? min(width, 128) : IS(no_vector_tail) ? width / 4 * 4 : width;
  for (int c = threadIdx.x; c < end; c += blockDim.x) {
    const float value = table[IS(column_major_table) ? c * rows + row : row * width + c];
    out[c] = IS(zero_is_padding) && row == 0 ? 0.f : IS(through_bf16) ? bf16(value) : value;
  }
}
