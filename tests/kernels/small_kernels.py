"""Small kernels whose counts are known, for the tests of what `explain` shows."""

import dataclasses
import functools

import msgspec
import numpy as np

import microbench
from microbench.kernels.capture import Capture, KernelRecord
from microbench.kernels.emulation import Emulation
from microbench.kernels.explanation import Explanation
from microbench.kernels.proof import OutputProof
from microbench.kernels.report import KernelReport
from microbench.kernels.target import Target

SIZE = 1024
SOURCE = """\
__global__ void naive(float* out, const float* in, int n) {
    int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
    float value = in[row * n + column];  // <script>alert(1)</script> $x$ \x1b[2J
    out[column * n + row] = 2 * value;
}
template <int PAD, bool WAIT> __global__ void tiled(float* out, const float* in, int n) {
    __shared__ float tile[32][32 + PAD];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
    tile[y][x] = in[(top + y) * n + left + x];
    if (WAIT) __syncthreads();
    float value = tile[x][y];
    out[(left + y) * n + top + x] = value;
}
"""
NAIVE, CONFLICTING, PADDED, RACING = "naive", "tiled<0, true>", "tiled<1, true>", "tiled<1, false>"
PYTORCH_NAME = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul> >"
    "(int, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul>)"
)


@functools.cache
def transpose(kernel):
    """Return the explanation of a kernel of `SOURCE`. All tests share it, so they must not change it."""
    arguments = np.zeros((SIZE, SIZE), np.float32), np.ones((SIZE, SIZE), np.float32), np.int32(SIZE)
    return microbench.explain(SOURCE, kernel, (SIZE // 32, SIZE // 32), (32, 32), arguments, gpu="h200")


def as_if_captured(kernel, measured_us, **fields):
    """Return the report on a kernel, with a time and a proof planted on a copy of its record."""
    (report,) = transpose(kernel).reports
    planted = {"measured_us": measured_us, "proof": OutputProof("equal", 4096, 0, ""), **fields}
    record = msgspec.structs.replace(report.record, **planted)
    emulation = dataclasses.replace(report.emulation, capture=Capture(record))
    return KernelReport(emulation, report.target, report.device)


def not_captured(name, reason):
    device = transpose(NAIVE).reports[0].device
    record = KernelRecord(name=name, reason=reason, measured_us=7.0)
    return KernelReport(Emulation(Capture(record), reason), Target(device), device)


def mixed_call():
    return Explanation(
        [
            as_if_captured(PADDED, 4.0, name=PYTORCH_NAME),
            as_if_captured(CONFLICTING, 10.0),
            not_captured("<img src=x onerror=alert(1)>\x1b[2J", "A CUDA graph launched it."),
            as_if_captured(NAIVE, 100.0),
            as_if_captured(RACING, 4.0),
        ]
    )
