// Issues one operation of a form, to see what it compiles to. The kernel is disassembled and never run.
#include "tensor.cuh"
#include "form.cuh"

extern "C" __global__ void once(FORM::Word* tile, u64 descriptor, u32 metadata) {
  FORM::Sums sums;
  FORM::load_sums(sums, tile);
#if WARPGROUP
  pin(sums);
  warpgroup_fence();
  FORM::multiply(sums, descriptor, descriptor, metadata, 1);
  warpgroup_wait();
  pin(sums);
#else
  FORM::A a;
  FORM::B b;
  FORM::load_a(a, tile + FORM::SUM_WORDS);
  FORM::load_b(b, tile + 2 * FORM::SUM_WORDS);
  FORM::multiply(sums, a, b, metadata);
#endif
  FORM::store_sums(tile, sums);
}
