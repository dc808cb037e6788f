"""How fast does one streaming kernel run, by where its memory lies and what has happened to it?

The kernel multiplies an array of random words in place. The array is device memory; pinned host memory mapped into the
GPU; managed memory that the CPU has just filled (cold); the same after a prefetch; or the same after the GPU has read
it once. Each managed sample gets a new allocation. L2 is filled with other lines before every pass, and every pass is
checked over the whole array.

Bytes read and bytes written are both counted. The prefetch itself is not timed. The cold and host-mapped figures depend
on the host as much as on the card.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Device,
    Finding,
    GiB,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    plots,
    ratio,
    typical,
)

from ._scale import COUNTED, build, prepare, timed_pass
from ._states import first_pass_ceiling, placed
from ._words import AFRESH, source

PLACEMENTS = {
    "device": "Device memory",
    "host_mapped": "Host-mapped memory",
    "managed_cold": "Managed memory, cold",
    "managed_prefetched": "Managed memory, prefetched",
    "managed_reuse": "Managed memory, reused",
}


def axes(device: Device) -> Axes:
    return {"placement": list(PLACEMENTS), "array_bytes": [min(max(256 * MiB, 4 * device.l2_bytes), GiB) // MiB * MiB]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.array_bytes
    prepare(gpu, code, "array_bytes", size, times_l2=4)
    while True:
        yield timed_pass(gpu, code, placed(gpu, point.placement, size), source(gpu, size).checksum)


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return first_pass_ceiling(samples["placement"].iloc[0], samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    sizes = " or ".join(map(format_bytes, samples["array_bytes"].unique()))
    rates = {
        placement: typical(
            f"unified.{placement}_gbps",
            samples,
            "bandwidth_gbps",
            where={"placement": placement},
            title=title,
            method=f"one in-place pass over {sizes}; {COUNTED}",
            headline=True,
        )
        for placement, title in PLACEMENTS.items()
    }
    prefetched = ratio(
        "unified.prefetched_over_device_ratio",
        rates["managed_prefetched"],
        rates["device"],
        title="Prefetched managed memory over device memory",
        method="rates of one kernel at one size, queued ahead",
    )
    return [*rates.values(), prefetched]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.bars(ax, samples, samples["placement"].map(PLACEMENTS), "bandwidth_gbps", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceiling},
    sampling=AFRESH,
    headline=True,
)
