"""Kernels that read an array and add it up. See sums.cuh."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from microbench import SUM_WORDS, GiB, Gpu, MicrobenchError, RandomWords, check

WIDTH_SUFFIXES = {4: "", 8: ".64", 16: ".128"}


def width_suffix(width_bytes: int) -> str:
    if width_bytes not in WIDTH_SUFFIXES:
        raise MicrobenchError("width_bytes must be 4, 8 or 16.")
    return WIDTH_SUFFIXES[width_bytes]


def large_array(gpu: Gpu, times_l2: int = 16) -> RandomWords:
    """A power of two in size, from 1 GiB up."""
    size = 2 ** math.ceil(math.log2(max(GiB, times_l2 * gpu.device.l2_bytes)))
    return gpu.keep(("large array", size), lambda: gpu.random_words(size // 4))


def summing_passes(
    gpu: Gpu, bind: Callable[[Any], Callable[[], None]], total: int, *, cold: bool = True
) -> Iterator[float]:
    """Seconds for each pass, from a `cold` L2 or not. `bind` is given the array of sums, and returns the launch."""
    sums = gpu.empty(SUM_WORDS, np.uint32)
    timer = gpu.timer(bind(sums))
    while True:
        if cold:
            gpu.flush_l2()
        gpu.fill_bytes(sums, 0)
        seconds = timer()
        check(sums.get().sum(dtype=np.uint32) == total % 2**32, "the words read do not add up to the host's sum")
        yield seconds
