// The kernel template for every row of the instruction table. _loops.py generates "forms.cuh", which holds a kernel for
// each loop, and for each form a struct whose step() is the instruction.
#include "microbench.cuh"

constexpr int LANES = 32, MAX_CHAINS = 4;

// Independent dependency chains of one form. Each step depends on the previous result `x`. It may also use the result
// before that, `y`, because a value that is used twice cannot be fused away. The operands are loaded per lane, so that
// the compiler knows nothing about them and cannot move the work to the uniform datapath.
template <class Form, int CHAINS>
struct Chains {
  using Word = typename Form::Word;
  Word x[CHAINS], y[CHAINS], a, b, u;

  __device__ __forceinline__ Chains(const u64* operands, u64 uniform) : u(uniform) {
    const u64* lane_operands = operands + threadIdx.x % LANES;
    a = lane_operands[2 * MAX_CHAINS * LANES];
    b = lane_operands[(2 * MAX_CHAINS + 1) * LANES];
#pragma unroll
    for (int c = 0; c < CHAINS; ++c)
      x[c] = lane_operands[c * LANES], y[c] = lane_operands[(MAX_CHAINS + c) * LANES];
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

// The placeholder for the second form in a loop that has only one.
struct NoForm {
  using Word = u32;
  static __device__ __forceinline__ Word step(Word x, Word, Word, Word, Word) { return x; }
};

// The first pass is a warm-up of one iteration, which fetches the code and waits for the operands. Only the second
// pass's span is kept. Each warp has a span, and a block's time runs from the earliest begin to the latest end.
template <class First, class Second, int CHAINS, int STEPS, bool PAIR>
__device__ __forceinline__ void run(
    const u64* operands, u64 uniform, u64* out, float* counts, Span* spans, int passes, int iterations) {
  Chains<First, CHAINS> first(operands, uniform);
  Chains<Second, CHAINS> second(operands + (2 * MAX_CHAINS + 2) * LANES, uniform);
  // Many chains converge to a fixed point, which says little about the instruction, so also store one step's result.
  if (!PAIR) first.stepped().store(out + CHAINS * gridDim.x * blockDim.x, 0);
  Span span;
  // A fixed point does not show how many iterations ran, so count them. A compiler cannot precompute a float sum.
  float completed = 0;
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    // The shuffle keeps the compiler from recomputing this in every iteration.
    const float target = __shfl_sync(~0u, float(1 + pass * iterations), 0);
    __syncthreads();
    const Stopwatch stopwatch;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < STEPS * CHAINS; ++i) first.step(i % CHAINS), second.step(i % CHAINS);
      asm volatile("add.rn.f32 %0, %0, 1.0;" : "+f"(completed));
    } while (completed < target);
    span = stopwatch.stop();
  }
  const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / LANES;
  spans[warp] = span;
  counts[warp] = completed;
#pragma unroll
  for (int c = 0; c < CHAINS; ++c) {
    first.store(out, c);
    if (PAIR) second.store(out + CHAINS * gridDim.x * blockDim.x, c);
  }
}

#include "forms.cuh"
