// N-body, transcendental, integer and divergent kernels, whose time goes to arithmetic.

// All-pairs gravity. Each block takes the bodies, as position and mass, through shared memory a tile at a time.
extern "C" __global__ void nbody_gravity(const float* __restrict__ bodies, float* __restrict__ accelerations, int count,
                                         float softening) {
  extern __shared__ float4 body_tile[];
  const float4* all = reinterpret_cast<const float4*>(bodies);
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 self = all[i];
  float4 sum = make_float4(0, 0, 0, 0);
  for (int start = 0; start < count; start += blockDim.x) {
    body_tile[threadIdx.x] = all[start + threadIdx.x];
    __syncthreads();
#pragma unroll 8
    for (int j = 0; j < blockDim.x; ++j) {
      const float4 other = body_tile[j];
      const float dx = other.x - self.x, dy = other.y - self.y, dz = other.z - self.z;
      const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening);
      const float strength = other.w * inverse * inverse * inverse;
      sum.x += strength * dx;
      sum.y += strength * dy;
      sum.z += strength * dz;
    }
    __syncthreads();
  }
  reinterpret_cast<float4*>(accelerations)[i] = sum;
}

// Lennard-Jones forces in FP64, from a neighbour list, in a periodic box.
extern "C" __global__ void lennard_jones(const double* __restrict__ positions, const int* __restrict__ neighbours,
                                         double* __restrict__ forces, int atoms, int list_length, double box,
                                         double cutoff_squared) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= atoms) return;
  const double x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2], inverse_box = 1.0 / box;
  double fx = 0, fy = 0, fz = 0;
  for (int entry = 0; entry < list_length; ++entry) {
    const int j = neighbours[entry * atoms + i];
    double dx = x - positions[3 * j], dy = y - positions[3 * j + 1], dz = z - positions[3 * j + 2];
    dx -= box * rint(dx * inverse_box);
    dy -= box * rint(dy * inverse_box);
    dz -= box * rint(dz * inverse_box);
    const double squared = dx * dx + dy * dy + dz * dz;
    if (squared < cutoff_squared) {
      const double inverse2 = 1.0 / squared, inverse6 = inverse2 * inverse2 * inverse2;
      const double strength = 48.0 * inverse6 * (inverse6 - 0.5) * inverse2;
      fx += strength * dx;
      fy += strength * dy;
      fz += strength * dz;
    }
  }
  forces[3 * i] = fx;
  forces[3 * i + 1] = fy;
  forces[3 * i + 2] = fz;
}

// Escape times of the Mandelbrot set in FP64.
extern "C" __global__ void mandelbrot(unsigned short* escape_times, int width, double left, double top, double step,
                                      int limit) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  const double cx = left + column * step, cy = top + row * step;
  double x = 0, y = 0;
  int iteration = 0;
  for (; iteration < limit && x * x + y * y <= 4.0; ++iteration) {
    const double next_x = x * x - y * y + cx;
    y = 2.0 * x * y + cy;
    x = next_x;
  }
  escape_times[row * width + column] = iteration;
}

// Steps a xorshift generator, and returns a number in (0, 1].
__device__ __forceinline__ float next_uniform(unsigned& state) {
  state ^= state << 13;
  state ^= state >> 17;
  state ^= state << 5;
  return ((state >> 8) + 1) * (1.0f / (1 << 24));
}

// Monte Carlo payoffs of an Asian call, with one path per thread and normal numbers by the Box-Muller transform.
extern "C" __global__ void asian_option(const unsigned* __restrict__ seeds, float* __restrict__ payoffs, int steps,
                                        float spot, float strike, float drift, float volatility) {
  const int path = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned state = seeds[path];
  float price = spot, sum = 0;
  for (int step = 0; step < steps; step += 2) {
    const float radius = sqrtf(-2.0f * logf(next_uniform(state)));
    float sine, cosine;
    sincospif(2.0f * next_uniform(state), &sine, &cosine);
    sum += price *= expf(drift + volatility * radius * sine);
    sum += price *= expf(drift + volatility * radius * cosine);
  }
  payoffs[path] = fmaxf(sum / steps - strike, 0.0f);
}

__constant__ unsigned SHA256_ROUND_CONSTANTS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

__device__ __forceinline__ unsigned rotate(unsigned x, int bits) { return __funnelshift_r(x, x, bits); }

