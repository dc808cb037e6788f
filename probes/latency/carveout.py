"""How much L1 is left at each shared-memory carveout?

L1 and shared memory are one physical array, which the driver splits in fixed steps. For each amount of shared memory
per block, the kernel requests the largest L1 that goes with it, and the cache is filled with whole sectors. The size is
the number of resident bytes at the first footprint that misses. That is a low estimate, because one set can overflow
before the others are full. The interval therefore runs from the last footprint that fitted to the first at which 20 %
of the loads miss.

The driver reserves some shared memory for each block, so the steps fall slightly below round numbers.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Interval,
    KiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    SkipError,
    format_bytes,
    geometric,
    inferred,
    medians,
    plots,
    switch,
)

from ._cache_fill import FULL_HIT_PERCENT, measure_fill, resident_counts
from ._trace import Access, TraceRunner, max_shared_bytes, trace_code

SECTOR_BYTES = 32


def axes(device: Device) -> Axes:
    largest = max_shared_bytes(device)
    return {"shared_bytes": sorted({6 * KiB, *range(14 * KiB, largest, 16 * KiB), largest})}


def build(point: Point) -> Cuda:
    return trace_code(Access.CA)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.shared_bytes > max_shared_bytes(gpu.device):
        raise SkipError(f"a block on this GPU cannot have {format_bytes(point.shared_bytes)} of shared memory")
    min_bytes = max(8 * KiB, (gpu.device.shared_bytes_per_sm - point.shared_bytes) // 2)
    max_bytes = 8 * gpu.device.shared_bytes_per_sm
    counts = geometric(min_bytes // SECTOR_BYTES, max_bytes // SECTOR_BYTES, per_octave=4)
    trace = TraceRunner(gpu, code, Access.CA, max_bytes)
    while True:
        yield measure_fill(trace, Access.CA, SECTOR_BYTES, counts, point.shared_bytes)


def l1_size(samples: DataFrame, shared_bytes: int) -> Interval | None:
    """Return the L1 size for a block with this much shared memory.

    In a small cache, timed loads that miss evict much of its contents, so the size is read where misses only begin.
    """
    if not len(resident_counts(samples, shared_bytes=shared_bytes)):
        return None
    hits = medians(samples, "hits_percent", "addresses_count", shared_bytes=shared_bytes)
    first_miss = switch(hits.index, hits < 99)
    if first_miss is None:
        return None
    resident = max(first_miss.low, first_miss.high * hits[first_miss.high] / 100)
    overfilled = hits.index[hits <= FULL_HIT_PERCENT].min()
    return Interval(resident, first_miss.low, float(overfilled)).scaled(SECTOR_BYTES)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    largest = max_shared_bytes(device)
    return [
        inferred(
            "latency.l1_smallest_bytes",
            l1_size(samples, largest),
            "the hit rate shows no clear capacity at the largest carveout",
            title="L1 size at the largest carveout",
            method=f"with {format_bytes(largest)} of shared memory per block",
            where={"shared_bytes": largest},
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = []
    for gpu, gpu_samples in samples.groupby("gpu", sort=False):
        for shared_bytes in sorted(gpu_samples["shared_bytes"].unique()):
            # The curve shows the median and range of these three rows, which are the value and its interval.
            sizes = l1_size(gpu_samples, shared_bytes) or ()
            rows += [{"gpu": gpu, "shared_bytes": int(shared_bytes), "size_bytes": size} for size in sizes]
    plots.curve(ax, DataFrame(rows), "shared_bytes", "size_bytes", linear_x=True)
    ax.set(xlabel="Shared memory per block", ylabel="L1 size")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=3, max_samples=3, warmup_limit_s=0),
    timed_on_device=True,
)
