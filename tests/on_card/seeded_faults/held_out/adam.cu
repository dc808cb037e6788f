// Step 10 of AdamW in place, with a rate of 0.01, betas of 0.9 and 0.999, and a weight decay of 0.1.
// right plain: the textbook formula
// right folded: the corrections folded into the step size and the root
// right grid_stride most_blocks=8: a grid-stride loop with FMAs
// fault no_bias_correction: the moments are used as they are [301]
// fault step_off_by_one: the corrections are those of step 9 [301]
// fault epsilon_inside_root: small gradients take too small a step [301; g *= 1e-5; m *= 1e-5; v *= 1e-10]
// fault epsilon_uncorrected: epsilon is added before the correction [301; g *= 1e-8; m *= 1e-8; v *= 1e-16]
// fault no_epsilon: zero moments give NaN [301; g *= 0; m *= 0; v *= 0]
// fault coupled_decay: the decay is added to the gradient [301]
// fault stores_corrected_moment: m is stored after its correction [301]
// fault second_moment_unstored: v is never written [301]
// fault old_second_moment: the step uses v from before the update [301]
// fault clears_gradient: g is zeroed [301]
// fault skips_zero_gradient: the moments do not decay where g is zero [301; g[:9] = 0]
// fault bf16_moment: m is stored with 8 bits [301]

template <int V>
__global__ void kernel(float* p, float* g, float* m, float* v, int n) {
  float c1 = 0.6513215599f, c2 = 0.009955119790f;
  if (IS(no_bias_correction)) c1 = c2 = 1.f;
  if (IS(step_off_by_one)) c1 = 0.612579511f, c2 = 0.008964083874f;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const float d = IS(coupled_decay) ? g[i] + 0.1f * p[i] : g[i];
    if (IS(skips_zero_gradient) && d == 0.f) continue;
    const float first = IS(grid_stride) ? fmaf(0.1f, d, 0.9f * m[i]) : 0.9f * m[i] + 0.1f * d;
    const float second = IS(grid_stride) ? fmaf(0.001f * d, d, 0.999f * v[i]) : 0.999f * v[i] + 0.001f * d * d;
    float root = sqrtf((IS(old_second_moment) ? v[i] : second) / c2) + (IS(no_epsilon) ? 0.f : 1e-8f);
    if (IS(folded)) root = sqrtf(second) * (1.f / sqrtf(c2)) + 1e-8f;
    if (IS(epsilon_inside_root)) root = sqrtf(second / c2 + 1e-8f);
    if (IS(epsilon_uncorrected)) root = (sqrtf(second) + 1e-8f) / sqrtf(c2);
    const float change = IS(folded) ? 0.01f / c1 * first / root : 0.01f * (first / c1) / root;
    p[i] = p[i] * (IS(coupled_decay) ? 1.f : 0.999f) - change;
    m[i] = IS(stores_corrected_moment) ? first / c1 : IS(bf16_moment) ? bf16(first) : first;
    if (!IS(second_moment_unstored)) v[i] = second;
    if (IS(clears_gradient)) g[i] = 0.f;
  }
}
