typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;
typedef double f64;

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(256) name(const u64* in, u64* out)
#define KERNEL_OF_32_REGISTERS(name) extern "C" __global__ void __launch_bounds__(256, 8) name(const u64* in, u64* out)

// The trip count is the same for every thread, so warps stay converged. The column is i.
#define EACH_COLUMN \
    _Pragma("unroll 1") for (u32 pass = 0, i = threadIdx.x; pass < 4; ++pass, i += 256)
#define IN(row) in[(row) * 1024 + i]
#define OUT(row) out[(row) * 1024 + i]
#define TID threadIdx.x
#define LANE (threadIdx.x & 31)

template <class T> __device__ __forceinline__ T as(u64 word) { return (T)word; }
template <> __device__ __forceinline__ f32 as<f32>(u64 word) { return __uint_as_float((u32)word); }
template <> __device__ __forceinline__ f64 as<f64>(u64 word) { return __longlong_as_double(word); }

template <class T> __device__ __forceinline__ u64 bits(T value) { return (u64)value & (~0ull >> (64 - 8 * sizeof(T))); }
__device__ __forceinline__ u64 bits(f32 value) { return __float_as_uint(value); }
__device__ __forceinline__ u64 bits(f64 value) { return __double_as_longlong(value); }

__device__ __forceinline__ u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }
__device__ __forceinline__ u32 shared_address(const volatile void* p) { return __cvta_generic_to_shared((void*)p); }
