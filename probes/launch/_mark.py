"""A kernel that logs when it ran, in CUDA and for Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Code, Cuda, Gpu, Numba, Point, check, cuda, nanoseconds, whole

from ._layers import cleared, take

PLACES = 128


def mark(log: NDArray[np.uint64]) -> None:
    begin = nanoseconds()
    place = np.int64(cuda.atomic.add(log, 0, 1))
    if 0 <= place < PLACES:
        log[2 * place + 2] = nanoseconds()
        log[2 * place + 1] = begin


def build(point: Point) -> Code:
    code = Numba(mark) if point.layer == "numba" else Cuda("_mark.cu", PLACES=PLACES)
    return code.expect(mark=whole(ATOMG=1, STG=2, others=48))


def new_log(gpu: Gpu) -> Any:
    return cleared(gpu, 1 + 2 * PLACES, np.uint64)


def read_log(gpu: Gpu, log: Any, launches: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each kernel's start and end by the device's timer. Clears the log."""
    words = take(gpu, log).view(np.int64)
    times = words[1 : 1 + 2 * launches]
    check(words[0] == launches, f"{words[0]} kernels ran for {launches} launches")
    check(times[0] > 0 and np.all(np.diff(times) >= 0), "the kernels did not run one after another")
    return times[::2], times[1::2]
