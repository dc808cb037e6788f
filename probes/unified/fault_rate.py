"""How many faults can the driver serve at once?

Warps share out 256 loads over a managed array that the CPU has just filled. The loads lie 256 KiB apart, too far for
one's fault to bring in another's page, and each warp waits for one before it makes the next. The driver takes faults in
batches, so more warps mean fewer, fuller batches.

The rate is loads over the kernel's time. It counts as a rate of faults only if, with one warp, nine loads in ten took
ten times as long as when they were repeated.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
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
    medians,
    migration_on_demand,
    plots,
    ratio,
    typical,
)

from ._states import placed
from ._touch import FAULT_OVER_LOAD, Touches, build
from ._words import AFRESH, host_words

LOADS, APART_BYTES = 256, 256 * KiB
MANY = LOADS


def axes(device: Device) -> Axes:
    return {"warps": [1, 2, 8, 32, MANY]}


def quick_axes(device: Device) -> Axes:
    return {"warps": [1, MANY]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.warps > LOADS:
        raise MicrobenchError(f"warps must be at most {LOADS}, one for each load.")
    size = LOADS * APART_BYTES
    touches = Touches(gpu, code, gpu.rng.permutation(LOADS) * APART_BYTES // 4, point.warps)
    expected = host_words(gpu, size)[touches.indices]

    def sample() -> Sample:
        array = placed(gpu, "managed_cold", size)
        seconds = gpu.timer(touches.bound(array), warm=False)()
        first, repeated = touches.checked_cycles(expected), touches.cycles(array, expected)
        faulted = np.mean(first > FAULT_OVER_LOAD * np.median(repeated))
        load_us = seconds * 1e6 * point.warps / LOADS
        return {"faults_per_ms": LOADS / seconds / 1000, "load_us": load_us, "faulted_percent": 100 * faulted}

    while True:
        yield sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    faulted = medians(samples, "faulted_percent", "warps").get(1, 0) >= 90

    def figure(name: str, metric: str, warps: int, title: str) -> Finding:
        about = {"title": title, "method": f"from the time of {LOADS} scattered loads", "headline": metric == "load_us"}
        found = typical(f"unified.{name}", samples, metric, where={"warps": warps}, **about)
        return (
            found
            if faulted
            else found.withheld("inconclusive", "a run with one warp has not shown that the loads fault")
        )

    single = figure("fault_us", "load_us", 1, "One page fault of the GPU, in a long series")
    one = figure("serial_faults_per_ms", "faults_per_ms", 1, "Faults served for one warp")
    many = figure("batched_faults_per_ms", "faults_per_ms", MANY, f"Faults served for {MANY} warps")
    about = {"title": "Gain from faulting together", "method": f"{MANY} warps over one"}
    return [single, one, many, ratio("unified.fault_batching_ratio", many, one, **about)]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "warps", "faults_per_ms")
    ax.set_ylabel("Faults a millisecond")


PROBE = Probe(
    version=1,
    needs=[migration_on_demand],
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=AFRESH,
    headline=True,
)
