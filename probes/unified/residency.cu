#include "_kernels.cu"
#include "_touch.cuh"
