// Scientific codes in FP32 and FP64, and a number-theoretic transform.

using u64 = unsigned long long;

// The electric half-step of Maxwell's equations on a periodic Yee grid. Each field is three arrays, one after another.
extern "C" __global__ void fdtd_electric(const float* __restrict__ e, const float* __restrict__ h,
                                         const float* __restrict__ factors, float* __restrict__ out, int nx, int ny,
                                         int nz) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
  const int cells = nx * ny * nz, i = (z * ny + y) * nx + x;
  const int west = i + (x ? -1 : nx - 1), south = i + (y ? -1 : ny - 1) * nx, below = i + (z ? -1 : nz - 1) * nx * ny;
  const float *hx = h, *hy = h + cells, *hz = h + 2 * cells;
  out[i] = e[i] + factors[i] * (hz[i] - hz[south] - hy[i] + hy[below]);
  out[cells + i] = e[cells + i] + factors[i] * (hx[i] - hx[below] - hz[i] + hz[west]);
  out[2 * cells + i] = e[2 * cells + i] + factors[i] * (hy[i] - hy[west] - hx[i] + hx[south]);
}

// Multigrid's restriction by full weighting in FP64. A thread walks along one row of the coarse grid.
extern "C" __global__ void multigrid_restrict(const double* fine, double* coarse, int side) {
  const int y = threadIdx.x, z = blockIdx.x, fine_side = 2 * side + 1;
  for (int x = 0; x < side; ++x) {
    double sum = 0;
    for (int k = 0; k < 3; ++k)
      for (int j = 0; j < 3; ++j) {
        const double* row = fine + ((2 * z + k) * fine_side + 2 * y + j) * fine_side + 2 * x;
        sum += (k == 1 ? 2 : 1) * (j == 1 ? 2 : 1) * (row[0] + 2 * row[1] + row[2]);
      }
    coarse[(z * side + y) * side + x] = sum / 64;
  }
}

// The density of smoothed-particle hydrodynamics. Particles are sorted by cell, and a cell is one smoothing length.
extern "C" __global__ void sph_density(const float* positions, const int* starts, float* densities, int side,
                                       float mass) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4* particles = reinterpret_cast<const float4*>(positions);
  const float4 own = particles[i];
  const int cx = own.x, cy = own.y, cz = own.z;
  float sum = 0;
  for (int z = max(cz - 1, 0); z <= min(cz + 1, side - 1); ++z)
    for (int y = max(cy - 1, 0); y <= min(cy + 1, side - 1); ++y)
      for (int x = max(cx - 1, 0); x <= min(cx + 1, side - 1); ++x) {
        const int cell = (z * side + y) * side + x;
        for (int j = starts[cell]; j < starts[cell + 1]; ++j) {
          const float4 other = particles[j];
          const float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
          const float squared = dx * dx + dy * dy + dz * dz;
          if (squared < 1) {
            const float r = sqrtf(squared);
            sum += r < 0.5f ? 1 - 6 * squared * (1 - r) : 2 * (1 - r) * (1 - r) * (1 - r);
          }
        }
      }
  densities[i] = mass * sum;
}

// A number-theoretic transform of 1024 points in shared memory, by decimation in frequency.
extern "C" __global__ void __launch_bounds__(256) ntt_1024(const unsigned* x, const unsigned* powers, unsigned* out) {
  constexpr unsigned PRIME = 998244353;
  __shared__ unsigned values[1024];
  for (int i = threadIdx.x; i < 1024; i += 256) values[i] = x[blockIdx.x * 1024 + i];
  __syncthreads();
  for (int level = 9; level >= 0; --level) {
    for (int pair = threadIdx.x; pair < 512; pair += 256) {
      const int span = 1 << level, j = pair & (span - 1), i = 2 * pair - j;
      const unsigned a = values[i], b = values[i + span];
      values[i] = a + b >= PRIME ? a + b - PRIME : a + b;
      values[i + span] = u64(a + PRIME - b) * powers[j << (9 - level)] % PRIME;
    }
    __syncthreads();
  }
  for (int i = threadIdx.x; i < 1024; i += 256) out[blockIdx.x * 1024 + i] = values[__brev(i) >> 22];
}

// The bootstrap distribution of a correlation coefficient, in FP64. A thread draws one resample by xorshift.
extern "C" __global__ void bootstrap_correlation(const double* xs, const double* ys, const unsigned* seeds, double* out,
                                                 int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned state = seeds[i];
  double sx = 0, sy = 0, sxx = 0, syy = 0, sxy = 0;
  for (int draw = 0; draw < count; ++draw) {
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    const double x = xs[state % count], y = ys[state % count];
    sx += x;
    sy += y;
    sxx += x * x;
    syy += y * y;
    sxy += x * y;
  }
  out[i] = (count * sxy - sx * sy) / sqrt((count * sxx - sx * sx) * (count * syy - sy * sy));
}

// One Jacobi rotation, which clears `pq`. `rp` and `rq` are the elements that couple the third axis.
__device__ __forceinline__ void rotate(double& pp, double& qq, double& pq, double& rp, double& rq) {
  if (fabs(pq) <= 1e-14 * (fabs(pp) + fabs(qq))) return;
  const double theta = (qq - pp) / (2 * pq), t = copysign(1.0, theta) / (fabs(theta) + sqrt(theta * theta + 1));
  const double c = 1 / sqrt(t * t + 1), s = t * c, old = rp;
  pp -= t * pq;
  qq += t * pq;
  pq = 0;
  rp = c * old - s * rq;
  rq = s * old + c * rq;
}

