"""How many page faults can the driver service at once?

The warps share 256 loads from a managed array that the CPU has just filled. The loads are 256 KiB apart, which is too
far for one load's page fault to migrate another's page. Each warp waits for one load before it issues the next. The
driver services faults in batches, so more warps give fewer and fuller batches.

The rate is the number of loads divided by the kernel's time. It is reported as a fault rate only if, with one warp,
nine loads in ten took ten times as long as they did when repeated.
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

from ._states import make_array
from ._touch import MIN_FAULT_RATIO, TimedLoads, build
from ._words import SLOW_SAMPLING, host_words

LOADS = 256
STRIDE_BYTES = 256 * KiB
MAX_WARPS = LOADS


def axes(device: Device) -> Axes:
    return {"warps": [1, 2, 8, 32, MAX_WARPS]}


def quick_axes(device: Device) -> Axes:
    return {"warps": [1, MAX_WARPS]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.warps > LOADS:
        raise MicrobenchError(f"warps must be at most {LOADS}, one for each load.")
    size = LOADS * STRIDE_BYTES
    loads = TimedLoads(gpu, code, gpu.rng.permutation(LOADS) * STRIDE_BYTES // 4, point.warps)
    expected = host_words(gpu, size)[loads.indices]

    def sample() -> Sample:
        array = make_array(gpu, "managed_cold", size)
        seconds = gpu.timer(loads.bind(array), warm=False)()
        first = loads.checked_cycles(expected)
        repeated = loads.cycles(array, expected)
        faulted = np.mean(first > MIN_FAULT_RATIO * np.median(repeated))
        load_us = seconds * 1e6 * point.warps / LOADS
        return {"faults_per_ms": LOADS / seconds / 1000, "load_us": load_us, "faulted_percent": 100 * faulted}

    while True:
        yield sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    faulted = medians(samples, "faulted_percent", "warps").get(1, 0) >= 90

    def finding(name: str, metric: str, warps: int, title: str) -> Finding:
        measured = typical(
            f"unified.{name}",
            samples,
            metric,
            where={"warps": warps},
            title=title,
            method=f"from the time of {LOADS} scattered loads",
            headline=metric == "load_us",
        )
        if not faulted:
            return measured.withheld("inconclusive", "no run with one warp has shown that the loads take page faults")
        return measured

    latency = finding("fault_us", "load_us", 1, "One GPU page fault, in a long series")
    serial = finding("serial_faults_per_ms", "faults_per_ms", 1, "Page faults serviced for one warp")
    batched = finding(
        "batched_faults_per_ms", "faults_per_ms", MAX_WARPS, f"Page faults serviced for {MAX_WARPS} warps"
    )
    details = {"title": "Gain from batching page faults", "method": f"{MAX_WARPS} warps divided by one"}
    return [latency, serial, batched, ratio("unified.fault_batching_ratio", batched, serial, **details)]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples, "warps", "faults_per_ms")
    ax.set_ylabel("Page faults per millisecond")


PROBE = Probe(
    version=1,
    needs=[migration_on_demand],
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SLOW_SAMPLING,
    headline=True,
)
