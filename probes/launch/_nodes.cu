#include "_hash.cuh"

// Computes one value from two earlier ones, so the result is correct only if both of their kernels have finished.
extern "C" __global__ void node(u32* values, u32 index, u32 left, u32 right, u32 salt) {
  values[index] = hash_word(values[left] + 2 * values[right] + salt);
}
