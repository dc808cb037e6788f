"""Times `explain` on each launch of the validation suite, for `make benchmark`."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import microbench
from tests.kernels.suite import recording
from tests.kernels.suite.case import CUDA_OPTIONS

_STENCIL = """__global__ void smooth(float* out, const float* in, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i > 0 && i < n - 1) out[i] = in[i - 1] + in[i] + in[i + 1];
}"""


def stencil(blocks):
    x = np.zeros(256 * blocks, np.float32)
    return microbench.explain(
        _STENCIL, "smooth", blocks, 256, (np.zeros(x.size, np.float32), x, np.int32(x.size)), gpu="h200"
    )


def _measured(part, index):
    """Return the seconds and the peak bytes of one launch. CUDA C++ is compiled, and the others have recorded code."""
    case = recording.cases_of(part)[index]
    stencil(1)  # the imports, and Numba's cache
    arguments, began = case.build_arguments(), time.monotonic()
    if case.language == "cuda":
        launch = case.source, case.kernel, case.grid, case.block, arguments
        report = microbench.explain(*launch, shared_bytes=case.shared_bytes, flags=CUDA_OPTIONS, gpu="h200")
    else:
        report = recording.explained(part, case)
    assert report.summary["status"] == "explained"
    return time.monotonic() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def suite():
    """Return the seconds and the peak bytes of each launch, each in a process of its own."""
    launches = [(part, index) for part in recording.PARTS for index in range(len(recording.cases_of(part)))]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return np.array(list(pool.map(_measured, *zip(*launches, strict=True)))).T
