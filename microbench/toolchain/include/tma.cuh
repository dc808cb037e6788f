// The tensor memory accelerator and the barriers that its copies complete on, from sm_90 on.
#pragma once
#include "microbench.cuh"

__device__ __forceinline__ u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Lets TMA see what this thread has written to shared memory.
__device__ __forceinline__ void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A phase ends once one thread has called expect() and that many bytes have landed.
struct alignas(8) CopyBarrier {
  u64 state;

  __device__ __forceinline__ void start() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(this)) : "memory");
    fence_for_tma();
  }

  __device__ __forceinline__ void expect(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // False if the phase does not end within a bounded number of tries.
  __device__ __forceinline__ bool wait(u32 parity) {
    u32 ended, tries = 0;
#pragma unroll 1
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(ended)
                   : "r"(shared_address(this)), "r"(parity)
                   : "memory");
    } while (!ended && ++tries < 1 << 16);
    return ended;
  }
};

__device__ __forceinline__ void bulk_load(void* staged, const void* source, u32 bytes, CopyBarrier* barrier) {
  asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(staged)), "l"(source), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}
