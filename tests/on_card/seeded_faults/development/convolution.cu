// A 5 by 5 correlation with zero padding, written into an argument. A fault's line names an input on which it is wrong.
// right plain: a tile with a halo in shared memory
// right direct: loads from global memory
// right by_columns: the taps in another order
// right row_sums: a partial sum for each row of taps
// fault flipped_filter: a filter that is not symmetric
// fault transposed_filter: a filter that is not symmetric
// fault replicates_edges: any image, at its border
// fault wraps_rows: any image, at its left and right edges
// fault excludes_first_row: any image, in its first three rows
// fault reads_below_image: any image with other data after it, in its last two rows
// fault bounds_swapped: an image that is not square
// fault stride_is_height: an image that is not square
// fault no_halo_corners: an image of more than one tile
// fault drops_partial_tiles: a width that is no multiple of 16
// fault missing_barrier: any image, when warps run out of step
// fault half_tile: values that FP16 cannot hold exactly
// fault clamps_to_pixel_range: results beyond 255
// fault accumulates: an output that is not zero on entry

template <int V>
__global__ void kernel(const float* image, const float* taps, float* out, int height, int width) {
  __shared__ float tile[20][20];
  const int tx = threadIdx.x, ty = threadIdx.y, left = blockIdx.x * 16, top = blockIdx.y * 16;
  auto load = [&](int y, int x) {
    if (IS(replicates_edges)) y = min(max(y, 0), height - 1), x = min(max(x, 0), width - 1);
    bool inside = y >= IS(excludes_first_row) && y < height + 2 * IS(reads_below_image) && x >= 0 && x < width;
    if (IS(wraps_rows)) inside = y * width + x >= 0 && y * width + x < height * width;
    if (IS(bounds_swapped)) inside = y >= 0 && y < width && x >= 0 && x < height;
    const float value = inside ? image[y * (IS(stride_is_height) ? height : width) + x] : 0.f;
    return IS(half_tile) ? fp16(value) : value;
  };
  for (int i = ty * 16 + tx; i < 400; i += 256) {
    const int y = i / 20, x = i % 20;
    const bool corner = (y < 2 || y >= 18) && (x < 2 || x >= 18);
    tile[y][x] = IS(no_halo_corners) && corner ? 0.f : load(top + y - 2, left + x - 2);
  }
  if (!IS(missing_barrier)) __syncthreads();
  const int y = top + ty, x = left + tx;
  if (y >= height || x >= (IS(drops_partial_tiles) ? width / 16 * 16 : width)) return;
  float sum = IS(accumulates) ? out[y * width + x] : 0.f;
  for (int outer = 0; outer < 5; ++outer) {
    float partial = IS(row_sums) ? 0.f : sum;
    for (int inner = 0; inner < 5; ++inner) {
      const int i = IS(by_columns) ? inner : outer, j = IS(by_columns) ? outer : inner;
      const float tap = taps[IS(flipped_filter) ? 24 - 5 * i - j : IS(transposed_filter) ? 5 * j + i : 5 * i + j];
      partial += tap * (IS(direct) ? load(y + i - 2, x + j - 2) : tile[ty + i][tx + j]);
    }
    sum = IS(row_sums) ? sum + partial : partial;
  }
  out[y * width + x] = IS(clamps_to_pixel_range) ? fminf(fmaxf(sum, -255.f), 255.f) : sum;
}
