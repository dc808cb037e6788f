"""How much of the gap between dependent kernels does programmatic dependent launch hide?

Each kernel of a chain has one block per SM, and runs in two halves of equal length. The first half represents set-up
that needs no earlier result. The kernel then waits for its predecessor, lets its successor start, and uses another
block's result in the second half. With the launch attribute, a kernel's start and first half overlap the second half of
its predecessor. All launches are queued in advance, in a stream or as a graph, and are timed on the device.

Both halves only spin. Real kernels would compete for the SMs while they overlap.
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
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    check,
    difference,
    native,
    plots,
    typical,
    whole,
)

from ._hash import draw_words, hash_word
from ._layers import BURST_SIZE, INTERLEAVED

WAYS = {"stream": "Stream", "stream_pdl": "Stream, dependent", "graph": "Graph", "graph_pdl": "Graph, dependent"}
QUOTED_WORK_US = {"empty": 0, "4us": 4}


def axes(device: Device) -> Axes:
    return {"way": list(WAYS), "work_us": [0, 1, 2, 4, 6, 8]}


def build(point: Point) -> Cuda:
    return Cuda().expect(link=whole(ACQBULK=1, PREEXIT=1, LDG=1, STG=1, others=72))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks, kernel = gpu.device.sm_count, code.native("link")
    expected = draw_words(gpu, blocks)
    rows = gpu.upload(np.tile(expected, (1 + BURST_SIZE, 1)))
    launches = []
    for index in range(BURST_SIZE):
        arguments = rows[index + 1], rows[index], 500 * point.work_us
        launches.append(kernel.extended(blocks, 128, *arguments, dependent=point.way.endswith("pdl")))
        expected = hash_word(np.roll(expected, -1) + np.uint32(1))
    chain = native.script(launches)
    chain()
    timer = gpu.timer(gpu.graph(chain) if point.way.startswith("graph") else chain)
    while True:
        gpu.poison(rows[1:])
        seconds = timer()
        check(np.array_equal(rows[-1].get(), expected), "a kernel read its input before it was written")
        yield {"period_us": seconds * 1e6 / BURST_SIZE}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings: list[Finding] = []
    for work_name, work_us in QUOTED_WORK_US.items():
        kernels = f"kernels of {work_us} µs" if work_us else "kernels with no work"
        periods = {
            way: typical(
                f"launch.{way}_{work_name}_period_us",
                samples,
                "period_us",
                where={"way": way, "work_us": work_us},
                title=f"{title}: {kernels}",
                method=f"device time of {BURST_SIZE} kernels queued in advance, divided by their number",
            )
            for way, title in WAYS.items()
        }
        findings += periods.values()
        findings += [
            difference(
                f"launch.{way}_pdl_{work_name}_saving_us",
                periods[way],
                periods[f"{way}_pdl"],
                title=f"Time saved by dependent launch in a {way}: {kernels}",
                method="per kernel",
            )
            for way in ("stream", "graph")
        ]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples.assign(way=samples["way"].map(WAYS)), "work_us", "period_us", style="way", linear_x=True)
    ax.set(xlabel="Work per kernel (µs)", ylabel="Device time per kernel (µs)")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(90, "programmatic dependent launch")],
    axes=axes,
    quick_axes=lambda device: {"way": list(WAYS), "work_us": list(QUOTED_WORK_US.values())},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=INTERLEAVED,
)
