#include "microbench.cuh"

// Writes its start and end times to the next free slot of the log. The log's first word counts the launches.
extern "C" __global__ void mark(u64* log) {
  const u64 begin = nanoseconds();
  const u64 slot = atomicAdd(log, 1);
  if (slot < LOG_SLOTS) {  // the branch makes the second timer read wait for the atomic
    log[2 * slot + 2] = nanoseconds();
    log[2 * slot + 1] = begin;
  }
}
