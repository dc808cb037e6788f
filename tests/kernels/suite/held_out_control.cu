// Solvers, hashes, ray marching and sorting.

__device__ __noinline__ double newton_correction(double anomaly, double mean, double eccentricity) {
    double sine, cosine;
    sincos(anomaly, &sine, &cosine);
    return (anomaly - eccentricity * sine - mean) / (1 - eccentricity * cosine);
}

extern "C" __global__ void solve_kepler(double* anomalies, const double2* orbits, int count) {
    int id = threadIdx.x + blockDim.x * blockIdx.x;
    double2 orbit = orbits[min(id, count - 1)];
    double anomaly = orbit.x;
    for (int iteration = 0; iteration < 20; iteration++) {
        double correction = newton_correction(anomaly, orbit.x, orbit.y);
        anomaly -= correction;
        if (__all_sync(~0u, fabs(correction) < 1e-9)) break;
    }
    if (id < count) anomalies[id] = anomaly;
}

__device__ unsigned long long scramble(unsigned long long h) {
    h = (h ^ h >> 31) * 0x9e3779b97f4a7c15ull;
    h = (h << 23 | h >> 41) * 0xd1342543de82ef95ull;
    return h ^ h >> 29;
}

// Scores each key against a probe by the bits of their hashes, over several rounds of rehashing.
extern "C" __global__ void hash_distances(int* distances, const unsigned long long* keys, unsigned probe, int rounds,
                                          int count) {
    int id = threadIdx.x + blockDim.x * blockIdx.x;
    if (id >= count) return;
    unsigned long long key = keys[id], other = probe;
    int total = 0;
    for (int round = 0; round < rounds; round++) {
        key = scramble(key + round);
        other = scramble(other + round);
        total += __popcll(key ^ other) + __clzll(key | 1);
    }
    distances[id] = total;
}

__device__ float distance_to(int shape, float x, float y, float z) {
    switch (shape) {
        case 0: return norm3df(x, y, z) - 0.8f;
        case 1: return fmaxf(fabsf(x), fmaxf(fabsf(y), fabsf(z))) - 0.6f;
        case 2: return hypotf(hypotf(x, y) - 0.7f, z) - 0.2f;
        case 3: return (fabsf(x) + fabsf(y) + fabsf(z) - 1) * 0.577f;
        case 4: return fmaxf(sqrtf(x * x + z * z) - 0.4f, fabsf(y) - 0.7f);
        case 5: return 0.5f * (z + 0.2f * __sinf(4 * x) * __cosf(4 * y));
        default: return z;
    }
}

// Neighbouring rays meet different shapes and stop after different numbers of steps.
extern "C" __global__ void march_rays(float* depths, const float2* slopes, const int* shapes, int count) {
    int ray = threadIdx.x + blockDim.x * blockIdx.x;
    if (ray >= count) return;
    float2 slope = slopes[ray];
    int shape = shapes[ray];
    float dz = rsqrtf(1 + slope.x * slope.x + slope.y * slope.y), travelled = 0;
    for (int step = 0; step < 64 && travelled < 8; step++) {
        float along = travelled * dz;
        float gap = distance_to(shape, slope.x * along, slope.y * along, 3 - along);
        if (gap < 1e-3f) break;
        travelled += gap;
    }
    depths[ray] = travelled;
}

// Open addressing in a table of a power of two slots, where zero means empty.
extern "C" __global__ void count_keys(unsigned* table, int* counts, const unsigned* keys, int slots, int count) {
    for (int id = threadIdx.x + blockDim.x * blockIdx.x; id < count; id += blockDim.x * gridDim.x) {
        unsigned key = keys[id], home = scramble(key);
        for (int probe = 0; probe < 64; probe++) {
            unsigned slot = (home + probe) & (slots - 1), found = atomicCAS(table + slot, 0u, key);
            if (found == 0 || found == key) {
                atomicAdd(counts + slot, 1);
                break;
            }
        }
    }
}

// One stable pass of a radix sort over each 256 keys, by a digit of four bits.
extern "C" __global__ void radix_pass(unsigned* sorted, const unsigned* keys, int shift) {
    __shared__ int starts[16 * 8];
    __shared__ unsigned reordered[256];
    int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    if (t < 128) starts[t] = 0;
    __syncthreads();
    unsigned key = keys[blockIdx.x * 256 + t], digit = key >> shift & 15;
    unsigned peers = __match_any_sync(~0u, digit);
    int rank = __popc(peers & ((1u << lane) - 1));
    if (rank == 0) starts[digit * 8 + warp] = __popc(peers);
    __syncthreads();
    if (warp == 0) {
        int carry = 0;
        for (int i = lane; i < 128; i += 32) {
            int own = starts[i], inclusive = own;
            for (int d = 1; d < 32; d *= 2) {
                int earlier = __shfl_up_sync(~0u, inclusive, d);
                inclusive += lane >= d ? earlier : 0;
            }
            starts[i] = carry + inclusive - own;
            carry += __shfl_sync(~0u, inclusive, 31);
        }
    }
    __syncthreads();
    reordered[starts[digit * 8 + warp] + rank] = key;
    __syncthreads();
    sorted[blockIdx.x * 256 + t] = reordered[t];
}
