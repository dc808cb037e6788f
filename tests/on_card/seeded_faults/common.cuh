// Each kernel file lists its variants in its first lines, and cases.py makes the enum that IS reads from that list.
#define IS(name) (V == variant_##name)
#define INF __uint_as_float(0x7f800000u)
#define ALL_LANES 0xffffffffu

// The bits of an FP16 value, so that no header of the toolkit is needed.
typedef unsigned short Half;

__device__ inline float widen(Half bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline Half narrow(float value) {
  Half bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ inline float fp16(float x) { return widen(narrow(x)); }
__device__ inline float tf32(float x) { return __uint_as_float((__float_as_uint(x) + 0x1000u) & 0xffffe000u); }
__device__ inline float bf16(float x) { return __uint_as_float((__float_as_uint(x) + 0x8000u) & 0xffff0000u); }

__device__ inline float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

__device__ inline float warp_max(float value) {
  for (int step = 16; step > 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

// Gives lane i the value of warp i. Every thread of the block must call it.
__device__ inline float across_warps(float value, float identity, bool barrier = true) {
  __shared__ float partial[32];
  const int lane = threadIdx.x % 32;
  __syncthreads();
  if (lane == 0) partial[threadIdx.x / 32] = value;
  if (barrier) __syncthreads();
  return lane < blockDim.x / 32 ? partial[lane] : identity;
}

__device__ inline float block_sum(float value, bool barrier = true) {
  return warp_sum(across_warps(warp_sum(value), 0.f, barrier));
}

__device__ inline float block_max(float value) { return warp_max(across_warps(warp_max(value), -INF)); }
