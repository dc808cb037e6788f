#include "_stir.cuh"

// Makes one value from two earlier ones, so it is right only if both of their kernels have ended.
extern "C" __global__ void node(u32* values, u32 own, u32 left, u32 right, u32 salt) {
  values[own] = stir(values[left] + 2 * values[right] + salt);
}
