#include "microbench.cuh"

// Notes its own start and end in the next free pair of the log, whose first word counts the launches.
extern "C" __global__ void mark(u64* log) {
  const u64 begin = nanoseconds();
  const u64 place = atomicAdd(log, 1);
  if (place < PLACES) {  // the branch makes the second reading wait for the atomic
    log[2 * place + 2] = nanoseconds();
    log[2 * place + 1] = begin;
  }
}
