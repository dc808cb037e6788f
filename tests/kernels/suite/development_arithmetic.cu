// Kernels whose time goes on arithmetic or on control flow.

// The number of sources is a multiple of the block's 256 threads.
extern "C" __global__ void gravity_tiled(float4* __restrict__ acceleration, const float4* __restrict__ targets,
                                         const float4* __restrict__ sources, int source_count, float softening) {
    __shared__ float4 tile[256];
    int i = blockIdx.x * 256 + threadIdx.x;
    float4 p = targets[i];
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (int first = 0; first < source_count; first += 256) {
        tile[threadIdx.x] = sources[first + threadIdx.x];
        __syncthreads();
#pragma unroll 8
        for (int j = 0; j < 256; ++j) {
            float4 q = tile[j];
            float dx = q.x - p.x, dy = q.y - p.y, dz = q.z - p.z;
            float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening);
            float pull = q.w * inverse * inverse * inverse;
            ax += pull * dx;
            ay += pull * dy;
            az += pull * dz;
        }
        __syncthreads();
    }
    acceleration[i] = make_float4(ax, ay, az, 0.0f);
}

// The literals have no f suffix, so nearly all of this runs in double precision.
extern "C" __global__ void option_price_double_literals(float* price, const float* spot, const float* strike,
                                                        const float* years, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float spread = 0.3 * sqrt(1.0 * years[i]);
    float d = (log(1.0 * spot[i] / strike[i]) + 0.065 * years[i]) / spread;
    float discounted = strike[i] * exp(-0.02 * years[i]);
    price[i] = 0.5 * (spot[i] * erfc(-0.70710678 * d) - discounted * erfc(-0.70710678 * (d - spread)));
}

extern "C" __global__ void great_circle(float* __restrict__ distance, const float2* __restrict__ from,
                                        const float2* __restrict__ to, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float2 p = from[i], q = to[i];
    float north = sinf(0.5f * (q.x - p.x)), east = sinf(0.5f * (q.y - p.y));
    float h = fminf(north * north + cosf(p.x) * cosf(q.x) * east * east, 1.0f);
    distance[i] = 12742.0f * atan2f(sqrtf(h), sqrtf(1.0f - h));
}

__device__ unsigned WITNESSES[3] = {2, 7, 61};

__device__ __noinline__ unsigned power_mod(unsigned base, unsigned exponent, unsigned modulus) {
    unsigned long long result = 1, square = base;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = result * square % modulus;
        square = square * square % modulus;
    }
    return (unsigned)result;
}

// The Miller-Rabin test, for odd numbers above 61.
extern "C" __global__ void is_prime(unsigned char* prime, const unsigned* numbers, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned number = numbers[i];
    int twos = __ffs(number - 1) - 1;
    bool passes = true;
    for (int w = 0; w < 3 && passes; ++w) {
        unsigned x = power_mod(WITNESSES[w], (number - 1) >> twos, number);
        passes = x == 1 || x == number - 1;
        for (int r = 1; r < twos && !passes; ++r) {
            x = (unsigned long long)x * x % number;
            passes = x == number - 1;
        }
    }
    prime[i] = passes;
}

// Each thread runs its own random program, so the lanes of a warp take different cases.
extern "C" __global__ void interpret(float* out, const float* in, const unsigned char* programs, int steps, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float x = in[i], y = 0.5f;
    for (int step = 0; step < steps; ++step) {
        switch (programs[step * n + i]) {
            case 0: x += y; break;
            case 1: x = 0.75f * x - y; break;
            case 2: x = sqrtf(fabsf(x) + 1.0f); break;
            case 3: y = x / (1.0f + y * y); break;
            case 4: x = expf(-x * x); break;
            case 5: y = logf(2.0f + fabsf(y)); break;
            case 6: x = tanhf(x + y); break;
            case 7: y = x - floorf(x); break;
            default: x = fminf(x, y);
        }
    }
    out[i] = x + y;
}

// A ring of 48 cells a thread, under launch bounds that allow 32 registers, so the state spills.
extern "C" __global__ void __launch_bounds__(256, 8)
    lorenz96_spilled(float* out, const float* in, float dt, int steps, int n) {
    constexpr int CELLS = 48;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float x[CELLS];
#pragma unroll
    for (int j = 0; j < CELLS; ++j) x[j] = in[j * n + i];
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
        for (int j = 0; j < CELLS; ++j)
            x[j] += dt * ((x[(j + 1) % CELLS] - x[(j + CELLS - 2) % CELLS]) * x[(j + CELLS - 1) % CELLS] - x[j] + 8.0f);
    }
#pragma unroll
    for (int j = 0; j < CELLS; ++j) out[j * n + i] = x[j];
}
