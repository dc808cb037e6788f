// The recurrence h = sigmoid(gate) * h + x down each column, from a given state.
// right plain: one thread per column, with an FMA
// right chunks: chunks of 16 steps from a zero state, with a carry
// right double_state threads=64: the state in FP64
// fault ignores_initial_state: the state starts at zero [37, 21]
// fault stores_before_update: the output is one step late [37, 21]
// fault decays_input: the decay applies to the new input too [37, 21]
// fault previous_gate: the gate of the step before is used [37, 21]
// fault carry_not_decayed: a chunk adds its carry as it is [37, 21]
// fault carry_of_one_chunk: a chunk passes on only its local state [37, 21; gate += 5]
// fault divides_by_product: the product of the decays underflows [37, 21; gate -= 5]
// fault drops_last_chunk: a partial chunk is unwritten [37, 21]
// fault clamps_decay: the decay is kept under 0.999 [37, 21; gate += 10]
// fault sigmoid_overflows: e / (1 + e) is NaN for a large gate [37, 21; gate *= 100]
// fault half_state: the state is FP16 [37, 21]
// fault updates_initial_state: the last state is stored in the argument [37, 21]

template <int V>
__global__ void kernel(const float* x, const float* gate, float* initial, float* out, int steps, int columns) {
  const int c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c >= columns) return;
  const bool chunked = IS(chunks) || IS(carry_not_decayed) || IS(carry_of_one_chunk);
  float h = IS(ignores_initial_state) ? 0.f : initial[c], carry = 0.f, local = 0.f, product = 1.f;
  double wide = h;
  for (int t = 0; t < (IS(drops_last_chunk) ? steps / 16 * 16 : steps); ++t) {
    const int i = t * columns + c;
    const float g = gate[IS(previous_gate) && t > 0 ? i - columns : i], before = h;
    float decay = IS(sigmoid_overflows) ? expf(g) / (1.f + expf(g)) : 1.f / (1.f + expf(-g));
    if (IS(clamps_decay)) decay = fminf(decay, 0.999f);
    if (chunked) {
      if (t % 16 == 0) carry = IS(carry_of_one_chunk) && t > 0 ? local : h, local = 0.f;
      if (!IS(carry_not_decayed)) carry *= decay;
      local = fmaf(decay, local, x[i]), h = local + carry;
    } else if (IS(divides_by_product)) {
      product *= decay, local += x[i] / product, h = product * (initial[c] + local);
    } else if (IS(double_state)) {
      wide = decay * wide + x[i], h = wide;
    } else {
      h = IS(decays_input) ? decay * (h + x[i]) : fmaf(decay, h, x[i]);
    }
    if (IS(half_state)) h = fp16(h);
    out[i] = IS(stores_before_update) ? before : h;
  }
  if (IS(updates_initial_state)) initial[c] = h;
}
