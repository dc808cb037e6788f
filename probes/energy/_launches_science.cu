// Kernels of scientific codes.

using u64 = unsigned long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

// American puts on a binomial tree of 256 steps. A block has one option: its spot, strike, years and volatility.
extern "C" __global__ void __launch_bounds__(128)
    binomial_puts(const float* __restrict__ options, float* __restrict__ prices, float rate) {
  constexpr int STEPS = 256;
  __shared__ float values[2][STEPS + 1], payoffs[2][STEPS + 1];  // the nodes of even and odd steps interleave in price
  const float4 option = reinterpret_cast<const float4*>(options)[blockIdx.x];
  const float dt = option.z / STEPS, move = option.w * sqrtf(dt), discount = expf(-rate * dt);
  const float chance = (expm1f(rate * dt) - expm1f(-move)) / (2 * sinhf(move));
  const float up = discount * chance, down = discount - up;
  for (int i = threadIdx.x; i <= STEPS; i += 128) {
    values[0][i] = payoffs[0][i] = fmaxf(option.y - option.x * expf((2 * i - STEPS) * move), 0);
    payoffs[1][i] = fmaxf(option.y - option.x * expf((2 * i + 1 - STEPS) * move), 0);
  }
  for (int back = 1; back <= STEPS; ++back) {
    __syncthreads();
    const float* later = values[1 - back % 2];
#pragma unroll
    for (int i = threadIdx.x, part = 0; part < STEPS / 128; ++part, i += 128)
      if (i <= STEPS - back)
        values[back % 2][i] = fmaxf(down * later[i] + up * later[i + 1], payoffs[back % 2][i + back / 2]);
  }
  if (threadIdx.x == 0) prices[blockIdx.x] = values[STEPS % 2][0];
}

// Gillespie's direct method for a gene that switches on and off, its mRNA and its protein. A thread has one cell.
// The rates are of switching on and off, transcription, the decay of mRNA, translation, and the decay of protein.
extern "C" __global__ void __launch_bounds__(128)
    gillespie_cells(const u64* __restrict__ seeds, const double* __restrict__ rates, int* __restrict__ counts,
                    double duration, int most_events) {
  const int cell = blockIdx.x * 128 + threadIdx.x;
  u64 state = seeds[cell];
  const auto uniform = [&] {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return (unsigned(state >> 32) + 0.5) * 0x1p-32;
  };
  int active = 1, mrna = 0, protein = 0;
  double time = 0;
  for (int event = 0; event < most_events; ++event) {
    const double switches = active ? rates[1] : rates[0], transcribes = switches + rates[2] * active;
    const double decays = transcribes + rates[3] * mrna, translates = decays + rates[4] * mrna;
    const double total = translates + rates[5] * protein;
    time -= log(uniform()) / total;
    if (time > duration) break;
    const double drawn = uniform() * total;
    if (drawn < switches) active = 1 - active;
    else if (drawn < transcribes) ++mrna;
    else if (drawn < decays) --mrna;
    else if (drawn < translates) ++protein;
    else --protein;
  }
  reinterpret_cast<int2*>(counts)[cell] = make_int2(mrna, protein);
}

