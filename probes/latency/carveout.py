"""How much L1 is left when a block asks for shared memory?

L1 and shared memory are one array, split by the driver in steps. For each request, the kernel asks for the largest L1
that goes with it, and the cache is filled with whole sectors. The size is what stays at the first footprint that
misses, which is a low estimate, since one set may overflow before the others are full. The interval therefore runs from
the last footprint that fitted to the first at which a fifth of the loads miss.

The driver adds shared memory of its own to each block, so the steps lie a little under round numbers.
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

from ._cache_fill import FULL_PERCENT, fill, held
from ._trace import Access, Trace, most_shared_bytes, tracer

SECTOR_BYTES = 32


def axes(device: Device) -> Axes:
    most = most_shared_bytes(device)
    return {"shared_bytes": sorted({6 * KiB, *range(14 * KiB, most, 16 * KiB), most})}


def build(point: Point) -> Cuda:
    return tracer(Access.CA)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    whole_array = gpu.device.shared_bytes_per_sm
    if point.shared_bytes > most_shared_bytes(gpu.device):
        raise SkipError(f"a block here cannot have {format_bytes(point.shared_bytes)} of shared memory")
    first = max(8 * KiB, (whole_array - point.shared_bytes) // 2)
    counts = geometric(first // SECTOR_BYTES, 8 * whole_array // SECTOR_BYTES, per_octave=4)
    trace = Trace(gpu, code, Access.CA, 8 * whole_array)
    while True:
        yield fill(trace, Access.CA, SECTOR_BYTES, counts, point.shared_bytes)


def size_beside(samples: DataFrame, shared_bytes: int) -> Interval | None:
    """In a small cache the probes' own misses evict much, so the size is read where misses only begin."""
    hits = medians(samples, "hits_percent", "addresses_count", shared_bytes=shared_bytes)
    counts = switch(hits.index, hits < 99) if len(held(samples, shared_bytes=shared_bytes)) else None
    if counts is None:
        return None
    stayed = max(counts.low, counts.high * hits[counts.high] / 100)
    overfull = hits.index[hits <= FULL_PERCENT].min()
    return Interval(stayed, counts.low, float(overfull)).scaled(SECTOR_BYTES)


def sizes(samples: DataFrame) -> dict[int, Interval]:
    requests = sorted(samples["shared_bytes"].unique())
    return {int(request): size for request in requests if (size := size_beside(samples, request))}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    most = most_shared_bytes(device)
    return [
        inferred(
            "latency.l1_smallest_bytes",
            size_beside(samples, most),
            "no capacity was found beside the largest request",
            title="L1 size at the largest carve-out",
            method=f"beside a block with {format_bytes(most)} of shared memory",
            where={"shared_bytes": most},
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    # Three rows whose median and range are the value and its interval.
    rows = [
        {"gpu": gpu, "shared_bytes": request, "size_bytes": bound}
        for gpu, own in samples.groupby("gpu", sort=False)
        for request, size in sizes(own).items()
        for bound in size
    ]
    plots.curve(ax, DataFrame(rows), "shared_bytes", "size_bytes", linear_x=True)
    ax.set(xlabel="Shared memory that the block asks for", ylabel="L1 size")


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
