"""What does it cost to allocate memory, to pin it, and to give it back?

Each call to the driver is timed by the host's clock, and the memory is released at once. Managed pages are only
reserved: their cost comes with the first touch. Registering pins ordinary pages that have been written already, so it
leaves out the clearing that a new pinned allocation includes. Small allocations may come from a pool of the driver's.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    KiB,
    Library,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    no_output,
    plots,
    typical,
)

from ._words import AFRESH

MEMORIES = {"device": "Device", "managed": "Managed", "pinned": "Pinned", "registered": "Registered"}
CALLS = {"allocate": "to get", "release": "to give back"}
QUOTED = {"64kib": 64 * KiB, "64mib": 64 * MiB}


def axes(device: Device) -> Axes:
    return {"memory": list(MEMORIES), "size_bytes": [4 * KiB, 64 * KiB, MiB, 4 * MiB, 16 * MiB, 64 * MiB]}


def build(point: Point) -> Library:
    return Library("the driver's allocator has no machine code of ours")


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    no_output("an allocation has no result but its status, which is checked")
    while True:
        seconds = gpu.allocation_seconds(point.memory, point.size_bytes)
        yield {f"{call}_us": 1e6 * each for call, each in zip(CALLS, seconds, strict=True)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"unified.{call}_{memory}_{word}_us",
            samples,
            f"{call}_us",
            where={"memory": memory, "size_bytes": size},
            title=f"{title} memory: {purpose} {format_bytes(size)}",
            method="one call to the driver, by the host's clock",
        )
        for memory, title in MEMORIES.items()
        for word, size in QUOTED.items()
        for call, purpose in CALLS.items()
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(memory=samples["memory"].map(MEMORIES))
    with plots.panels(ax, len(CALLS), share_y=True, row_inches=3) as panels:
        for panel, (call, purpose) in zip(panels, CALLS.items(), strict=True):
            plots.curve(panel, shown, "size_bytes", f"{call}_us", style="memory", log=True)
            panel.set_title(purpose.capitalize(), fontsize=9.5)
        panels[0].set_ylabel("Time in the call (µs)")


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, sampling=AFRESH)
