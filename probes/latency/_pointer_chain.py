"""Builds a circular pointer chain in device memory, and times a pointer chase along it. The kernel is chase.cu."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MicrobenchError, Module, Sample, Sampling, check, timed

from ._one_sm import BLOCKS_PER_SM, median_sm

LINE_BYTES = 128
LOADS_PER_ITERATION = 32  # also the number of lanes in the warp that warms the caches
ITERATIONS = 128  # per timed segment
LOADS_PER_SEGMENT = LOADS_PER_ITERATION * ITERATIONS
SEGMENTS_PER_LAUNCH = 12
WARMUP_PASSES = 2  # after only one, the caches would still show the writes that built the chain

SAMPLING = Sampling(tolerance=0.01, min_samples=6, max_samples=12)


class PointerChain:
    """A circular linked list with one node per cache line.

    A node holds two pointers: to the next node, and to the node LOADS_PER_ITERATION ahead, which the warm-up follows.
    """

    def __init__(self, gpu: Gpu, lines: Any, visit_order: NDArray[np.int64]) -> None:
        """Link the rows of the device array `lines` in the order given.

        The number of nodes must be odd. Otherwise an iteration could be a whole number of passes over a short chain,
        and the final pointer would not prove how many loads ran.
        """
        self.nodes = len(visit_order)
        self._lines = lines  # keeps the allocation alive
        self._addresses = lines.data.ptr + visit_order.astype(np.uint64) * np.uint64(LINE_BYTES)
        sectors = np.zeros((self.nodes, 4), np.uint64)  # whole 32-byte sectors, so that none is left partly written
        sectors[:, 0] = np.roll(self._addresses, -1)
        sectors[:, 1] = np.roll(self._addresses, -LOADS_PER_ITERATION)
        gpu.write_strided(lines, sectors, at=visit_order)

    @classmethod
    def allocate(cls, gpu: Gpu, footprint_bytes: int, order: str) -> Self:
        """Build a chain in a new allocation. `order` is "random" or "sequential"."""
        nodes = (footprint_bytes // LINE_BYTES) | 1
        if nodes < 3:
            raise MicrobenchError(f"footprint_bytes must be at least two cache lines: {2 * LINE_BYTES}.")
        visit_order = gpu.rng.permutation(nodes) if order == "random" else np.arange(nodes)
        return cls(gpu, gpu.empty((nodes, LINE_BYTES // 8), np.uint64), visit_order)

    def address_after(self, loads: int) -> int:
        """Return the pointer that a chase from the first node holds after this many loads."""
        return int(self._addresses[loads % self.nodes])


def chase_code() -> Cuda:
    code = Cuda("chase.cu", LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS)
    return code.expect(chase=timed({"LDG.64": LOADS_PER_ITERATION}))


def measure_chase(gpu: Gpu, code: Module, chain: PointerChain) -> Iterator[Sample]:
    """Yield one sample per timed segment of a chase on the SM with the median L2 latency."""
    code.prefer_l1("chase")

    def choose_sm() -> int:
        l2_chain = PointerChain.allocate(gpu, 8 * gpu.device.shared_bytes_per_sm, "random")
        return median_sm(gpu, lambda sm: next(_chase_on(sm, gpu, code, l2_chain, segments=1))["latency_cycles"])

    return _chase_on(gpu.keep("median SM", choose_sm), gpu, code, chain, SEGMENTS_PER_LAUNCH)


def _chase_on(sm: int, gpu: Gpu, code: Module, chain: PointerChain, segments: int) -> Iterator[Sample]:
    """Launch `chase(sm, starts, warmup_iterations, segments, spans, ends)`, and check where each segment ended."""
    starts = gpu.keep("starts", lambda: gpu.empty(LOADS_PER_ITERATION, np.uint64))
    spans, ends = gpu.keep(("records", segments), lambda: (gpu.spans(segments), gpu.empty(segments, np.uint64)))
    blocks = BLOCKS_PER_SM * gpu.device.sm_count
    warmup_iterations = math.ceil(WARMUP_PASSES * chain.nodes / LOADS_PER_ITERATION)
    position = 0
    while True:
        gpu.poison(ends)
        starts.set(np.array([chain.address_after(position + lane) for lane in range(LOADS_PER_ITERATION)], np.uint64))
        code.launch("chase", blocks, LOADS_PER_ITERATION, sm, starts, warmup_iterations, segments, spans, ends)
        position += warmup_iterations * LOADS_PER_ITERATION
        elapsed = gpu.read_spans(spans)
        for cycles, ns, end in zip(elapsed.cycles, elapsed.ns, ends.get(), strict=True):
            position += LOADS_PER_SEGMENT
            check(end == chain.address_after(position), "the pointer chase ended on the wrong node")
            gpu.set_sample_clock(1000 * cycles / ns)
            yield {
                "latency_cycles": cycles / LOADS_PER_SEGMENT,
                "latency_ns": ns / LOADS_PER_SEGMENT,
                "sm": elapsed.sm[0],
            }
