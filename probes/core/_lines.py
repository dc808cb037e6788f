"""Time walks over 128-byte lines of code. See _lines.cuh."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, Module, Sampling, check

LINE_BYTES = 128
SUMS = 7
SAMPLING = Sampling(tolerance=0.01, min_samples=6, max_samples=6, warmup_limit_s=0.05)


def iteration_cycles(
    gpu: Gpu,
    code: Module,
    *flags: int,
    positions: Sequence[int],
    lines: Sequence[int],
    iterations: Sequence[int],
    adds: int,
) -> Iterator[NDArray[np.float64]]:
    """Yield the cycles per iteration of every walk, once for each launch.

    For each walk, the kernel is given a position and a number of iterations. The output check requires that an
    iteration ran that walk's number of `lines`, each with `adds` additions.
    """
    inputs = [gpu.upload(np.array(column, np.uint32)) for column in (positions, iterations)]
    spans, totals = gpu.spans(len(positions)), gpu.empty((len(positions), SUMS), np.float32)
    expected = np.outer(np.multiply(lines, iterations), np.arange(SUMS) < adds) + np.arange(SUMS)
    while True:
        gpu.poison(totals)
        code.launch(code.listings[0].kernel, 1, 32, *inputs, len(positions), spans, totals, *flags)
        cycles = gpu.read_spans(spans).cycles
        check(np.array_equal(totals.get(), expected), "a walk ran the wrong number of lines")
        yield cycles / np.array(iterations)
