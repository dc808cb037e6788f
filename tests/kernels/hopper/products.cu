#include "hopper.cuh"

// One wgmma of each form. `image` holds shared memory, to which the descriptors' addresses are relative.
// `a_words` holds A again, row by row, for the forms that take it from registers.
#define PRODUCT(NAME, SUM, TYPE, FORM, A, OPTIONS)                                                                  \
  extern "C" __global__ void NAME(SUM* d, const SUM* c, const uint4* image, int chunks, const u32* a_words,          \
                                  u64 a_descriptor, u64 b_descriptor, int accumulates) {                             \
    uint4* shared = aligned_shared();                                                                                \
    for (int i = threadIdx.x; i < chunks; i += blockDim.x) shared[i] = image[i];                                     \
    fence_async();                                                                                                   \
    __syncthreads();                                                                                                 \
    SUM sums[SUMS];                                                                                                  \
    u32 a[4];                                                                                                        \
    _Pragma("unroll") for (int i = 0; i < SUMS; ++i) sums[i] = c[128 * row_of_sum(i) + column_of_sum(i)];            \
    _Pragma("unroll") for (int i = 0; i < 4; ++i) a[i] = a_words[8 * row_of_sum(2 * i) + i / 2 * 4 + threadIdx.x % 4]; \
    const u32 start = address_of(shared) >> 4;                                                                       \
    PIN_SUMS(TYPE);                                                                                                  \
    asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");                                     \
    wgmma_fence();                                                                                                   \
    asm volatile("{.reg .pred p; setp.ne.s32 p, %70, 0; wgmma.mma_async.sync.aligned.m64n128" FORM " " SUM_REGISTERS \
                 ", " A ", %65, p" OPTIONS ";}"                                                                      \
                 : EACH_SUM(TYPE)                                                                                    \
                 : "l"(a_descriptor + start), "l"(b_descriptor + start), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), \
                   "r"(accumulates)                                                                                  \
                 : "memory");                                                                                        \
    wgmma_commit();                                                                                                  \
    wgmma_commit(); /* an empty group */                                                                             \
    wgmma_wait<0>();                                                                                                 \
    PIN_SUMS(TYPE);                                                                                                  \
    _Pragma("unroll") for (int i = 0; i < SUMS; ++i) d[128 * row_of_sum(i) + column_of_sum(i)] = sums[i];            \
  }
#define IN_SHARED "%64"
#define IN_REGISTERS "{%66, %67, %68, %69}"

PRODUCT(bf16, float, "+f", "k16.f32.bf16.bf16", IN_SHARED, ", 1, 1, 0, 0")
PRODUCT(fp16_transposed_minus_b, float, "+f", "k16.f32.f16.f16", IN_SHARED, ", 1, -1, 1, 1")
PRODUCT(tf32_registers_minus_a, float, "+f", "k8.f32.tf32.tf32", IN_REGISTERS, ", -1, 1")
PRODUCT(e5m2_e4m3_minus_a, float, "+f", "k32.f32.e5m2.e4m3", IN_SHARED, ", -1, 1")
PRODUCT(s8_u8, int, "+r", "k32.s32.s8.u8", IN_SHARED, "")
PRODUCT(u8_s8_registers_saturated, int, "+r", "k32.s32.u8.s8.satfinite", IN_REGISTERS, "")
