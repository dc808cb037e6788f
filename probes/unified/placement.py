"""How does the speed of one streaming kernel depend on where its memory is, and on that memory's history?

The kernel multiplies an array of random words in place. The array is in one of five states: device memory; zero-copy
memory, which is pinned host memory mapped into the GPU; managed memory that the CPU has just filled (cold); the same
after a prefetch; or the same after the GPU has read it once. Each managed sample gets a new allocation. L2 is filled
with other lines before every pass, and every pass is checked over the whole array.

Bytes read and bytes written are both counted. The prefetch itself is not timed. The cold and zero-copy rates depend on
the host as much as on the card.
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

from ._scale import BYTES_COUNTED, build, prepare, timed_pass
from ._states import STATES, first_pass_ceiling, make_array
from ._words import SLOW_SAMPLING, source_words

PLACEMENTS = {
    "device": "Device memory",
    "host_mapped": "Zero-copy (mapped) memory",
    "managed_cold": "Managed memory, cold",
    "managed_prefetched": "Managed memory, prefetched",
    "managed_reuse": "Managed memory, reused",
}


def axes(device: Device) -> Axes:
    size = min(max(256 * MiB, 4 * device.l2_bytes), GiB)
    return {"placement": list(PLACEMENTS), "array_bytes": [size // MiB * MiB]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size = point.array_bytes
    prepare(gpu, code, "array_bytes", size, times_l2=4)
    while True:
        yield timed_pass(gpu, code, make_array(gpu, point.placement, size), source_words(gpu, size).checksum)


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    return first_pass_ceiling(STATES[samples["placement"].iloc[0]], samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    sizes = " or ".join(map(format_bytes, samples["array_bytes"].unique()))
    rates = {
        placement: typical(
            f"unified.{placement}_gbps",
            samples,
            "bandwidth_gbps",
            where={"placement": placement},
            title=title,
            method=f"one in-place pass over {sizes}; {BYTES_COUNTED}",
            headline=True,
        )
        for placement, title in PLACEMENTS.items()
    }
    prefetched = ratio(
        "unified.prefetched_over_device_ratio",
        rates["managed_prefetched"],
        rates["device"],
        title="Prefetched managed memory over device memory",
        method="rates of one kernel at one size, queued in advance",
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
    sampling=SLOW_SAMPLING,
    headline=True,
)
