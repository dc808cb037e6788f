"""Times walks over lines of code. See _lines.cuh."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, Module, Sampling, check

LINE_BYTES, SUMS = 128, 7
SAMPLING = Sampling(tolerance=0.01, min_samples=6, max_samples=6, warmup_limit_s=0.05)


def lap_cycles(
    gpu: Gpu, code: Module, *flags: int, places: Sequence[int], lines: Sequence[int], laps: Sequence[int], adds: int
) -> Iterator[NDArray[np.float64]]:
    """For each walk, the kernel is given a place and the laps to run. A lap must cover `lines`, each with `adds`."""
    plan = [gpu.upload(np.array(column, np.uint32)) for column in (places, laps)]
    spans, totals = gpu.spans(len(places)), gpu.empty((len(places), SUMS), np.float32)
    expected = np.outer(np.multiply(lines, laps), np.arange(SUMS) < adds) + np.arange(SUMS)
    while True:
        gpu.poison(totals)
        code.launch(code.listings[0].kernel, 1, 32, *plan, len(places), spans, totals, *flags)
        cycles = gpu.read_spans(spans).cycles
        check(np.array_equal(totals.get(), expected), "a walk ran the wrong number of lines")
        yield cycles / np.array(laps)
