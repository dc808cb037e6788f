#include "_stir.cuh"

// One stage of the chain, or all of them: fused, a word stays in its register from the first stage to the last.
extern "C" __global__ void apply(u32* to, const u32* from, u32 first_stage, u32 stages) {
  const u32 own = blockIdx.x * blockDim.x + threadIdx.x;
  u32 word = from[own];
#pragma unroll 1
  for (u32 stage = first_stage; stage != first_stage + stages; ++stage) word = stir(word + stage);
  to[own] = word;
}
