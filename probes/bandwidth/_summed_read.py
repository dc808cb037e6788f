"""Host code for kernels that read an array and sum it, which lets the host verify every read. See sums.cuh."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from microbench import SUM_WORDS, GiB, Gpu, MicrobenchError, RandomWords, check

WIDTH_SUFFIXES = {4: "", 8: ".64", 16: ".128"}
WRONG_SUM = "the sum of the words read differs from the host's"


def width_suffix(width_bytes: int) -> str:
    """Return the suffix of the SASS load or store that has this width."""
    if width_bytes not in WIDTH_SUFFIXES:
        raise MicrobenchError("width_bytes must be 4, 8 or 16.")
    return WIDTH_SUFFIXES[width_bytes]


def large_array(gpu: Gpu, l2_multiple: int = 16) -> RandomWords:
    """Return random words whose size is a power of two, at least 1 GiB and at least `l2_multiple` times L2."""
    size = 2 ** math.ceil(math.log2(max(GiB, l2_multiple * gpu.device.l2_bytes)))
    return gpu.keep(("large array", size), lambda: gpu.random_words(size // 4))


def time_summed_reads(
    gpu: Gpu, bind: Callable[[Any], Callable[[], None]], expected_sum: int, *, cold_l2: bool = True
) -> Iterator[float]:
    """Yield the seconds of each verified launch. `bind` takes the device array of sums, and returns the launch."""
    sums = gpu.empty(SUM_WORDS, np.uint32)
    timer = gpu.timer(bind(sums))
    while True:
        if cold_l2:
            gpu.flush_l2()
        gpu.fill_bytes(sums, 0)
        seconds = timer()
        check(sums.get().sum(dtype=np.uint32) == expected_sum % 2**32, WRONG_SUM)
        yield seconds
