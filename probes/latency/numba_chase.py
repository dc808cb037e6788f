"""Does a pointer chase written in Python measure the same latencies?

The kernel is a Python function that Numba compiles. It has the same machine-code contract, output check and timers as
the CUDA pointer chase. It follows three random chains: one that fits in L1, one that fits easily in L2, and one that is
four times the size of L2.

The three footprints come from the sizes that the driver reports, and are not inferred. The full latency curve shows
whether they are on plateaus.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    KiB,
    Module,
    Numba,
    Plot,
    Point,
    Probe,
    Sample,
    cuda,
    cycles,
    format_bytes,
    load_u64,
    nanoseconds,
    no_unroll,
    plots,
    sm_id,
    timed,
    typical,
)

from ._pointer_chain import ITERATIONS, LOADS_PER_ITERATION, SAMPLING, PointerChain, measure_chase

Words = NDArray[np.uint64]


# This is the kernel of chase.cu, whose comments explain it.
def chase(
    sm: np.uint32, starts: Words, warmup_iterations: np.uint32, segments: np.uint32, spans: Words, ends: Words
) -> None:
    pointer = cuda.atomic.exch(starts, cuda.threadIdx.x, np.uint64(0)) if sm_id() == sm else np.uint64(0)
    if pointer == 0:
        return
    for _ in range(warmup_iterations):
        pointer = load_u64(pointer + np.uint64(8))
    if cuda.threadIdx.x != 0:
        return
    for segment in range(segments):
        begin_ns = nanoseconds()
        begin_cycle = cycles()
        for _ in range(ITERATIONS):
            no_unroll()
            for _ in range(LOADS_PER_ITERATION):
                pointer = load_u64(pointer)
        end_cycle = cycles()
        for field, value in enumerate((begin_cycle, end_cycle, begin_ns, nanoseconds(), sm_id())):
            spans[5 * segment + field] = value
        ends[segment] = pointer


def footprints(device: Device) -> dict[str, int]:
    return {"l1": 16 * KiB, "l2": device.l2_bytes // 8, "dram": 4 * device.l2_bytes}


def axes(device: Device) -> Axes:
    return {"level": list(footprints(device))}


def build(point: Point) -> Numba:
    return Numba(chase).expect(chase=timed({"LDG.64": LOADS_PER_ITERATION}, others=16))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    chain = PointerChain.allocate(gpu, footprints(gpu.device)[point.level], "random")
    return measure_chase(gpu, code, chain)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"latency.numba_{level}_cycles",
            samples,
            "latency_cycles",
            where={"level": level},
            title=f"{level.upper()} latency, Numba pointer chase",
            method=f"random pointer chase over {format_bytes(footprint)} of 128-byte lines",
        )
        for level, footprint in footprints(device).items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["level"].str.upper(), "latency_cycles")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
)