// A hash chain: each thread applies SHA-256 to its 32-byte message `links` times. Word j of all messages is row j.
extern "C" __global__ void sha256_chain(const unsigned* __restrict__ messages, unsigned* __restrict__ digests,
                                        int count, int links) {
  const unsigned initial[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                               0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  unsigned digest[8];
  for (int j = 0; j < 8; ++j) digest[j] = messages[j * count + i];
#pragma unroll 1
  for (int link = 0; link < links; ++link) {
    unsigned w[16] = {}, s[8];
    for (int j = 0; j < 8; ++j) {
      w[j] = digest[j];
      s[j] = initial[j];
    }
    w[8] = 0x80000000u;
    w[15] = 256;
#pragma unroll
    for (int round = 0; round < 64; ++round) {
      if (round >= 16) {
        const unsigned early = w[(round - 15) % 16], late = w[(round - 2) % 16];
        w[round % 16] += (rotate(early, 7) ^ rotate(early, 18) ^ early >> 3) + w[(round - 7) % 16] +
                         (rotate(late, 17) ^ rotate(late, 19) ^ late >> 10);
      }
      const unsigned choice = (s[4] & s[5]) ^ (~s[4] & s[6]), majority = (s[0] & s[1]) ^ (s[0] & s[2]) ^ (s[1] & s[2]);
      const unsigned mixed = s[7] + (rotate(s[4], 6) ^ rotate(s[4], 11) ^ rotate(s[4], 25)) + choice +
                             SHA256_ROUND_CONSTANTS[round] + w[round % 16];
#pragma unroll
      for (int j = 7; j > 0; --j) s[j] = s[j - 1];
      s[4] += mixed;
      s[0] = mixed + (rotate(s[0], 2) ^ rotate(s[0], 13) ^ rotate(s[0], 22)) + majority;
    }
    for (int j = 0; j < 8; ++j) digest[j] = initial[j] + s[j];
  }
  for (int j = 0; j < 8; ++j) digests[j * count + i] = digest[j];
}

// Casts a ray through a grid of voxels, cell by cell, until it meets a solid one or leaves. A miss gives -1.
extern "C" __global__ void cast_rays(const unsigned char* __restrict__ voxels, const float* __restrict__ directions,
                                     int* __restrict__ hits, int rays, int size) {
  const int ray = blockIdx.x * blockDim.x + threadIdx.x;
  if (ray >= rays) return;
  const float dx = directions[ray], dy = directions[rays + ray], dz = directions[2 * rays + ray];
  const float cross_x = 1.0f / fabsf(dx), cross_y = 1.0f / fabsf(dy), cross_z = 1.0f / fabsf(dz);
  float next_x = 0.5f * cross_x, next_y = 0.5f * cross_y, next_z = 0.5f * cross_z;
  int x = size / 2, y = size / 2, z = size / 2, hit = -1;
  for (int step = 0; step < 3 * size; ++step) {
    if (next_x < next_y && next_x < next_z) {
      x += dx > 0 ? 1 : -1;
      if (x < 0 || x >= size) break;
      next_x += cross_x;
    } else if (next_y < next_z) {
      y += dy > 0 ? 1 : -1;
      if (y < 0 || y >= size) break;
      next_y += cross_y;
    } else {
      z += dz > 0 ? 1 : -1;
      if (z < 0 || z >= size) break;
      next_z += cross_z;
    }
    const int cell = (z * size + y) * size + x;
    if (voxels[cell]) {
      hit = cell;
      break;
    }
  }
  hits[ray] = hit;
}

__device__ __forceinline__ float2 neuron_slope(float voltage, float recovery, float current) {
  return make_float2(voltage - voltage * voltage * voltage * (1.0f / 3) - recovery + current,
                     0.08f * (voltage + 0.7f - 0.8f * recovery));
}

// Integrates one FitzHugh-Nagumo neuron per thread by the fourth-order Runge-Kutta method.
extern "C" __global__ void neuron_rk4(const float* currents, float* voltages, int steps, float dt) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float current = currents[i];
  float voltage = -1, recovery = 1;
  for (int step = 0; step < steps; ++step) {
    const float2 k1 = neuron_slope(voltage, recovery, current);
    const float2 k2 = neuron_slope(voltage + 0.5f * dt * k1.x, recovery + 0.5f * dt * k1.y, current);
    const float2 k3 = neuron_slope(voltage + 0.5f * dt * k2.x, recovery + 0.5f * dt * k2.y, current);
    const float2 k4 = neuron_slope(voltage + dt * k3.x, recovery + dt * k3.y, current);
    voltage += dt / 6 * (k1.x + 2 * k2.x + 2 * k3.x + k4.x);
    recovery += dt / 6 * (k1.y + 2 * k2.y + 2 * k3.y + k4.y);
  }
  voltages[i] = voltage;
}