// The principal stresses of finite elements, in ascending order, by Jacobi sweeps in FP64. Tensors are in Voigt order.
extern "C" __global__ void principal_stresses(const double* tensors, double* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const double* own = tensors + 6 * i;
  double xx = own[0], yy = own[1], zz = own[2], yz = own[3], xz = own[4], xy = own[5];
#pragma unroll 1
  for (int sweep = 0; sweep < 10; ++sweep) {
    if (fabs(xy) + fabs(xz) + fabs(yz) < 1e-12 * (fabs(xx) + fabs(yy) + fabs(zz))) break;
    rotate(xx, yy, xy, xz, yz);
    rotate(xx, zz, xz, xy, yz);
    rotate(yy, zz, yz, xy, xz);
  }
  out[3 * i] = fmin(xx, fmin(yy, zz));
  out[3 * i + 1] = fmax(fmin(xx, yy), fmin(fmax(xx, yy), zz));
  out[3 * i + 2] = fmax(xx, fmax(yy, zz));
}

// Applies a two-qubit gate to a state vector of complex FP64 amplitudes. `low` is the lower of the two qubits.
extern "C" __global__ void __launch_bounds__(256)
    two_qubit_gate(const double* __restrict__ state, const double* __restrict__ gate, double* __restrict__ out, int low,
                   int high) {
  int first = blockIdx.x * 256 + threadIdx.x;
  first += first >> low << low;
  first += first >> high << high;
  const auto place = [&](int j) { return first | j % 2 << low | j / 2 << high; };
  double2 amplitudes[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) amplitudes[j] = reinterpret_cast<const double2*>(state)[place(j)];
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    double2 sum = {};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const double2 entry = reinterpret_cast<const double2*>(gate)[4 * row + j];
      sum.x += entry.x * amplitudes[j].x - entry.y * amplitudes[j].y;
      sum.y += entry.x * amplitudes[j].y + entry.y * amplitudes[j].x;
    }
    reinterpret_cast<double2*>(out)[place(row)] = sum;
  }
}

// The intensities of a crystal's reflections, by direct summation. An atom is its place in the cell and its electrons.
extern "C" __global__ void __launch_bounds__(256)
    structure_factors(const float* __restrict__ atoms, const int* __restrict__ miller, float* __restrict__ out,
                      int count) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  const float h = 2 * miller[3 * i], k = 2 * miller[3 * i + 1], l = 2 * miller[3 * i + 2];
  float real = 0, imaginary = 0;
#pragma unroll 4
  for (int j = 0; j < count; ++j) {
    const float4 atom = reinterpret_cast<const float4*>(atoms)[j];
    float sine, cosine;
    sincospif(h * atom.x + k * atom.y + l * atom.z, &sine, &cosine);
    real += atom.w * cosine;
    imaginary += atom.w * sine;
  }
  out[i] = real * real + imaginary * imaginary;
}

// One radix-4 pass of a long Stockham FFT through global memory. It joins transforms of `span` points.
extern "C" __global__ void stockham_pass(const float* __restrict__ x, float* __restrict__ out, int span) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, quarter = gridDim.x * blockDim.x, k = i & (span - 1);
  float2 v[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float2 point = reinterpret_cast<const float2*>(x)[i + j * quarter];
    float sine = 0, cosine = 1;
    if (j) __sincosf(-1.57079633f * j * k / span, &sine, &cosine);
    v[j] = make_float2(point.x * cosine - point.y * sine, point.x * sine + point.y * cosine);
  }
  const float2 a = {v[0].x + v[2].x, v[0].y + v[2].y}, b = {v[0].x - v[2].x, v[0].y - v[2].y};
  const float2 c = {v[1].x + v[3].x, v[1].y + v[3].y}, d = {v[1].y - v[3].y, v[3].x - v[1].x};
  float2* to = reinterpret_cast<float2*>(out) + 4 * (i - k) + k;
  to[0] = make_float2(a.x + c.x, a.y + c.y);
  to[span] = make_float2(b.x + d.x, b.y + d.y);
  to[2 * span] = make_float2(a.x - c.x, a.y - c.y);
  to[3 * span] = make_float2(b.x - d.x, b.y - d.y);
}

// The Legendre step of a spherical harmonic synthesis in FP64. A thread sums the degrees of one order at one latitude.
// A term is the two factors of the recurrence to the next degree, and a complex coefficient.
extern "C" __global__ void legendre_synthesis(const double* __restrict__ cosines, const double* __restrict__ sectoral,
                                              const double* __restrict__ terms, double* __restrict__ out, int degrees) {
  const int ring = blockIdx.x * blockDim.x + threadIdx.x, order = blockIdx.y;
  const int place = order * gridDim.x * blockDim.x + ring;
  const double2* pairs = reinterpret_cast<const double2*>(terms) + 2 * order * degrees;
  const double cosine = cosines[ring];
  double previous = 0, current = sectoral[place], real = 0, imaginary = 0;
  for (int degree = order; degree < degrees; ++degree) {
    const double2 factors = pairs[2 * degree], coefficient = pairs[2 * degree + 1];
    real += coefficient.x * current;
    imaginary += coefficient.y * current;
    const double next = factors.x * cosine * current - factors.y * previous;
    previous = current;
    current = next;
  }
  reinterpret_cast<double2*>(out)[place] = make_double2(real, imaginary);
}
