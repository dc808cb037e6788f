#include "_hash.cuh"

// Applies one stage of the chain, or all of them. When they are fused, a word stays in a register between stages.
extern "C" __global__ void apply(u32* output, const u32* input, u32 first_stage, u32 stages) {
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  u32 word = input[index];
#pragma unroll 1
  for (u32 stage = first_stage; stage != first_stage + stages; ++stage) word = hash_word(word + stage);
  output[index] = word;
}
