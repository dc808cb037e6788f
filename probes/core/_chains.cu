// The one template behind the instruction table. "forms.cuh" is written from the table: a struct for each form, whose
// step() is the instruction, and a kernel for each loop.
#include "microbench.cuh"

constexpr int LANES = 32, MOST_CHAINS = 4;

// Independent chains of one form. In each, a step needs the result `x` of the step before, and may use `y`, the one
// before that: a value that is used twice cannot be fused away. Every operand is loaded by lane, so that the compiler
// knows nothing of it and cannot move the work to the uniform datapath.
template <class Form, int CHAINS>
struct Chains {
  using Word = typename Form::Word;
  Word x[CHAINS], y[CHAINS], a, b, u;

  __device__ __forceinline__ Chains(const u64* operands, u64 uniform) : u(uniform) {
    const u64* own = operands + threadIdx.x % LANES;
    a = own[2 * MOST_CHAINS * LANES];
    b = own[(2 * MOST_CHAINS + 1) * LANES];
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) x[c] = own[c * LANES], y[c] = own[(MOST_CHAINS + c) * LANES];
  }

  __device__ __forceinline__ void step(int c) {
    const Word next = Form::step(x[c], y[c], a, b, u);
    y[c] = x[c];
    x[c] = next;
  }

  __device__ __forceinline__ Chains stepped() const {
    Chains copy = *this;
    copy.step(0);
    return copy;
  }

  __device__ __forceinline__ void store(u64* out, int c) const {
    out[(c * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = x[c];
  }
};

// Stands in for the second form where there is only one.
struct Nothing {
  using Word = u32;
  static __device__ __forceinline__ Word step(Word x, Word, Word, Word, Word) { return x; }
};

// The first pass makes one trip, which fetches the code and waits for the operands. The second is the one whose span is
// kept. Each warp has a span, and a block's time runs from its first begin to its last end.
template <class First, class Second, int CHAINS, int STEPS, bool PAIR>
__device__ __forceinline__ void run(
    const u64* operands, u64 uniform, u64* out, float* tallies, Span* spans, int passes, int trips) {
  Chains<First, CHAINS> first(operands, uniform);
  Chains<Second, CHAINS> second(operands + (2 * MOST_CHAINS + 2) * LANES, uniform);
  // Many chains settle on a fixed point, which says little of what the instruction computes. So keep one step alone.
  if (!PAIR) first.stepped().store(out + CHAINS * gridDim.x * blockDim.x, 0);
  Span span;
  float made = 0;  // nor does a fixed point count trips. This does: a float's sum is one that no compiler works out.
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    // The shuffle keeps the compiler from working this out again in every trip.
    const float due = __shfl_sync(~0u, float(1 + pass * trips), 0);
    __syncthreads();
    const Stopwatch stopwatch;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < STEPS * CHAINS; ++i) first.step(i % CHAINS), second.step(i % CHAINS);
      asm volatile("add.rn.f32 %0, %0, 1.0;" : "+f"(made));
    } while (made < due);
    span = stopwatch.stop();
  }
  const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / LANES;
  spans[warp] = span;
  tallies[warp] = made;
#pragma unroll
  for (int c = 0; c < CHAINS; ++c) {
    first.store(out, c);
    if (PAIR) second.store(out + CHAINS * gridDim.x * blockDim.x, c);
  }
}

#include "forms.cuh"
