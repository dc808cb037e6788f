#include "_hash.cuh"

// The driver supplies this when it loads the module.
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, u32 value);

// Returns whether an odd number of the block's words are odd. Neither one thread nor the host knows that in advance.
__device__ __forceinline__ u32 vote(const u32* state) { return __syncthreads_count(state[threadIdx.x] & 1) & 1; }

// The route is 1 or 2, so that a polling host can tell it from an unwritten 0.
extern "C" __global__ void decide(const u32* state, u32* route) {
  const u32 odd = vote(state);
  if (threadIdx.x == 0) *route = 1 + odd;
}

extern "C" __global__ void decide_in_graph(const u32* state, u32* route, u64 handle) {
  const u32 odd = vote(state);
  if (threadIdx.x == 0) {
    *route = 1 + odd;
    cudaGraphSetConditional(handle, odd);
  }
}

// The negative control uses this to take a branch that the host has already chosen.
extern "C" __global__ void repeat_choice(u32 odd, u64 handle) { cudaGraphSetConditional(handle, odd); }

// The two routes are two launches of this kernel, with different arguments.
extern "C" __global__ void advance(u32* state, u32 route) {
  state[threadIdx.x] = hash_word(state[threadIdx.x] + route);
}
