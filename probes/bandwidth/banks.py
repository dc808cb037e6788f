"""How many banks has shared memory, and how wide is each?

The lanes of a warp read single bytes a fixed stride apart. Lanes that need different words of one bank take turns, so
the time of a load is its number of turns. Each candidate count and width predicts the turns at every stride, and is
eliminated if it misses one. The answer is given only if one candidate is left.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from pandas import DataFrame, Series

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    inferred,
    medians,
    plots,
    timed,
    typical,
)

LOADS_PER_ITERATION, ITERATIONS, THREADS = 16, 64, 1024
STAGED_WORDS = 8192
CANDIDATES = list(itertools.product((4, 8, 16, 32, 64, 128), (1, 2, 4, 8, 16)))  # banks, and the bytes of each


def axes(device: Device) -> Axes:
    odd_ones = [3, 5, 6, 12, 20, 24, 36, 48, 66, 96, 129, 130, 132, 136, 192, 260, 264]
    return {"stride_bytes": sorted([*(2**power for power in range(11)), *odd_ones])}


def build(point: Point) -> Cuda:
    code = Cuda(LOADS_PER_ITERATION=LOADS_PER_ITERATION, ITERATIONS=ITERATIONS, STAGED_WORDS=STAGED_WORDS)
    return code.expect(read=timed({"LDS.U8": LOADS_PER_ITERATION}, others=LOADS_PER_ITERATION + 12))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if 32 * point.stride_bytes > 4 * STAGED_WORDS:
        raise MicrobenchError("stride_bytes must be at most 1KiB.")
    words = gpu.keep("words", lambda: gpu.random_words(STAGED_WORDS))
    read = words.at(np.arange(STAGED_WORDS)).view(np.uint8)[np.arange(THREADS) % 32 * point.stride_bytes]
    sums, span = gpu.empty(THREADS, np.uint32), gpu.spans(1)
    while True:
        gpu.poison(sums)
        code.launch("read", 1, THREADS, words.array, point.stride_bytes, sums, span)
        cycles = gpu.read_spans(span).cycles[0]
        check(
            np.array_equal(sums.get(), read.astype(np.uint32) * LOADS_PER_ITERATION * ITERATIONS),
            "a thread's sum is wrong",
        )
        yield {"load_cycles": cycles / (LOADS_PER_ITERATION * ITERATIONS * THREADS // 32)}


def turns(stride_bytes: int, banks: int, width_bytes: int) -> int:
    """The most different words that the lanes of a warp need from one bank."""
    words = np.unique(np.arange(32) * stride_bytes // width_bytes)
    return int(np.bincount(words % banks).max())


def survivors(cycles: Series) -> list[tuple[int, int]]:
    """The candidates that predict every stride within 15 %. A load may have a floor that is longer than one turn."""

    def fits(candidate: tuple[int, int]) -> bool:
        predicted = np.array([turns(stride, *candidate) for stride in cycles.index])
        expected = np.maximum(cycles.min(), predicted * cycles.max() / predicted.max())
        return bool(np.abs(cycles / expected - 1).max() < 0.15)

    return list(filter(fits, CANDIDATES)) if cycles.max() > 2 * cycles.min() else []


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    left = survivors(medians(samples, "load_cycles", "stride_bytes"))
    banks, width = left[0] if len(left) == 1 else (None, None)
    reason = f"{len(left)} of {len(CANDIDATES)} candidates predict the conflicts"
    method = f"the one of {len(CANDIDATES)} candidates that predicts every stride"
    return [
        inferred("bandwidth.shared_banks_count", banks, reason, title="Shared memory banks", method=method),
        inferred("bandwidth.shared_bank_bytes", width, reason, title="Width of a bank", method=method),
        typical(
            "bandwidth.shared_conflict_cycles",
            samples,
            "load_cycles",
            where={"stride_bytes": KiB},
            title="A load with all lanes in one bank",
            method="cycles for which a warp's load holds the banks",
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    power_of_two = samples["stride_bytes"] & (samples["stride_bytes"] - 1) == 0
    shown = samples.assign(strides=power_of_two.map({True: "powers of two", False: "other strides"}))
    plots.curve(ax, shown, "stride_bytes", "load_cycles", style="strides", unjoined="other strides")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=6, max_samples=12),
    timed_on_device=True,
)