__device__ __forceinline__ double3 cross(double3 a, double3 b) {
  return make_double3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

__device__ __forceinline__ double dot(double3 a, double3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

// The lower triangle of the stiffness matrix of each linear tetrahedron, for heat conduction.
extern "C" __global__ void __launch_bounds__(128)
    element_stiffness(const double* __restrict__ nodes, const int* __restrict__ elements,
                      const double* __restrict__ conductivities, double* __restrict__ out) {
  const int element = blockIdx.x * 128 + threadIdx.x, count = gridDim.x * 128;
  const int4 corners = reinterpret_cast<const int4*>(elements)[element];
  const double3* points = reinterpret_cast<const double3*>(nodes);
  const double3 origin = points[corners.x];
  const auto edge = [&](int node) {
    const double3 end = points[node];
    return make_double3(end.x - origin.x, end.y - origin.y, end.z - origin.z);
  };
  const double3 a = edge(corners.y), b = edge(corners.z), c = edge(corners.w);
  const double3 p = cross(b, c), q = cross(c, a), r = cross(a, b);
  const double3 normals[4] = {make_double3(-p.x - q.x - r.x, -p.y - q.y - r.y, -p.z - q.z - r.z), p, q, r};
  const double scale = conductivities[element] / (6 * fabs(dot(a, p)));
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j <= i; ++j) out[(i * (i + 1) / 2 + j) * count + element] = scale * dot(normals[i], normals[j]);
}

__device__ __forceinline__ double square(double x) { return x * x; }

// The value at the face between cells c and d, from c's side, with Jiang and Shu's weights.
__device__ __forceinline__ double weno5(double a, double b, double c, double d, double e) {
  const double w0 = 0.1 / square(1e-6 + 13.0 / 12 * square(a - 2 * b + c) + 0.25 * square(a - 4 * b + 3 * c));
  const double w1 = 0.6 / square(1e-6 + 13.0 / 12 * square(b - 2 * c + d) + 0.25 * square(b - d));
  const double w2 = 0.3 / square(1e-6 + 13.0 / 12 * square(c - 2 * d + e) + 0.25 * square(3 * c - 4 * d + e));
  return (w0 * (2 * a - 7 * b + 11 * c) + w1 * (5 * c + 2 * d - b) + w2 * (2 * c + 5 * d - e)) / (6 * (w0 + w1 + w2));
}

// Rusanov fluxes of Burgers' equation along x, by fifth-order WENO. A row has five more cells than faces.
extern "C" __global__ void __launch_bounds__(256)
    weno_fluxes(const double* __restrict__ u, double* __restrict__ fluxes, int faces) {
  const int face = blockIdx.x * 256 + threadIdx.x;
  u += blockIdx.y * (faces + 5) + face;
  const double left = weno5(u[0], u[1], u[2], u[3], u[4]), right = weno5(u[5], u[4], u[3], u[2], u[1]);
  const double speed = fmax(fabs(left), fabs(right));
  fluxes[blockIdx.y * faces + face] = 0.25 * (left * left + right * right) - 0.5 * speed * (right - left);
}

// Counts pairs of atoms by their distance in a periodic box, for a radial distribution function.
// A block pairs 256 atoms with 512, and stores its own histogram of 256 bins.
extern "C" __global__ void __launch_bounds__(256)
    radial_distribution(const float* __restrict__ positions, int* __restrict__ histograms, float box, float reach) {
  __shared__ float4 others[512];
  __shared__ int counts[256];
  const float4* atoms = reinterpret_cast<const float4*>(positions);
  for (int i = threadIdx.x; i < 512; i += 256) others[i] = atoms[blockIdx.x * 512 + i];
  counts[threadIdx.x] = 0;
  __syncthreads();
  const float4 atom = atoms[blockIdx.y * 256 + threadIdx.x];
  const float bins_per_length = 256 / reach;
  const auto nearest = [&](float difference) { return fminf(fabsf(difference), box - fabsf(difference)); };
  for (int i = 0; i < 512; ++i) {
    const float4 other = others[i];
    const float dx = nearest(atom.x - other.x), dy = nearest(atom.y - other.y), dz = nearest(atom.z - other.z);
    const float squared = dx * dx + dy * dy + dz * dz;
    if (squared > 0 && squared < reach * reach) atomicAdd(&counts[min(int(sqrtf(squared) * bins_per_length), 255)], 1);
  }
  __syncthreads();
  histograms[(blockIdx.y * gridDim.x + blockIdx.x) * 256 + threadIdx.x] = counts[threadIdx.x];
}

// One node of Felsenstein's pruning, for nucleotides and four categories of rate. A thread has one category of a site.
// Each site is rescaled against underflow.
extern "C" __global__ void __launch_bounds__(256)
    prune_likelihoods(const double* __restrict__ left, const double* __restrict__ right,
                      const double* __restrict__ transitions, double* __restrict__ parent,
                      double* __restrict__ scales) {
  __shared__ double matrices[2][4][17];
  if (threadIdx.x < 128) matrices[threadIdx.x / 64][threadIdx.x / 16 % 4][threadIdx.x % 16] = transitions[threadIdx.x];
  __syncthreads();
  const int i = blockIdx.x * 256 + threadIdx.x;
  double partials[4] = {1, 1, 1, 1};
#pragma unroll
  for (int child = 0; child < 2; ++child) {
    const double2* below = reinterpret_cast<const double2*>(child ? right : left) + 2 * i;
    const double2 low = below[0], high = below[1];
#pragma unroll
    for (int base = 0; base < 4; ++base) {
      const double* row = matrices[child][i % 4] + 4 * base;
      partials[base] *= row[0] * low.x + row[1] * low.y + row[2] * high.x + row[3] * high.y;
    }
  }
  double largest = fmax(fmax(partials[0], partials[1]), fmax(partials[2], partials[3]));
  for (int offset = 1; offset < 4; offset *= 2) largest = fmax(largest, __shfl_xor_sync(FULL_MASK, largest, offset));
  const double inverse = 1 / largest;
  reinterpret_cast<double2*>(parent)[2 * i] = make_double2(partials[0] * inverse, partials[1] * inverse);
  reinterpret_cast<double2*>(parent)[2 * i + 1] = make_double2(partials[2] * inverse, partials[3] * inverse);
  if (i % 4 == 0) scales[i / 4] = largest;
}

// Incoherent dedispersion for a pulsar search: the sum of a filterbank's channels, each delayed as a trial dispersion
// measure requires. A block has 1024 samples of one trial.
extern "C" __global__ void __launch_bounds__(256)
    dedisperse(const unsigned char* __restrict__ filterbank, const int* __restrict__ delays, float* __restrict__ series,
               int channels, int pitch) {
  const int first = blockIdx.y * 1024 + threadIdx.x;
  delays += blockIdx.x * channels;
  unsigned sums[4] = {};
#pragma unroll 4
  for (int channel = 0; channel < channels; ++channel) {
    const unsigned char* samples = filterbank + (channel * pitch + delays[channel] + first);
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[j] += samples[j * 256];
  }
#pragma unroll
  for (int j = 0; j < 4; ++j) series[blockIdx.x * gridDim.y * 1024 + first + j * 256] = sums[j];
}

// Fits straight tracks through planes of strips with a Kalman filter. The state is x, y and their slopes.
// A plane is its distance from the previous one, the cosine and sine of its strips, and its scattering's variance.
extern "C" __global__ void __launch_bounds__(128)
    kalman_tracks(const float* __restrict__ hits, const float* __restrict__ planes, float* __restrict__ fits,
                  int plane_count, float variance) {
  const int track = blockIdx.x * 128 + threadIdx.x, tracks = gridDim.x * 128;
  float state[4] = {}, chi_squared = 0;
  float covariance[4][4] = {{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1e-2f, 0}, {0, 0, 0, 1e-2f}};
  for (int index = 0; index < plane_count; ++index) {
    const float4 plane = reinterpret_cast<const float4*>(planes)[index];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      state[i] += plane.x * state[i + 2];
#pragma unroll
      for (int j = 0; j < 4; ++j) covariance[i][j] += plane.x * covariance[i + 2][j];
#pragma unroll
      for (int j = 0; j < 4; ++j) covariance[j][i] += plane.x * covariance[j][i + 2];
    }
    float projected[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) projected[i] = plane.y * covariance[i][0] + plane.z * covariance[i][1];
    const float weight = 1 / (variance + plane.y * projected[0] + plane.z * projected[1]);
    const float residual = hits[index * tracks + track] - plane.y * state[0] - plane.z * state[1];
    chi_squared += weight * residual * residual;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float gain = weight * projected[i];
      state[i] += gain * residual;
#pragma unroll
      for (int j = 0; j <= i; ++j) covariance[j][i] = covariance[i][j] -= gain * projected[j];
    }
    covariance[2][2] += plane.w;
    covariance[3][3] += plane.w;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) fits[i * tracks + track] = state[i];
  fits[4 * tracks + track] = chi_squared;
}

