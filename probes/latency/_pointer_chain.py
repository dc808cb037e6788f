"""A ring of links in device memory, and how to time walks along it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, MicrobenchError, Module, Sample, Sampling, check

from ._one_sm import BLOCKS_PER_SM, median_sm

LINE_BYTES = 128
LOADS_PER_ITERATION = 32  # also the lanes of the warp that warms the ring
ITERATIONS = 128
LOADS_PER_SEGMENT = LOADS_PER_ITERATION * ITERATIONS
STRETCHES = 12
WARM_TURNS = 2  # one turn would leave traces of the writes that built the ring

SAMPLING = Sampling(tolerance=0.01, min_samples=6, max_samples=12)


class Ring:
    """One link in each cache line. It holds the address of the next, and of the one a lap ahead."""

    def __init__(self, gpu: Gpu, lines: Any, visits: NDArray[np.int64]) -> None:
        """The count of visits is odd, or a lap would be whole turns of a small ring and its end would prove nothing."""
        self.links = len(visits)
        self._lines = lines
        self._addresses = lines.data.ptr + visits.astype(np.uint64) * np.uint64(LINE_BYTES)
        sectors = np.zeros((self.links, 4), np.uint64)  # whole 32-byte sectors, so that none is left part-written
        sectors[:, 0] = np.roll(self._addresses, -1)
        sectors[:, 1] = np.roll(self._addresses, -LOADS_PER_ITERATION)
        gpu.write_strided(lines, sectors, at=visits)

    @classmethod
    def over(cls, gpu: Gpu, footprint_bytes: int, order: str) -> "Ring":
        links = footprint_bytes // LINE_BYTES | 1
        if links < 3:
            raise MicrobenchError(f"footprint_bytes must be at least two lines: {2 * LINE_BYTES}.")
        visits = gpu.rng.permutation(links) if order == "random" else np.arange(links)
        return cls(gpu, gpu.empty((links, LINE_BYTES // 8), np.uint64), visits)

    def after(self, hops: int) -> int:
        return int(self._addresses[hops % self.links])


def walk(gpu: Gpu, code: Module, ring: Ring) -> Iterator[Sample]:
    code.prefer_l1("chase")

    def choose_sm() -> int:
        scout = Ring.over(gpu, 8 * gpu.device.shared_bytes_per_sm, "random")
        return median_sm(gpu, lambda sm: next(_walk_on(sm, gpu, code, scout, 1))["latency_cycles"])

    return _walk_on(gpu.keep("median SM", choose_sm), gpu, code, ring, STRETCHES)


def _walk_on(sm: int, gpu: Gpu, code: Module, ring: Ring, stretches: int) -> Iterator[Sample]:
    """Launches `chase(sm, starts, warm_laps, stretches, spans, ends)`, and checks where each stretch ended."""
    starts = gpu.keep("starts", lambda: gpu.empty(LOADS_PER_ITERATION, np.uint64))
    spans, ends = gpu.keep(("records", stretches), lambda: (gpu.spans(stretches), gpu.empty(stretches, np.uint64)))
    warm_laps = math.ceil(WARM_TURNS * ring.links / LOADS_PER_ITERATION)
    walked = 0
    while True:
        gpu.poison(ends)
        starts.set(np.array([ring.after(walked + lane) for lane in range(LOADS_PER_ITERATION)], np.uint64))
        code.launch(
            "chase",
            BLOCKS_PER_SM * gpu.device.sm_count,
            LOADS_PER_ITERATION,
            sm,
            starts,
            warm_laps,
            stretches,
            spans,
            ends,
        )
        walked += warm_laps * LOADS_PER_ITERATION
        timed = gpu.read_spans(spans)
        for cycles, ns, end in zip(timed.cycles, timed.ns, ends.get(), strict=True):
            walked += LOADS_PER_SEGMENT
            check(end == ring.after(walked), "the chase ended on the wrong link")
            gpu.note_clock(1000 * cycles / ns)
            yield {
                "latency_cycles": cycles / LOADS_PER_SEGMENT,
                "latency_ns": ns / LOADS_PER_SEGMENT,
                "sm": timed.sm[0],
            }
