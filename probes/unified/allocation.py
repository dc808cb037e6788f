"""What does it cost to allocate memory, to pin it, and to free it?

Each driver call is timed on the host, and the memory is freed immediately. Managed pages are only reserved, so their
cost comes at the first touch. Registering (`cudaHostRegister`) pins ordinary pages that have already been written, so
it excludes the zeroing that a new pinned allocation includes. Small allocations may come from a pool in the driver.
"""

import itertools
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

from ._words import SLOW_SAMPLING

MEMORIES = {"device": "Device", "managed": "Managed", "pinned": "Pinned", "registered": "Registered"}
CALLS = {"allocate": "allocating", "release": "freeing"}
QUOTED = {"64kib": 64 * KiB, "64mib": 64 * MiB}


def axes(device: Device) -> Axes:
    return {"memory": list(MEMORIES), "size_bytes": [4 * KiB, 64 * KiB, MiB, 4 * MiB, 16 * MiB, 64 * MiB]}


def build(point: Point) -> Library:
    return Library("the driver allocates the memory, so there is no machine code to check")


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    no_output("an allocation has no result but its status, which is checked")
    while True:
        times = gpu.allocation_seconds(point.memory, point.size_bytes)
        yield {f"{call}_us": 1e6 * seconds for call, seconds in zip(CALLS, times, strict=True)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [
        typical(
            f"unified.{call}_{memory}_{size_label}_us",
            samples,
            f"{call}_us",
            where={"memory": memory, "size_bytes": QUOTED[size_label]},
            title=f"{MEMORIES[memory]} memory: {CALLS[call]} {format_bytes(QUOTED[size_label])}",
            method="one driver call, timed on the host",
        )
        for memory, size_label, call in itertools.product(MEMORIES, QUOTED, CALLS)
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(memory=samples["memory"].map(MEMORIES))
    with plots.panels(ax, len(CALLS), share_y=True, row_inches=3) as panels:
        for panel, (call, action) in zip(panels, CALLS.items(), strict=True):
            plots.curve(panel, shown, "size_bytes", f"{call}_us", style="memory", log=True)
            panel.set_title(action.capitalize(), fontsize=9.5)
        panels[0].set_ylabel("Time in the call (µs)")


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, sampling=SLOW_SAMPLING)