// Semi-Lagrangian advection: each cell takes the tracer from where its air was a step ago. Winds are in cells a step.
extern "C" __global__ void __launch_bounds__(256)
    advect_tracer(const float* __restrict__ tracer, const float* __restrict__ winds, float* __restrict__ out, int nx,
                  int ny, int nz) {
  const int x = blockIdx.x * 64 + threadIdx.x, y = blockIdx.y * 4 + threadIdx.y, z = blockIdx.z;
  const int cell = (z * ny + y) * nx + x, cells = nx * ny * nz;
  const float from_x = fminf(fmaxf(x - winds[cell], 0), nx - 1);
  const float from_y = fminf(fmaxf(y - winds[cells + cell], 0), ny - 1);
  const float from_z = fminf(fmaxf(z - winds[2 * cells + cell], 0), nz - 1);
  const int i = min(int(from_x), nx - 2), j = min(int(from_y), ny - 2), k = min(int(from_z), nz - 2);
  const auto mix = [](float a, float b, float share) { return a + share * (b - a); };
  const auto on_level = [&](const float* p) {
    return mix(mix(p[0], p[1], from_x - i), mix(p[nx], p[nx + 1], from_x - i), from_y - j);
  };
  const float* corner = tracer + (k * ny + j) * nx + i;
  out[cell] = mix(on_level(corner), on_level(corner + nx * ny), from_z - k);
}

// The Coulomb matrix of s-type Gaussians, from two-electron integrals. A pair of primitives is a Gaussian charge: its
// centre, its exponent, its overlap and its density. A thread has one bra pair, and a block has 64 ket pairs.
extern "C" __global__ void __launch_bounds__(128)
    coulomb_integrals(const double* __restrict__ pairs, double* __restrict__ partial_sums) {
  __shared__ double kets[6][64];
  const int bra = blockIdx.x * 128 + threadIdx.x, count = gridDim.x * 128;
  for (int i = threadIdx.x; i < 6 * 64; i += 128)
    kets[i / 64][i % 64] = pairs[i / 64 * count + blockIdx.y * 64 + i % 64];
  __syncthreads();
  const double x = pairs[bra], y = pairs[count + bra], z = pairs[2 * count + bra], p = pairs[3 * count + bra];
  double sum = 0;
  for (int ket = 0; ket < 64; ++ket) {
    const double q = kets[3][ket], reduced = p * q / (p + q);
    const double squared = square(x - kets[0][ket]) + square(y - kets[1][ket]) + square(z - kets[2][ket]) + 1e-30;
    const double t = reduced * squared;
    double potential = rsqrt(squared);
    if (t < 36) potential *= erf(sqrt(t));  // beyond that, the charges act as points
    sum += kets[4][ket] * kets[5][ket] * potential;
  }
  partial_sums[blockIdx.y * count + bra] = pairs[4 * count + bra] * sum;
}
