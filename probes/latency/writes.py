"""Does a store bring its line into the cache?

The first bytes of cold lines are stored, and after a pause the first word of each is timed against its own repeat. A
cache that allocates on a write then hits. If it hits only once a whole sector is written, it keeps partial writes
without fetching the rest, and the least store that hits is its sector. Storing nothing is the control, which must miss.

For L2 the timed access is an atomic, which always goes to the line's home, so that a far hit cannot pass for a miss.
"""

from collections.abc import Iterator

import numpy as np
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    Interval,
    KiB,
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    inferred,
    plots,
    select,
    switch,
)

from ._trace import SAMPLING, Access, Trace, hit_flags, hit_share, loads, pause, sweep, tracer

CACHES = {"l1": Access.CA, "l2": Access.ATOMIC}
LINES = 32


def axes(device: Device) -> Axes:
    return {"cache": list(CACHES), "stored_bytes": [0, 4, 16, 28, 32, 64, 128]}


def build(point: Point) -> Cuda:
    return tracer(CACHES[point.cache])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.stored_bytes % 4:
        raise MicrobenchError("stored_bytes must be a multiple of 4.")
    starts = (128 * KiB + np.arange(LINES) * (12 * KiB + 128)).tolist()
    stores = [sweep(Access.STORE, start, point.stored_bytes // 4) for start in starts]
    trace = Trace(gpu, code, CACHES[point.cache], MiB, own_words=True)
    while True:
        yield trace.run([*stores, pause(5000), *loads(starts)], cold_l2=True).sample()


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def least_that_hits(cache: str) -> Interval | None:
        sizes = sorted(select(samples, {"cache": cache})["stored_bytes"].unique())
        shares = np.array(
            [share.value for size in sizes if (share := hit_share(samples, cache=cache, stored_bytes=size))]
        )
        found = switch(sizes, shares > 50) if (np.abs(shares - 50) > 25).all() else None
        return found and found._replace(low=found.low + 4)  # stores are whole words

    def allocated(cache: str) -> Finding:
        control = hit_share(samples, cache=cache, stored_bytes=0)
        return inferred(
            f"latency.{cache}_write_allocate_percent",
            hit_share(samples, cache=cache, stored_bytes=128) if control and control.value < 25 else None,
            "the control failed: lines that nothing was stored to must miss",
            title=f"Stored lines that then hit in {cache.upper()}",
            method="whole cold lines; near 100 % where a store allocates",
            where={"cache": cache, "stored_bytes": [0, 128]},
        )

    about = {"l1": ("l1_least_store", "Least store that then hits in L1"), "l2": ("l2_sector", "L2 sector")}
    return [
        *map(allocated, CACHES),
        *(
            inferred(
                f"latency.{name}_bytes",
                least_that_hits(cache),
                "loads do not miss after short stores and hit after long ones",
                title=title,
                method="the least store after which a load of its first word hits",
                where={"cache": cache},
            )
            for cache, (name, title) in about.items()
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    caches, sizes = samples["cache"].str.upper().rename(""), samples["stored_bytes"].rename("Bytes stored")
    plots.shares(ax, samples, caches, sizes, hit_flags(samples), "% of loads that hit")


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
