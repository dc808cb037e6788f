"""A kernel that logs its start and end times, in CUDA C++ and in Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Code, Cuda, Gpu, Numba, Point, check, cuda, nanoseconds, whole

from ._layers import read_and_reset, reused_zeros

LOG_SLOTS = 128


def mark(log: NDArray[np.uint64]) -> None:
    begin = nanoseconds()
    slot = np.int64(cuda.atomic.add(log, 0, 1))
    if 0 <= slot < LOG_SLOTS:
        log[2 * slot + 2] = nanoseconds()
        log[2 * slot + 1] = begin


def build(point: Point) -> Code:
    code = Numba(mark) if point.layer == "numba" else Cuda("_mark.cu", LOG_SLOTS=LOG_SLOTS)
    return code.expect(mark=whole(ATOMG=1, STG=2, others=48))


def new_log(gpu: Gpu) -> Any:
    return reused_zeros(gpu, 1 + 2 * LOG_SLOTS, np.uint64)


def read_log(gpu: Gpu, log: Any, launches: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the kernels' start times and end times on the device's timer, and clear the log."""
    words = read_and_reset(gpu, log).view(np.int64)
    times = words[1 : 1 + 2 * launches]
    check(words[0] == launches, f"{words[0]} kernels ran for {launches} launches")
    check(times[0] > 0 and np.all(np.diff(times) >= 0), "the kernels did not run one after another")
    return times[::2], times[1::2]
