"""How much of the gap between dependent kernels does programmatic dependent launch hide?

Each kernel of a chain has a block on every SM, and two halves of equal length. The first stands for set-up that needs
no earlier result. The kernel then waits for its predecessor, lets its successor start, and in the second half uses
another block's result. With the launch attribute, one kernel's start and first half overlap the second half of the one
before. All launches are queued ahead, in a stream or as a graph, and timed on the device.

The halves only wait. Real kernels would compete for the SMs while they overlap.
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

from ._layers import BURST, IN_TURN
from ._stir import new_words, stir

WAYS = {"stream": "Stream", "stream_pdl": "Stream, dependent", "graph": "Graph", "graph_pdl": "Graph, dependent"}
WORKS = {"empty": 0, "4us": 4}


def axes(device: Device) -> Axes:
    return {"way": list(WAYS), "work_us": [0, 1, 2, 4, 6, 8]}


def build(point: Point) -> Cuda:
    return Cuda().expect(link=whole(ACQBULK=1, PREEXIT=1, LDG=1, STG=1, others=72))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    blocks, kernel = gpu.device.sm_count, code.native("link")
    expected = new_words(gpu, blocks)
    rows = gpu.upload(np.tile(expected, (1 + BURST, 1)))
    launches = []
    for place in range(BURST):
        arguments = rows[place + 1], rows[place], 500 * point.work_us
        launches.append(kernel.extended(blocks, 128, *arguments, dependent=point.way.endswith("pdl")))
        expected = stir(np.roll(expected, -1) + np.uint32(1))
    (chain := native.script(launches))()
    timer = gpu.timer(gpu.graph(chain) if point.way.startswith("graph") else chain)
    while True:
        gpu.poison(rows[1:])
        seconds = timer()
        check(np.array_equal(rows[-1].get(), expected), "a kernel read its input before it was written")
        yield {"period_us": seconds * 1e6 / BURST}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings: list[Finding] = []
    for word, work_us in WORKS.items():
        kernels = f"kernels of {work_us} µs" if work_us else "kernels with no work"
        periods = {
            way: typical(
                f"launch.{way}_{word}_period_us",
                samples,
                "period_us",
                where={"way": way, "work_us": work_us},
                title=f"{title}: {kernels}",
                method=f"device time of {BURST}, queued ahead, over their number",
            )
            for way, title in WAYS.items()
        }
        findings += periods.values()
        findings += [
            difference(
                f"launch.{way}_pdl_{word}_saving_us",
                periods[way],
                periods[f"{way}_pdl"],
                title=f"What dependent launch saves in a {way}: {kernels}",
                method="for each kernel",
            )
            for way in ("stream", "graph")
        ]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(ax, samples.assign(way=samples["way"].map(WAYS)), "work_us", "period_us", style="way", linear_x=True)
    ax.set(xlabel="A kernel's two halves together (µs)", ylabel="Device time a kernel (µs)")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(90, "programmatic dependent launch")],
    axes=axes,
    quick_axes=lambda device: {"way": list(WAYS), "work_us": list(WORKS.values())},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=IN_TURN,
)
